#include "checkpoint/containers/safetensors.h"

#include "checkpoint/containers/file.h"
#include "common/file.h"

#include <stdlib.h>
#include <string.h>

enum { LENGTH_BYTES = 8 };

static bool is_size(const json_t *value) {
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

static bool parse_entry(const json_t *entry, StoredTensor *tensor, uint64_t *bytes) {
    const char *type = json_string_value(json_member(entry, "dtype"));
    const json_t *shape = json_member(entry, "shape"), *offsets = json_member(entry, "data_offsets");
    const json_t *begin = json_array_get(offsets, 0), *end = json_array_get(offsets, 1);
    if (!type || !json_is_array(shape) || json_array_size(shape) > STORED_MAX_DIMENSIONS || !is_size(begin) ||
        !is_size(end) || json_integer_value(end) < json_integer_value(begin))
        return false;
    store_set_type(tensor, type);
    tensor->offset = (uint64_t)json_integer_value(begin);
    *bytes = (uint64_t)json_integer_value(end) - tensor->offset;

    uint64_t expected = tensor->element_size;
    for (size_t i = 0; i < json_array_size(shape); i++) {
        const json_t *size = json_array_get(shape, i);
        if (!is_size(size) || __builtin_mul_overflow(expected, json_integer_value(size), &expected))
            return false;
        tensor->shape[tensor->dimensions++] = json_integer_value(size);
    }
    uint64_t stride = 1;
    for (int i = tensor->dimensions - 1; i >= 0; stride *= (uint64_t)tensor->shape[i--])
        tensor->strides[i] = expected ? (int64_t)stride : 0;
    return tensor->element_size == 0 || expected == *bytes;
}

static bool add_tensors(const WeightFile *file, uint64_t data_offset, json_t *header, Store *store,
                        Error *err) {
    uint64_t needed = 0;
    const char *name;
    json_t *entry;
    json_object_foreach(header, name, entry) {
        if (strcmp(name, "__metadata__") == 0)
            continue;
        StoredTensor tensor = {.name = name, .path = file->path};
        uint64_t bytes;
        if (!parse_entry(entry, &tensor, &bytes))
            return weight_file_damaged(file, err, "the type, shape and offsets of %s do not agree",
                                       stored_text(name, strlen(name)).text);
        tensor.offset += data_offset;
        needed = MAX(needed, tensor.offset + bytes);
        if (!store_add(store, &tensor, err))
            return false;
    }
    return weight_file_holds(file, 0, needed, err);
}

static json_t *read_header(const WeightFile *file, uint64_t length, Error *err) {
    if (length > SAFETENSORS_MAX_HEADER || (length < 2 && file->size >= LENGTH_BYTES)) {
        error_input(err, "%s is no safetensors file, or its header is over the limit of %s", file->path,
                    size_text(SAFETENSORS_MAX_HEADER).text);
        return NULL;
    }
    char *text = weight_file_load(file, LENGTH_BYTES, length, err);
    json_t *header = text ? json_parse(text, length, file->path, err) : NULL;
    free(text);
    return header;
}

bool safetensors_scan(const char *path, Store *store, Error *err) {
    WeightFile file;
    if (!store_add_file(store, path, 0, err) || !weight_file_open(path, &file, err))
        return false;
    uint64_t length;
    memcpy(&length, file.start, LENGTH_BYTES);
    json_t *header = read_header(&file, length, err);
    bool ok =
        header && (json_is_object(header) ? add_tensors(&file, LENGTH_BYTES + length, header, store, err)
                                          : weight_file_damaged(&file, err, "its header is no JSON object"));
    json_decref(header);
    weight_file_close(&file);
    return ok;
}
