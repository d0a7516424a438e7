#include "checkpoint/layouts/folder.h"

#include "checkpoint/containers/safetensors.h"
#include "checkpoint/containers/torch.h"

#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int folder_find(const char *folder, const char *pattern, Path *first) {
    Bytes names = volume_list(folder);
    int count = 0;
    for (const char *name = NULL; (name = volume_next_name(names, name));) {
        Path path;
        Error ignored;
        if (fnmatch(pattern, name, FNM_PERIOD) != 0 || !path_join(&path, folder, name, &ignored))
            continue;
        if (count++ == 0 || strcmp(path.text, first->text) < 0)
            *first = path;
    }
    free(names.data);
    return count;
}

bool folder_has(const char *folder, const char *pattern) {
    Path first;
    return folder_find(folder, pattern, &first) > 0;
}

bool folder_path(Path *out, const char *folder, Error *err, const char *format, ...) {
    Path name;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name.text, sizeof name.text, format, arguments);
    va_end(arguments);
    return path_join(out, folder, name.text, err);
}

bool folder_read_pointer(const char *path, StoredText *out, Error *err) {
    static const char SPACE[] = " \t\r\n";
    Bytes text;
    if (!file_read_text(path, KIB, &text, err))
        return false;
    const char *word = text.data + strspn(text.data, SPACE);
    size_t length = strcspn(word, SPACE);
    bool alone = length > 0 && !word[length + strspn(word + length, SPACE)];
    *out = stored_text(word, length);
    free(text.data);
    return (alone && !strchr(out->text, '/') && out->text[0] != '.') ||
           error_input(
               err,
               "%s does not name a checkpoint in its folder. Correct it, or give that checkpoint's folder",
               path);
}

bool folder_keeps_inside(const char *name) {
    return name && name[0] != '/' && strncmp(name, "../", 3) != 0 && !strstr(name, "/../");
}

bool folder_scan_once(const char *path, Store *store, Error *err) {
    if (json_object_get(store->paths, path))
        return true;
    return fnmatch("*.safetensors", path, 0) == 0 ? safetensors_scan(path, store, err)
                                                  : torch_scan(path, 0, store, NULL, err);
}
