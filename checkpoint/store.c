#include "checkpoint/store.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Sets `key` if it is new, and returns the object's own copy of it. */
static const char *intern(json_t **object, const char *key, size_t number) {
    if (!*object)
        *object = json_object();
    if (!json_object_get(*object, key) &&
        json_object_set_new_nocheck(*object, key, json_integer((json_int_t)number)))
        return NULL;
    return json_object_iter_key(json_object_iter_at(*object, key));
}

bool store_add(Store *store, const StoredTensor *tensor, Error *err) {
    const StoredTensor *twin = store_find(store, tensor->name);
    if (twin)
        return error_input(err, "both %s and %s hold %s. Are they of different checkpoints?", twin->path,
                           tensor->path, tensor->name);
    if (!store->tensors || store->count == store->capacity) {
        size_t capacity = MAX(2 * store->capacity, 256);
        StoredTensor *grown = realloc(store->tensors, capacity * sizeof *grown);
        if (!grown)
            return error_no_memory(err);
        store->tensors = grown;
        store->capacity = capacity;
    }
    StoredTensor *copy = &store->tensors[store->count];
    *copy = *tensor;
    copy->path = intern(&store->paths, tensor->path, 0);
    copy->name = copy->path ? intern(&store->numbers, tensor->name, store->count) : NULL;
    if (!copy->name)
        return error_no_memory(err);
    store->count++;
    return true;
}

const StoredTensor *store_find(const Store *store, const char *name) {
    const json_t *number = json_object_get(store->numbers, name);
    return number ? &store->tensors[json_integer_value(number)] : NULL;
}

void store_free(Store *store) {
    json_decref(store->numbers);
    json_decref(store->paths);
    free(store->tensors);
    *store = (Store){0};
}

int store_open_file(const char *path, uint64_t *size, Error *err) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not make us wait */
    struct stat status;
    if (descriptor < 0) {
        error_input(err, "cannot open %s: %s%s", path, strerror(errno),
                    errno == ENOENT ? ". The copy is incomplete; copy it again" : "");
    } else if (fstat(descriptor, &status) || !S_ISREG(status.st_mode)) {
        error_input(err, "%s is not a regular file", path);
        close(descriptor);
        descriptor = -1;
    } else {
        *size = (uint64_t)status.st_size;
    }
    return descriptor;
}

bool store_read_file(int descriptor, const char *path, uint64_t offset, size_t size, void *out, Error *err) {
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(descriptor, (char *)out + done, size - done, (off_t)(offset + done));
        if (count < 0 && errno != EINTR)
            return error_runtime(err, "cannot read %s: %s", path, strerror(errno));
        if (count == 0)
            return error_input(err, "%s became shorter while it was being read", path);
        done += (size_t)MAX(count, 0);
    }
    return true;
}
