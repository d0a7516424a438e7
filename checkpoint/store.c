#include "checkpoint/store.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Sets `key` if it is new, and returns the object's own copy of it. */
static const char *intern(json_t **object, const char *key, size_t number) {
    if (!*object)
        *object = json_object();
    if (!json_object_get(*object, key) &&
        json_object_set_new_nocheck(*object, key, json_integer((json_int_t)number)))
        return NULL;
    return json_object_iter_key(json_object_iter_at(*object, key));
}

bool store_add_file(Store *store, const char *path, int shard, Error *err) {
    return (intern(&store->paths, path, (size_t)shard) || error_no_memory(err)) &&
           stamps_add(&store->stamps, path, err);
}

/* NULL if memory runs out. */
static json_t *shard_numbers(Store *store, int shard) {
    if (!store->numbers)
        store->numbers = json_array();
    while (json_array_size(store->numbers) <= (size_t)shard)
        if (json_array_append_new(store->numbers, json_object()) != 0)
            return NULL;
    return json_array_get(store->numbers, (size_t)shard);
}

bool store_add(Store *store, const StoredTensor *tensor, Error *err) {
    const StoredTensor *twin = store_find_in(store, tensor->shard, tensor->name);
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
    copy->stamp = stamps_find(&store->stamps, tensor->path);
    json_t *numbers = shard_numbers(store, tensor->shard);
    copy->path = intern(&store->paths, tensor->path, (size_t)tensor->shard);
    copy->name = copy->path && numbers ? intern(&numbers, tensor->name, store->count) : NULL;
    if (!copy->name)
        return error_no_memory(err);
    store->count++;
    return true;
}

const StoredTensor *store_find(const Store *store, const char *name) {
    return store_find_in(store, 0, name);
}

const StoredTensor *store_find_in(const Store *store, int shard, const char *name) {
    const json_t *number = json_object_get(json_array_get(store->numbers, (size_t)shard), name);
    return number ? &store->tensors[json_integer_value(number)] : NULL;
}

const StoredTensor *store_take(const Store *store, int shard, const char *name) {
    const StoredTensor *found = store_find_in(store, shard, name);
    if (found)
        store->tensors[found - store->tensors].taken = true;
    return found;
}

void store_set_type(StoredTensor *tensor, const char *type_name) {
    static const struct {
        const char *name;
        size_t size;
        Dtype dtype;
    } TYPES[] = {{"F32", 4, DTYPE_FP32},     {"F16", 2, DTYPE_FP16},    {"BF16", 2, DTYPE_BF16},
                 {"I8", 1, DTYPE_INT8},      {"F64", 8, DTYPE_AUTO},    {"U8", 1, DTYPE_AUTO},
                 {"BOOL", 1, DTYPE_AUTO},    {"I16", 2, DTYPE_AUTO},    {"I32", 4, DTYPE_AUTO},
                 {"I64", 8, DTYPE_AUTO},     {"C64", 8, DTYPE_AUTO},    {"C128", 16, DTYPE_AUTO},
                 {"F8_E4M3", 1, DTYPE_AUTO}, {"F8_E8M0", 1, DTYPE_AUTO}};
    snprintf(tensor->type_name, sizeof tensor->type_name, "%.15s",
             stored_text(type_name, strlen(type_name)).text);
    tensor->dtype = DTYPE_AUTO;
    tensor->element_size = 0;
    for (size_t i = 0; i < COUNT_OF(TYPES); i++)
        if (strcmp(type_name, TYPES[i].name) == 0) {
            tensor->dtype = TYPES[i].dtype;
            tensor->element_size = TYPES[i].size;
        }
}

void store_view_as_bytes(const Store *store, const StoredTensor *tensor) {
    StoredTensor *own = &store->tensors[tensor - store->tensors];
    int64_t bytes = (int64_t)own->element_size;
    for (int i = 0; i < own->dimensions; i++)
        bytes *= own->shape[i];
    store_set_type(own, "U8");
    own->dimensions = 2;
    own->shape[0] = bytes;
    own->shape[1] = own->strides[0] = own->strides[1] = 1;
}

bool stored_is_contiguous(const StoredTensor *tensor) {
    uint64_t stride = 1;
    for (int i = tensor->dimensions - 1; i >= 0; stride *= (uint64_t)tensor->shape[i--])
        if (tensor->shape[i] > 1 && (uint64_t)tensor->strides[i] != stride)
            return false;
    return true;
}

StoredText stored_text(const char *data, size_t size) {
    StoredText out = {""};
    for (size_t i = 0; i < MIN(size, sizeof out.text - 1); i++)
        out.text[i] = (char)(data[i] >= ' ' && data[i] <= '~' ? data[i] : '?');
    return out;
}

void store_free(Store *store) {
    json_decref(store->numbers);
    json_decref(store->paths);
    stamps_free(&store->stamps);
    free(store->tensors);
    *store = (Store){0};
}
