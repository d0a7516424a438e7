#include "checkpoint/adapter/names.h"

#include <stdio.h>
#include <string.h>

#define PEFT_PREFIX "base_model.model."

static bool starts_with(const char *name, const char *start) {
    return strncmp(name, start, strlen(start)) == 0;
}

static const char *after(const char *name, const char *start) {
    return starts_with(name, start) ? name + strlen(start) : name;
}

/* A multimodal model has had its text model in "language_model.model." and in "model.language_model.". */
static const char *without_prefix(const Model *model, const char *name) {
    const char *base = model->family->names->base;
    return after(after(after(name, base), "language_model."), base);
}

bool adapter_names_open(const Store *store, const Model *model, AdapterNames *out, Error *err) {
    *out = (AdapterNames){store, model, json_object()};
    for (size_t i = 0; i < store->count; i++) {
        const char *name = store->tensors[i].name;
        if (starts_with(name, PEFT_PREFIX) &&
            json_object_set_new_nocheck(out->stored_names, without_prefix(model, after(name, PEFT_PREFIX)),
                                        json_string_nocheck(name)))
            return error_no_memory(err);
    }
    return true;
}

void adapter_names_free(AdapterNames *names) {
    json_decref(names->stored_names);
}

bool adapter_names_spell(const AdapterNames *names, TensorId tensor, const char *spellings, int number,
                         ModuleName *out) {
    ModuleName whole;
    if (!huggingface_spell(names->model, tensor, spellings, number, &whole))
        return false;
    snprintf(out->text, sizeof out->text, "%s", without_prefix(names->model, whole.text));
    return true;
}

const StoredTensor *adapter_names_find(const AdapterNames *names, const char *module, const char *suffix) {
    char key[2 * sizeof(ModuleName)];
    snprintf(key, sizeof key, "%s%s", module, suffix);
    const char *name = json_string_value(json_object_get(names->stored_names, key));
    return name ? store_find(names->store, name) : NULL;
}

const StoredTensor *adapter_names_take(const AdapterNames *names, const char *module, const char *suffix) {
    const StoredTensor *stored = adapter_names_find(names, module, suffix);
    return stored ? store_take(names->store, 0, stored->name) : NULL;
}

ModuleName adapter_names_module(const StoredTensor *stored, const char *suffix) {
    ModuleName module;
    const char *name = after(stored->name, PEFT_PREFIX);
    snprintf(module.text, sizeof module.text, "%.*s", (int)(strlen(name) - strlen(suffix)), name);
    return module;
}

bool adapter_names_is_tower(const StoredTensor *stored) {
    static const char *const TOWERS[] = {"vision_tower.", "audio_tower.",  "multi_modal_projector.",
                                         "mm_projector.", "embed_vision.", "embed_audio.",
                                         "visual."};
    for (size_t i = 0; i < COUNT_OF(TOWERS); i++)
        if (starts_with(after(after(stored->name, PEFT_PREFIX), "model."), TOWERS[i]))
            return true;
    return false;
}
