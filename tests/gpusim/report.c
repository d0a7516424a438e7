#include "tests/gpusim/report.h"

#include "tests/gpusim/machine.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *const FAULT_NAMES[] = {
    [FAULT_BOUNDS] = "out-of-bounds access",
    [FAULT_ALIGNMENT] = "misaligned access",
    [FAULT_UNINITIALIZED] = "uninitialized read",
    [FAULT_SHARED_RACE] = "shared-memory race",
    [FAULT_GLOBAL_RACE] = "global-memory race",
    [FAULT_HOST_ACCESS] = "host access",
    [FAULT_DIVERGENCE] = "divergence",
    [FAULT_TRAP] = "trap",
    [FAULT_COLLECTIVE] = "collective mismatch",
    [FAULT_USAGE] = "invalid call",
    [FAULT_UNMODELLED] = "not modelled",
    [FAULT_SIMULATOR] = "simulator failure",
};

static _Thread_local Call current_call;
static _Thread_local Locator *current_locator;
static _Thread_local const void *locator_context;

static void phrase_add_list(Phrase *phrase, const char *format, va_list arguments) {
    size_t length = strlen(phrase->text);
    vsnprintf(phrase->text + length, sizeof phrase->text - length, format, arguments);
}

void phrase_add(Phrase *phrase, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    phrase_add_list(phrase, format, arguments);
    va_end(arguments);
}

/* What addr2line prints: a line with the function and one with the place, for each level of inlining. */
static Phrase run_addr2line(char *object, uintptr_t offset) {
    Phrase output = {0};
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return output;
    char address[32];
    snprintf(address, sizeof address, "%#zx", offset);
    char *command[] = {"addr2line", "-Cfi", "-e", object, address, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    pid_t child;
    bool started = posix_spawnp(&child, command[0], &actions, NULL, command, environ) == 0;
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    size_t size = 0;
    for (ssize_t got; (got = read(ends[0], output.text + size, sizeof output.text - 1 - size)) > 0;)
        size += (size_t)got;
    close(ends[0]);
    if (started)
        waitpid(child, NULL, 0);
    return output;
}

static void add_source_line(Phrase *phrase, char *object, uintptr_t offset) {
    Phrase output = run_addr2line(object, offset);
    const char *function = "??";
    char *rest = NULL;
    for (char *name = strtok_r(output.text, "\n", &rest); name; name = strtok_r(NULL, "\n", &rest)) {
        char *place = strtok_r(NULL, "\n", &rest);
        function = name;
        if (!place || strchr(place, '?') || strstr(place, "/include/"))
            continue;
        char *remark = strstr(place, " (discriminator");
        phrase_add(phrase, " at %.*s", (int)(remark ? (size_t)(remark - place) : strlen(place)), place);
        return;
    }
    phrase_add(phrase, " in %s (%s+%#zx)", function, object, offset);
}

Phrase call_describe(Call call) {
    Phrase phrase = {0};
    phrase_add(&phrase, "%s", call.name ? call.name : "start-up");
    Dl_info symbol;
    struct link_map *map;
    if (!dladdr1(call.return_address, &symbol, (void **)&map, RTLD_DL_LINKMAP))
        return phrase;
    char program[64];
    snprintf(program, sizeof program, "/proc/%d/exe", getpid());
    add_source_line(&phrase, *map->l_name ? map->l_name : program,
                    (uintptr_t)call.return_address - 1 - map->l_addr);
    return phrase;
}

void report_set_call(Call call) {
    current_call = call;
}

Call report_call(void) {
    return current_call;
}

void report_set_locator(Locator *locator, const void *context) {
    current_locator = locator;
    locator_context = context;
}

void report(Fault fault, const char *format, ...) {
    static pthread_mutex_t first_only = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&first_only);
    Phrase what = {0};
    va_list arguments;
    va_start(arguments, format);
    phrase_add_list(&what, format, arguments);
    va_end(arguments);
    Phrase where = current_locator ? current_locator(locator_context) : call_describe(current_call);

    Machine *machine = machine_find();
    char line[sizeof machine->first_diagnostic];
    snprintf(line, sizeof line, "%s: %.1000s: %.1000s", FAULT_NAMES[fault], where.text, what.text);
    if (machine && machine->diagnostics++ == 0)
        memcpy(machine->first_diagnostic, line, sizeof line);
    dprintf(STDERR_FILENO, "gpusim: %s\n", line);
    _exit(EXIT_DIAGNOSTIC);
}
