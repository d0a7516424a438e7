#include "checkpoint/containers/safetensors.h"

#include "common/file.h"
#include "common/weights.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LENGTH_BYTES = 8 };

typedef struct {
    const char *path;
    uint64_t size, data_offset;
} File;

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
    snprintf(tensor->type_name, sizeof tensor->type_name, "%s", type);
    tensor->dtype = strcmp(type, "F32") == 0    ? DTYPE_FP32
                    : strcmp(type, "F16") == 0  ? DTYPE_FP16
                    : strcmp(type, "BF16") == 0 ? DTYPE_BF16
                    : strcmp(type, "I8") == 0   ? DTYPE_INT8
                                                : DTYPE_AUTO;
    tensor->offset = (uint64_t)json_integer_value(begin);
    *bytes = (uint64_t)json_integer_value(end) - tensor->offset;

    uint64_t expected = dtype_size(tensor->dtype);
    for (size_t i = 0; i < json_array_size(shape); i++) {
        const json_t *size = json_array_get(shape, i);
        if (!is_size(size) || __builtin_mul_overflow(expected, json_integer_value(size), &expected))
            return false;
        tensor->shape[tensor->dimensions++] = json_integer_value(size);
    }
    return tensor->dtype == DTYPE_AUTO || expected == *bytes;
}

static bool add_tensors(const File *file, json_t *header, Store *store, Error *err) {
    uint64_t needed = 0;
    const char *name;
    json_t *entry;
    json_object_foreach(header, name, entry) {
        if (strcmp(name, "__metadata__") == 0)
            continue;
        StoredTensor tensor = {.name = name, .path = file->path};
        uint64_t bytes;
        if (!parse_entry(entry, &tensor, &bytes))
            return error_input(err,
                               "%s is damaged: the type, shape and offsets of %s do not agree. Copy it again",
                               file->path, name);
        tensor.offset += file->data_offset;
        needed = MAX(needed, tensor.offset + bytes);
        if (!store_add(store, &tensor, err))
            return false;
    }
    if (needed > file->size)
        return error_input(
            err, "%s is %s, which is %s less than its header needs. The copy is incomplete; copy it again",
            file->path, size_text(file->size).text, size_text(needed - file->size).text);
    return true;
}

/* Says what a file is, whose start is no header's length. */
static bool explain_start(const File *file, const char *start, uint64_t length, Error *err) {
    const char *path = file->path, *text = start + strspn(start, " \t\r\n\xef\xbb\xbf");
    if (strncmp(text, "version https://git-lfs", 23) == 0)
        return error_input(err, "%s is a Git LFS pointer, not the weights. Run `git lfs pull`", path);
    if (text[0] == '<' && length > SAFETENSORS_MAX_HEADER)
        return error_input(err, "%s is a web page, not the weights. Download it again", path);
    if (length > SAFETENSORS_MAX_HEADER || (length < 2 && file->size >= LENGTH_BYTES))
        return error_input(err, "%s is no safetensors file, or its header is over the limit of %s", path,
                           size_text(SAFETENSORS_MAX_HEADER).text);
    return error_input(err,
                       "%s is only %s, and ends inside its header. The copy is incomplete; copy it again",
                       path, size_text(file->size).text);
}

static json_t *read_header(File *file, int descriptor, Error *err) {
    char start[64] = {0};
    uint64_t length;
    if (!store_read_file(descriptor, file->path, 0, MIN(file->size, sizeof start - 1), start, err))
        return NULL;
    memcpy(&length, start, LENGTH_BYTES);
    if (length < 2 || length > SAFETENSORS_MAX_HEADER || LENGTH_BYTES + length > file->size) {
        explain_start(file, start, length, err);
        return NULL;
    }
    file->data_offset = LENGTH_BYTES + length;
    char *text = malloc(length);
    json_t *header = NULL;
    if (!text)
        error_no_memory(err);
    else if (store_read_file(descriptor, file->path, LENGTH_BYTES, length, text, err))
        header = json_parse(text, length, file->path, err);
    free(text);
    return header;
}

bool safetensors_scan(const char *path, Store *store, Error *err) {
    File file = {.path = path};
    int descriptor = store_open_file(path, &file.size, err);
    if (descriptor < 0)
        return false;
    json_t *header = read_header(&file, descriptor, err);
    close(descriptor);
    if (!header)
        return false;
    bool ok = json_is_object(header) ? add_tensors(&file, header, store, err)
                                     : error_input(err, "%s is damaged: its header is no JSON object", path);
    json_decref(header);
    return ok;
}
