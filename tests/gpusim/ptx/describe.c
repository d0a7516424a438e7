/* Finds the source lines of an instruction. */
#include "tests/gpusim/ptx/kernel.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

/* The compiler writes a caller's .loc before those of what it inlined there. */
static int caller_of(const Kernel *kernel, int place) {
    const Position *wanted = &kernel->places[place].inlined_at;
    while (--place >= 0 && memcmp(&kernel->places[place].at, wanted, sizeof *wanted) != 0) {
    }
    return place;
}

/* The toolkit's own headers are left out. */
Phrase kernel_describe_place(const Kernel *kernel, int place) {
    Phrase phrase = {0};
    while (place >= 0 && kernel->places[place].at.line == 0) /* code that the compiler moved or merged */
        place--;
    for (; place >= 0; place = caller_of(kernel, place)) {
        Position at = kernel->places[place].at;
        Token file = module_file_name(kernel->module, at.file);
        if (!memmem(file.text, (size_t)file.length, "/include/", strlen("/include/")))
            phrase_add(&phrase, "%s%.*s:%d", *phrase.text ? ", from " : "", file.length, file.text, at.line);
    }
    if (!*phrase.text)
        phrase_add(&phrase, "an unknown line (compile with -lineinfo)");
    return phrase;
}

Phrase kernel_name(const Kernel *kernel) {
    char *(*demangle)(const char *, char *, size_t *, int *) = NULL;
    void *library = dlopen("libstdc++.so.6", RTLD_LAZY);
    if (library)
        *(void **)&demangle = dlsym(library, "__cxa_demangle");
    char *readable = demangle ? demangle(kernel->name, NULL, NULL, NULL) : NULL;
    const char *name = readable ? readable : kernel->name, *arguments = strrchr(name, '(');
    if (strncmp(name, "void ", strlen("void ")) == 0)
        name += strlen("void ");
    Phrase phrase = {0};
    phrase_add(&phrase, "kernel %.*s", (int)(arguments ? (size_t)(arguments - name) : strlen(name)), name);
    free(readable);
    return phrase;
}

Phrase kernel_describe(const Kernel *kernel, int place) {
    Phrase phrase = kernel_name(kernel);
    phrase_add(&phrase, " at %s", kernel_describe_place(kernel, place).text);
    return phrase;
}
