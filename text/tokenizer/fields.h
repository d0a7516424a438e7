/* Checked access to the JSON of tokenizer files and conversations. A null member counts as absent. */
#pragma once

#include "text/buffer.h"
#include "json/json.h"

/* Jansson refuses a NUL in a key, and a vocabulary may have one. In keys, field_parse puts these
 * noncharacters in its place. */
#define FIELD_KEY_NUL "\ufdd0\ufdef\ufdd0"

/* json_parse, but for keys that hold NULs. */
json_t *field_parse(Span text, const char *name, Error *err);

/* Leaves `*value` as it is where the member is absent. */
bool field_flag(const json_t *object, const char *key, bool *value, Error *err);

/* A string of `least` to `most` bytes, which `object` owns. */
bool field_text(const json_t *object, const char *key, size_t least, size_t most, Span *out, Error *err);

/* The index in `names`, which ends with NULL, of the member's string. Another string is refused by name.
 * Where the member is absent, an `*index` of 0 or more stays, and a negative one is an error. */
bool field_choice(const json_t *object, const char *key, const char *const *names, int *index, Error *err);

/* The bytes of a JSON string; empty for anything else. */
Span field_span(const json_t *string);

/* Takes over `value`, which is NULL where there was no memory to make it. */
bool field_set(json_t *object, const char *key, json_t *value, Error *err);

/* Each replaces a member or an item by a shallow copy, and gives that copy to be changed. */
json_t *field_copy(json_t *object, const char *key, Error *err);
json_t *field_copy_item(json_t *list, size_t index, Error *err);

#define MAX_STEPS 16

typedef struct {
    const json_t *steps[MAX_STEPS];
    size_t count;
} StepList;

/* Lists the steps of one stage of the pipeline: none for NULL, the members of `list_key` for a Sequence, or
 * else `stage` itself. */
bool field_steps(const json_t *stage, const char *list_key, StepList *out, Error *err);

/* Refuses `what`, which a file asks for and we lack. */
#define error_unsupported(err, what, ...) \
    error_input(err, what " is not supported. Use a model with another tokenizer", __VA_ARGS__)
