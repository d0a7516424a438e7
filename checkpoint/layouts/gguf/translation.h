/* The state of turning a GGUF file's keys into a config.json, and typed reads of those keys. A key is named
 * without its architecture: "block_count" stands for "llama.block_count". The first fault is kept, and later
 * reads give their fallbacks, so a caller reads all that it wants and checks `ok` once. */
#pragma once

#include "checkpoint/store.h"
#include "gguf/header.h"

typedef struct {
    const GgufFile *file;
    const Store *store; /* the tensors of all the parts. Some options show only in them */
    const char *architecture;
    int layers; /* that are run */
    json_t *config;
    bool read[GGUF_MAX_KEYS]; /* by a key's place in the file's list */
    Error *err;
    bool ok;
} Translation;

#define translation_fail(t, format, ...) \
    ((t)->ok = (t)->ok && error_input((t)->err, "%s: " format, (t)->file->path.text, __VA_ARGS__))

/* Counts the key as read. NULL where it is absent. */
const GgufKey *translation_key(Translation *t, const char *key);

/* The same, and a fault where it is absent. */
void translation_need(Translation *t, const char *key);

/* A finite number, or a flag as 0 or 1. A list by layer must have the same in each. */
double translation_number(Translation *t, const char *key, double fallback);

/* The same for each of the layers, which may differ. */
void translation_by_layer(Translation *t, const char *key, double fallback, double *out);

/* Empty where the key is absent. */
StoredText translation_text(Translation *t, const char *key);

/* Sets a member of the config, or of an object in it, and takes the value. */
void translation_set(Translation *t, json_t *object, const char *name, json_t *value);

/* A number as a config would write it. */
json_t *translation_json(double number);

/* If the key is there, these set a member to its number, or to its flag. */
void translation_copy(Translation *t, const char *key, json_t *object, const char *name);
void translation_copy_flag(Translation *t, const char *key, json_t *object, const char *name);

/* Whether a layer has a tensor such as "attn_q.bias". */
bool translation_has_tensor(const Translation *t, int layer, const char *name);
bool translation_any_layer_has(const Translation *t, const char *name);

/* Refuses a key of the architecture that nothing has read, unless its value asks for nothing. */
void translation_refuse_unread(Translation *t);
