#include "gguf/values.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool must_be(const GgufFile *file, const GgufKey *key, const char *kind, Error *err) {
    return error_input(err, "%s: the key %s must be %s", file->path.text, key->name, kind);
}

static double decode_number(GgufType type, const char *bytes) {
    union {
        uint64_t u64; /* holds the narrower unsigned types too, since the rest of it is 0 */
        int8_t i8;
        int16_t i16;
        int32_t i32;
        int64_t i64;
        float f32;
        double f64;
    } value = {0};
    memcpy(&value, bytes, gguf_type_size(type));
    switch (type) {
    case GGUF_I8: return value.i8;
    case GGUF_I16: return value.i16;
    case GGUF_I32: return value.i32;
    case GGUF_I64: return (double)value.i64;
    case GGUF_F32: return value.f32;
    case GGUF_F64: return value.f64;
    default: return (double)value.u64;
    }
}

static bool read_number(const GgufFile *file, const GgufKey *key, size_t item, double *out, Error *err) {
    char bytes[sizeof(uint64_t)];
    size_t size = gguf_type_size(key->type);
    if (!gguf_read_at(file, key->offset + item * size, size, bytes, err))
        return false;
    *out = decode_number(key->type, bytes);
    return true;
}

bool gguf_integer(const GgufFile *file, const char *name, int64_t *out, Error *err) {
    const GgufKey *key = gguf_key(file, name);
    if (!key)
        return true;
    GgufType type = key->type;
    if (key->is_array || type == GGUF_STRING || type == GGUF_BOOL || type == GGUF_F32 || type == GGUF_F64)
        return must_be(file, key, "an integer", err);
    double value;
    if (!read_number(file, key, 0, &value, err))
        return false;
    if (fabs(value) >= 0x1p53)
        return must_be(file, key, "below 2^53", err);
    *out = (int64_t)value;
    return true;
}

bool gguf_flag(const GgufFile *file, const char *name, bool *out, Error *err) {
    const GgufKey *key = gguf_key(file, name);
    if (!key)
        return true;
    if (key->is_array || key->type != GGUF_BOOL)
        return must_be(file, key, "true or false", err);
    double value;
    if (!read_number(file, key, 0, &value, err))
        return false;
    *out = value != 0;
    return true;
}

/* The number with the fewest digits that rounds to the float, which is what a config had. */
static double shortest(float value) {
    for (int digits = 1; digits < 9; digits++) {
        char text[32];
        snprintf(text, sizeof text, "%.*g", digits, value);
        if ((float)strtod(text, NULL) == value)
            return strtod(text, NULL);
    }
    return value;
}

bool gguf_number_at(const GgufFile *file, const char *name, size_t item, double *out, Error *err) {
    const GgufKey *key = gguf_key(file, name);
    if (!key || item >= key->count)
        return true;
    double value = NAN;
    if (key->type != GGUF_STRING && !read_number(file, key, item, &value, err))
        return false;
    if (!isfinite(value))
        return must_be(file, key, "a finite number", err);
    *out = key->type == GGUF_F32 ? shortest((float)value) : value;
    return true;
}

bool gguf_string(const GgufFile *file, const char *name, Bytes *out, Error *err) {
    const GgufKey *key = gguf_key(file, name);
    if (!key)
        return true;
    if (key->is_array || key->type != GGUF_STRING)
        return must_be(file, key, "a string", err);
    size_t size = key->bytes - sizeof(uint64_t);
    char *data = calloc(size + 1, 1);
    if (!data)
        return error_no_memory(err);
    if (!gguf_read_at(file, key->offset + sizeof(uint64_t), size, data, err)) {
        free(data);
        return false;
    }
    *out = (Bytes){data, size};
    return true;
}

/* Gives one allocation: room for `item_size` bytes an item, and then the items as the file has them. */
static void *load_after_room(const GgufFile *file, const GgufKey *key, size_t item_size, Error *err) {
    char *block = malloc(key->count * item_size + key->bytes + 1);
    if (block ? gguf_read_at(file, key->offset, key->bytes, block + key->count * item_size, err)
              : error_no_memory(err))
        return block;
    free(block);
    return NULL;
}

bool gguf_numbers(const GgufFile *file, const char *name, GgufNumbers *out, Error *err) {
    const GgufKey *key = gguf_key(file, name);
    if (!key)
        return true;
    if (key->type == GGUF_STRING)
        return must_be(file, key, "numbers", err);
    double *items = load_after_room(file, key, sizeof *items, err);
    if (!items)
        return false;
    const char *stored = (const char *)(items + key->count);
    for (size_t i = 0; i < key->count; i++)
        items[i] = decode_number(key->type, stored + i * gguf_type_size(key->type));
    *out = (GgufNumbers){items, key->count};
    return true;
}

/* Moves each string down over its length, which leaves room for its NUL. False if the lengths no longer are
 * those that the header was read with. */
static bool split_strings(char *at, const char *end, Bytes *items, size_t count) {
    for (size_t i = 0; i < count; i++) {
        uint64_t length;
        if ((size_t)(end - at) < sizeof length)
            return false;
        memcpy(&length, at, sizeof length);
        if (length > (size_t)(end - at) - sizeof length)
            return false;
        memmove(at, at + sizeof length, length);
        at[length] = '\0';
        items[i] = (Bytes){at, length};
        at += sizeof length + length;
    }
    return true;
}

bool gguf_strings(const GgufFile *file, const char *name, GgufStrings *out, Error *err) {
    const GgufKey *key = gguf_key(file, name);
    if (!key)
        return true;
    if (key->type != GGUF_STRING)
        return must_be(file, key, "strings", err);
    Bytes *items = load_after_room(file, key, sizeof *items, err);
    if (!items)
        return false;
    char *stored = (char *)(items + key->count);
    if (!split_strings(stored, stored + key->bytes, items, key->count)) {
        free(items);
        return error_input(err, "%s changed while it was being read", file->path.text);
    }
    *out = (GgufStrings){items, key->count};
    return true;
}
