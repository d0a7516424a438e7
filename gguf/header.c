#include "gguf/header.h"

#include "common/gguf_file.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_ALIGNMENT = 32, WINDOW_BYTES = 32 * 1024 };

/* Walks through the header, with the bytes around its position in memory. */
typedef struct {
    const GgufFile *file;
    Error *err;
    uint64_t position, window_begin, window_end;
    char window[WINDOW_BYTES];
} Walk;

#define damaged(walk, format, ...) \
    error_input((walk)->err, "%s is damaged: " format ". Copy it again", (walk)->file->path.text, __VA_ARGS__)

size_t gguf_type_size(GgufType type) {
    static const size_t SIZES[GGUF_TYPE_COUNT] = {
        [GGUF_U8] = 1,  [GGUF_I8] = 1,  [GGUF_BOOL] = 1, [GGUF_U16] = 2, [GGUF_I16] = 2, [GGUF_U32] = 4,
        [GGUF_I32] = 4, [GGUF_F32] = 4, [GGUF_U64] = 8,  [GGUF_I64] = 8, [GGUF_F64] = 8};
    return SIZES[type];
}

bool gguf_read_at(const GgufFile *file, uint64_t offset, size_t size, void *out, Error *err) {
    return volume_read(&file->source, offset, size, out, err);
}

static bool check_limit(const Walk *walk, const char *what, uint64_t value, uint64_t limit) {
    return value <= limit ||
           error_input(walk->err,
                       "%s has %" PRIu64 " %s, and the limit is %" PRIu64 ". If it is damaged, copy it again",
                       walk->file->path.text, value, what, limit);
}

/* `size` has passed a limit, so the sum cannot wrap. */
static bool skip(Walk *walk, uint64_t size) {
    walk->position += size;
    if (walk->position > walk->file->size)
        return error_input(walk->err, "%s ends inside its header. The copy is incomplete; copy it again",
                           walk->file->path.text);
    return check_limit(walk, "bytes of header or more", walk->position, GGUF_MAX_HEADER);
}

/* `size` is at most a window. */
static bool take(Walk *walk, void *out, size_t size) {
    uint64_t begin = walk->position;
    if (!skip(walk, size))
        return false;
    if (walk->position > walk->window_end) {
        walk->window_begin = begin;
        walk->window_end = MIN(begin + WINDOW_BYTES, walk->file->size);
        if (!gguf_read_at(walk->file, begin, walk->window_end - begin, walk->window, walk->err))
            return false;
    }
    memcpy(out, walk->window + (begin - walk->window_begin), size);
    return true;
}

static bool take_count(Walk *walk, const char *what, uint64_t limit, uint64_t *out) {
    return take(walk, out, sizeof *out) && check_limit(walk, what, *out, limit);
}

static bool take_name(Walk *walk, char **out) {
    uint64_t length;
    char name[GGUF_MAX_NAME];
    if (!take_count(walk, "bytes in a name", GGUF_MAX_NAME, &length) || !take(walk, name, length))
        return false;
    for (size_t i = 0; i < length; i++)
        if (name[i] < ' ' || name[i] > '~')
            name[i] = '?';
    *out = strndup(name, length);
    return *out || error_no_memory(walk->err);
}

static bool take_type(Walk *walk, GgufKey *key) {
    uint32_t type;
    if (!take(walk, &type, sizeof type))
        return false;
    if (type >= GGUF_TYPE_COUNT)
        return damaged(walk, "the key %s has the unknown type %" PRIu32, key->name, type);
    key->type = (GgufType)type;
    return true;
}

static bool take_key(Walk *walk, GgufKey *key) {
    if (!take_name(walk, &key->name) || !take_type(walk, key))
        return false;
    uint64_t count = 1;
    key->is_array = key->type == GGUF_ARRAY;
    if (key->is_array &&
        !(take_type(walk, key) && take_count(walk, "items in an array", GGUF_MAX_ITEMS, &count)))
        return false;
    if (key->type == GGUF_ARRAY)
        return error_input(walk->err, "%s has an array of arrays in the key %s, which is not supported",
                           walk->file->path.text, key->name);
    key->count = count;
    key->offset = walk->position;
    for (uint64_t i = 0, length; key->type == GGUF_STRING && i < count; i++)
        if (!take_count(walk, "bytes in a string", GGUF_MAX_STRING, &length) || !skip(walk, length))
            return false;
    if (!skip(walk, count * gguf_type_size(key->type)))
        return false;
    key->bytes = walk->position - key->offset;
    return true;
}

bool gguf_visit_short_strings(const GgufFile *file, const GgufKey *key, GgufVisit visit, void *context,
                              Error *err) {
    if (key->type != GGUF_STRING)
        return error_input(err, "%s: the key %s must be strings", file->path.text, key->name);
    Walk walk = {.file = file, .err = err, .position = key->offset};
    for (size_t item = 0; item < key->count; item++) {
        uint64_t length;
        char text[GGUF_MAX_NAME + 1];
        if (!take_count(&walk, "bytes in a string", GGUF_MAX_STRING, &length) ||
            !(length > GGUF_MAX_NAME ? skip(&walk, length) : take(&walk, text, length)))
            return false;
        if (length > GGUF_MAX_NAME)
            continue;
        text[length] = '\0';
        if (!visit(context, item, (Bytes){text, length}, err))
            return false;
    }
    return true;
}

static bool take_tensor(Walk *walk, GgufTensor *tensor) {
    uint32_t dimensions;
    if (!take_name(walk, &tensor->name) || !take(walk, &dimensions, sizeof dimensions) ||
        !check_limit(walk, "dimensions in a tensor", dimensions, GGUF_MAX_DIMENSIONS))
        return false;
    if (dimensions == 0)
        return damaged(walk, "the tensor %s has no shape", tensor->name);
    tensor->dimensions = (int)dimensions;
    uint64_t weights = 1, size;
    for (int i = tensor->dimensions - 1; i >= 0; i--) {
        if (!take(walk, &size, sizeof size))
            return false;
        if (size == 0 || size > GGUF_MAX_WEIGHTS / weights)
            return damaged(walk, "the tensor %s has no weights, or more than the limit of %" PRIu64,
                           tensor->name, GGUF_MAX_WEIGHTS);
        weights *= size;
        tensor->shape[i] = (int64_t)size;
    }
    return take(walk, &tensor->type, sizeof tensor->type) &&
           take(walk, &tensor->offset, sizeof tensor->offset);
}

static int compare_keys(const void *left, const void *right) {
    return strcmp(((const GgufKey *)left)->name, ((const GgufKey *)right)->name);
}

const GgufKey *gguf_key(const GgufFile *file, const char *name) {
    GgufKey wanted = {.name = (char *)name};
    return bsearch(&wanted, file->keys, file->key_count, sizeof wanted, compare_keys);
}

static bool sort_keys(const Walk *walk, GgufFile *file) {
    qsort(file->keys, file->key_count, sizeof *file->keys, compare_keys);
    for (size_t i = 1; i < file->key_count; i++)
        if (compare_keys(&file->keys[i - 1], &file->keys[i]) == 0)
            return damaged(walk, "it has the key %s twice", file->keys[i].name);
    return true;
}

/* The file counts its offsets from the end of the header's padding. */
static bool place_tensors(const Walk *walk, GgufFile *file) {
    uint32_t alignment = DEFAULT_ALIGNMENT;
    const GgufKey *key = gguf_key(file, "general.alignment");
    if (key && (key->is_array || key->type != GGUF_U32))
        return damaged(walk, "%s is not a 32-bit count", key->name);
    if (key && !gguf_read_at(file, key->offset, sizeof alignment, &alignment, walk->err))
        return false;
    if (__builtin_popcount(alignment) != 1 || alignment > GGUF_MAX_ALIGNMENT)
        return damaged(walk, "general.alignment is not a power of two up to %d", GGUF_MAX_ALIGNMENT);
    for (size_t i = 0; i < file->tensor_count; i++) {
        GgufTensor *tensor = &file->tensors[i];
        if (tensor->offset % alignment != 0 || tensor->offset > INT64_MAX / 2)
            return damaged(walk, "the offset of the tensor %s is out of range, or not aligned", tensor->name);
        tensor->offset += ROUND_UP(walk->position, alignment);
    }
    return true;
}

static bool take_version(Walk *walk) {
    const char *path = walk->file->path.text;
    char magic[sizeof GGUF_MAGIC] = "";
    uint32_t version;
    if (!take(walk, magic, sizeof magic - 1))
        return false;
    if (strcmp(magic, GGUF_MAGIC) != 0)
        return error_input(
            walk->err, "%s is not a GGUF file. If it is a Git LFS pointer or a web page, download it again",
            path);
    if (!take(walk, &version, sizeof version))
        return false;
    if (version == __builtin_bswap32(3))
        return error_input(walk->err, "%s is big-endian. Use the model's little-endian file", path);
    return version == 2 || version == 3 ||
           error_input(walk->err, "%s has GGUF version %" PRIu32 ", and only 2 and 3 are read", path,
                       version);
}

static bool read_header(GgufFile *file, Error *err) {
    Walk walk = {.file = file, .err = err};
    uint64_t tensors, keys;
    if (!take_version(&walk) || !take_count(&walk, "tensors", GGUF_MAX_TENSORS, &tensors) ||
        !take_count(&walk, "keys", GGUF_MAX_KEYS, &keys))
        return false;
    file->keys = calloc(keys + 1, sizeof *file->keys);
    file->tensors = calloc(tensors + 1, sizeof *file->tensors);
    if (!file->keys || !file->tensors)
        return error_no_memory(err);
    while (file->key_count < keys)
        if (!take_key(&walk, &file->keys[file->key_count++]))
            return false;
    while (file->tensor_count < tensors)
        if (!take_tensor(&walk, &file->tensors[file->tensor_count++]))
            return false;
    return sort_keys(&walk, file) && place_tensors(&walk, file);
}

bool gguf_open(const char *path, GgufFile *out, Error *err) {
    *out = (GgufFile){0};
    if (!volume_open(path, &out->source, err))
        return false;
    snprintf(out->path.text, sizeof out->path.text, "%s", path);
    out->source.path = out->path.text;
    out->size = out->source.facts.stamp.size;
    if (read_header(out, err))
        return true;
    gguf_close(out);
    return false;
}

void gguf_close(GgufFile *file) {
    for (size_t i = 0; i < file->key_count; i++)
        free(file->keys[i].name);
    for (size_t i = 0; i < file->tensor_count; i++)
        free(file->tensors[i].name);
    free(file->keys);
    free(file->tensors);
    volume_close(&file->source);
    *file = (GgufFile){0};
}
