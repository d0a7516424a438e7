/* Results on stdout, and failures on stderr. */
#pragma once

#include "json/json.h"

#define OPTION_JSON(type) \
    { .name = "json", OPTION_FIELD(type, json), .kind = OPTION_SWITCH, .help = "print JSON" }

/* Logs the error unless it was reported, and returns its exit status. */
int output_failure(const Error *err);

/* Prints one line and frees `value`, where NULL means that memory ran out. */
bool output_json(json_t *value, Error *err);

/* Writes an object that is not empty as one line. It gets one more member, whose value is the JSON text
 * `last`, unless that is empty. */
bool output_write_json(FILE *stream, const json_t *object, const char *key, Bytes last);

/* JSON has no infinity or NaN, so they become null. */
json_t *output_number(double value);

/* Where `text` is not valid UTF-8, such as a message cut short, each byte past ASCII becomes "?". */
json_t *output_string(const char *text);

/* These take over `item`. If memory has run out, they free the container and make it NULL. */
void output_append(json_t **array, json_t *item);
void output_set(json_t **object, const char *key, json_t *item);

/* A table's cell for a run of numbers, such as "8-15". */
void output_span(int first, int count);

bool output_flush(Error *err);
