/* Jansson, made to read JSON as Python and editors really write it. */
#pragma once

#include "common/error.h"

#include <jansson.h>

/* What is taken beyond strict JSON. Each includes those before it, and string values may always hold NULs. */
typedef enum {
    JSON_NO_EXTRAS,
    JSON_HUGE_INTEGERS, /* an integer too large for 64 bits becomes a real */
    JSON_PYTHON_WORDS,  /* `Infinity` and `-Infinity` become ±1e308, and `NaN` becomes the string "NaN" */
} JsonExtras;

/* Parses a file's UTF-8 text, with JSON_PYTHON_WORDS. Jansson refuses nesting deeper than 2,048. `name` is
 * for messages. The caller owns the result. */
json_t *json_parse(const char *text, size_t size, const char *name, Error *err);

typedef struct {
    JsonExtras extras;
    size_t most_values; /* above 0 */
    int most_depth;
    /* Lists and objects, which take the most memory. 0 leaves them to `most_values`. */
    size_t most_containers;
    /* Counted so far: texts that are parsed under one JsonRules share its limits. */
    size_t values, containers;
} JsonRules;

/* The same for what a client sends. The memory that it takes is bounded by the text's size and by
 * `most_values`, even where the text has more. */
json_t *json_parse_within(const char *text, size_t size, const char *name, JsonRules *rules, Error *err);

/* A tree keeps only 53 bits of a number that is no 64-bit signed integer. This finds the value of the member
 * `key` as it is written in `object`, the text of an object that parses with JSON_HUGE_INTEGERS. `out` lies
 * in that text, and is empty where there is no such member. */
bool json_find_text(Bytes object, const char *key, Bytes *out, Error *err);

/* Reads a text file (see file_read_text) of at most `limit` bytes that holds one object. */
json_t *json_read_object(const char *path, size_t limit, Error *err);

/* The member `key`, or NULL where it is absent or null, or where `object` is no object. */
json_t *json_member(const json_t *object, const char *key);
