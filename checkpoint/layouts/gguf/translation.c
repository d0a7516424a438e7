#include "checkpoint/layouts/gguf/translation.h"

#include "gguf/values.h"
#include "model/model.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The values at which a key that is not read changes nothing. For a key that is not listed, that is 0. */
static const struct {
    const char *key;
    double value;
} NEUTRAL[] = {
    {"attention.causal", 1},        {"expert_group_count", 0},           {"expert_group_count", 1},
    {"expert_group_used_count", 0}, {"expert_group_used_count", 1},      {"expert_weights_norm", 1},
    {"expert_weights_scale", 0},    {"expert_weights_scale", 1},         {"rope.scaling.attn_factor", 1},
    {"rope.scaling.finetuned", 1},  {"rope.scaling.yarn_ext_factor", 1},
};

const GgufKey *translation_key(Translation *t, const char *key) {
    char name[2 * GGUF_MAX_NAME];
    snprintf(name, sizeof name, "%s.%s", t->architecture, key);
    const GgufKey *found = gguf_key(t->file, name);
    if (found)
        t->read[found - t->file->keys] = true;
    return found;
}

void translation_need(Translation *t, const char *key) {
    if (!translation_key(t, key))
        translation_fail(t, "the key %s.%s is missing. Convert the model again", t->architecture, key);
}

/* The items of a key that may be absent, of which there are then none. */
static size_t count_items(Translation *t, const GgufKey *key) {
    if (key && (key->count == 0 || key->count > MODEL_MAX_LAYERS))
        translation_fail(t, "the key %s must be a number, or one for each layer", key->name);
    return key && t->ok ? key->count : 0;
}

static double read_item(Translation *t, const GgufKey *key, size_t item, double fallback) {
    double value = fallback;
    t->ok = t->ok && gguf_number_at(t->file, key->name, item, &value, t->err);
    return value;
}

double translation_number(Translation *t, const char *key, double fallback) {
    const GgufKey *found = translation_key(t, key);
    size_t count = count_items(t, found);
    double value = count > 0 ? read_item(t, found, 0, fallback) : fallback;
    for (size_t item = 1; item < count; item++)
        if (read_item(t, found, item, value) != value)
            translation_fail(t, "the key %s differs by layer, which is not supported", found->name);
    return value;
}

void translation_by_layer(Translation *t, const char *key, double fallback, double *out) {
    const GgufKey *found = translation_key(t, key);
    if (found && found->is_array && count_items(t, found) < (size_t)t->layers)
        translation_fail(t, "the key %s must list the %d layers", found->name, t->layers);
    for (int layer = 0; layer < t->layers; layer++)
        out[layer] = found ? read_item(t, found, found->is_array ? (size_t)layer : 0, fallback) : fallback;
}

StoredText translation_text(Translation *t, const char *key) {
    const GgufKey *found = translation_key(t, key);
    Bytes text = {0};
    t->ok = t->ok && (!found || gguf_string(t->file, found->name, &text, t->err));
    StoredText out = stored_text(text.data, text.size);
    free(text.data);
    return out;
}

void translation_set(Translation *t, json_t *object, const char *name, json_t *value) {
    if (json_object_set_new(object, name, value) != 0 && t->ok)
        t->ok = error_no_memory(t->err);
}

json_t *translation_json(double number) {
    bool is_whole = number == floor(number) && fabs(number) < 0x1p53;
    return is_whole           ? json_integer((json_int_t)number)
           : isfinite(number) ? json_real(number)
                              : json_string("NaN");
}

void translation_copy(Translation *t, const char *key, json_t *object, const char *name) {
    if (translation_key(t, key))
        translation_set(t, object, name, translation_json(translation_number(t, key, 0)));
}

void translation_copy_flag(Translation *t, const char *key, json_t *object, const char *name) {
    if (translation_key(t, key))
        translation_set(t, object, name, json_boolean(translation_number(t, key, 0) != 0));
}

bool translation_has_tensor(const Translation *t, int layer, const char *name) {
    char whole[GGUF_MAX_NAME];
    snprintf(whole, sizeof whole, "blk.%d.%s", layer, name);
    return store_find(t->store, whole);
}

bool translation_any_layer_has(const Translation *t, const char *name) {
    for (int layer = 0; layer < t->layers; layer++)
        if (translation_has_tensor(t, layer, name))
            return true;
    return false;
}

static bool is_neutral(const char *key, double value) {
    bool listed = false;
    for (size_t i = 0; i < COUNT_OF(NEUTRAL); i++) {
        if (strcmp(NEUTRAL[i].key, key) != 0)
            continue;
        if (NEUTRAL[i].value == value)
            return true;
        listed = true;
    }
    return !listed && value == 0;
}

void translation_refuse_unread(Translation *t) {
    size_t length = strlen(t->architecture);
    for (size_t i = 0; t->ok && i < t->file->key_count; i++) {
        const GgufKey *key = &t->file->keys[i];
        if (t->read[i] || strncmp(key->name, t->architecture, length) != 0 || key->name[length] != '.')
            continue;
        const char *own = key->name + length + 1;
        if (key->is_array || key->type == GGUF_STRING || !is_neutral(own, translation_number(t, own, 0)))
            translation_fail(t, "the key %s asks for maths that is not supported", key->name);
    }
}
