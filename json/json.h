/* Jansson, made to read JSON as Python and editors really write it. */
#pragma once

#include "common/error.h"

#include <jansson.h>

/* Parses UTF-8 text. Beyond strict JSON: an integer too large for 64 bits becomes a real, `Infinity` and
 * `-Infinity` become ±1e308, `NaN` becomes the string "NaN", and string values may hold NULs. Jansson refuses
 * nesting deeper than 2,048. `name` is for messages. The caller owns the result. */
json_t *json_parse(const char *text, size_t size, const char *name, Error *err);

/* Reads a text file (see file_read_text) of at most `limit` bytes that holds one object. */
json_t *json_read_object(const char *path, size_t limit, Error *err);

/* The member `key`, or NULL where it is absent or null, or where `object` is no object. */
json_t *json_member(const json_t *object, const char *key);
