#include "checkpoint/stamp.h"

#include <string.h>

bool stamp_check(const char *path, Stamp first, Stamp now, Error *err) {
    return memcmp(&first, &now, sizeof now) == 0 ||
           error_runtime(err,
                         "%s changed while the model was being read. Start again once nothing writes to it, "
                         "or put each version of a model in a folder of its own",
                         path);
}

bool stamps_add(Stamps *stamps, const char *path, Error *err) {
    if (!stamps->by_path)
        stamps->by_path = json_object();
    if (json_object_get(stamps->by_path, path))
        return true;
    Stamp stamp = volume_look(path).stamp;
    json_t *bytes = json_stringn_nocheck((const char *)&stamp, sizeof stamp);
    return json_object_set_new_nocheck(stamps->by_path, path, bytes) == 0 || error_no_memory(err);
}

Stamp stamps_find(const Stamps *stamps, const char *path) {
    Stamp stamp = {0};
    const char *bytes = json_string_value(json_object_get(stamps->by_path, path));
    if (bytes)
        memcpy(&stamp, bytes, sizeof stamp);
    return stamp;
}

bool stamps_check(const Stamps *stamps, Error *err) {
    for (void *at = json_object_iter(stamps->by_path); at; at = json_object_iter_next(stamps->by_path, at)) {
        const char *path = json_object_iter_key(at);
        if (!stamp_check(path, stamps_find(stamps, path), volume_look(path).stamp, err))
            return false;
    }
    return true;
}

void stamps_free(Stamps *stamps) {
    json_decref(stamps->by_path);
    stamps->by_path = NULL;
}
