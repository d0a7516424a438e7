/* Reads the values of a GGUF file's keys. Where a key is absent, each of these succeeds and leaves `out` as
 * it was, so `out` can start as the default. A value of another kind is an input error that names the file.
 */
#pragma once

#include "gguf/header.h"

/* Takes any of the integer types. */
bool gguf_integer(const GgufFile *file, const char *name, int64_t *out, Error *err);

bool gguf_flag(const GgufFile *file, const char *name, bool *out, Error *err);

/* One item of an array, or item 0 of a key that is no array: a finite number, or a flag as 0 or 1. A float is
 * given as it was written in decimal. An item past the last counts as absent. */
bool gguf_number_at(const GgufFile *file, const char *name, size_t item, double *out, Error *err);

/* The caller frees `out->data`, which is followed by a NUL. It need not be valid UTF-8. */
bool gguf_string(const GgufFile *file, const char *name, Bytes *out, Error *err);

/* The caller frees `items`. */
typedef struct {
    double *items;
    size_t count;
} GgufNumbers;

/* Takes numbers or flags of any type, in an array or alone. */
bool gguf_numbers(const GgufFile *file, const char *name, GgufNumbers *out, Error *err);

/* The caller frees `items`, and with it the strings, each of which is followed by a NUL. */
typedef struct {
    Bytes *items;
    size_t count;
} GgufStrings;

/* Takes strings, in an array or alone. */
bool gguf_strings(const GgufFile *file, const char *name, GgufStrings *out, Error *err);
