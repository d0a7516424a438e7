#include "checkpoint/encodings/claims.h"

#include "checkpoint/encodings/exclusions.h"
#include "checkpoint/encodings/method.h"
#include "checkpoint/encodings/modelopt.h"
#include "checkpoint/layouts/huggingface_names.h"

#include <string.h>

typedef struct {
    const Quantization *quantization;
    const Model *model;
    const Exclusions *exclusions;
    const json_t *listed; /* ModelOpt's settings for each quantized module; may be NULL */
} Claims;

/* Publishers leave the small matrices in floats without listing them, and those whose outputs are pooled. */
static bool is_usually_quantized(const Model *model, TensorId tensor) {
    Part part = tensor.part;
    if (part == PART_RECURRENT_STEP) /* Mamba's is in one matrix with the larger parts */
        return model->layers[tensor.layer].rule == RULE_MAMBA;
    if (part == PART_INDEX_KEY || part == PART_INDEX_GATE)
        return !(model->parts & PART_BIT(PART_INDEX_GATE));
    return part_is_in_layer(part) && !part_is(part, DELICATE) && PARTS[part].block != BLOCK_COMPRESSOR;
}

/* The entry for the module, or for one that holds it. */
static const json_t *find_listed(const json_t *listed, ModuleName module) {
    const json_t *entry = json_member(listed, module.text);
    for (char *dot; !entry && (dot = strrchr(module.text, '.'));) {
        *dot = '\0';
        entry = json_member(listed, module.text);
    }
    return entry;
}

/* DTYPE_AUTO for a matrix that was left in floats. */
static Storage find_form(const Claims *claims, TensorId tensor) {
    const Model *model = claims->model;
    const char *spellings = model->family->names->parts[tensor.part];
    ModuleName module;
    for (int i = 0; huggingface_spell(model, tensor, spellings, i, &module); i++) {
        if (!huggingface_fits_layer(&model->layers[tensor.layer], spellings, module.text))
            continue;
        const json_t *entry = find_listed(claims->listed, module);
        if (entry)
            return modelopt_storage(entry);
        if (exclusions_have(claims->exclusions, module.text))
            return (Storage){0};
    }
    if (part_is_per_expert(tensor.part) && claims->quantization->experts.dtype)
        return claims->quantization->experts;
    bool is_quantized = !claims->listed && is_usually_quantized(model, tensor);
    return is_quantized ? claims->quantization->storage : (Storage){0};
}

static Storage fit_groups(const Quantization *quantization, Storage storage, int columns) {
    int group = quantization->group_size;
    if (storage.scale_columns >= columns)
        storage.scale_columns = 0;
    if (group == 0 || group >= columns)
        return storage;
    storage.scale_columns = quantization->scatters ? 0 : group;
    storage.scattered_groups = quantization->scatters ? CEIL_DIV(columns, group) : 0;
    storage.zero_points |= quantization->scatters;
    return storage;
}

static bool claim_layer(const Claims *claims, int layer, const Storage *floats, Model *model) {
    for (TensorId tensor = {.layer = layer}; tensor.part < PART_COUNT; tensor.part++) {
        if (!tensor_is_matrix(tensor) || !model_has(model, tensor))
            continue;
        Storage form = find_form(claims, tensor);
        int columns = model_rect(model, tensor).columns.count;
        form = form.dtype ? fit_groups(claims->quantization, form, columns) : *floats;
        if (!model_set_storage(model, tensor, &form))
            return false;
    }
    return true;
}

static bool claim_layers(const json_t *settings, const Quantization *quantization, Model *model, Error *err) {
    const json_t *nested = json_member(settings, "quantization");
    settings = nested ? nested : settings;
    Exclusions *exclusions = exclusions_read(settings);
    if (!exclusions)
        return error_no_memory(err);
    const json_t *listed = json_member(settings, "quantized_layers");
    Claims claims = {quantization, model, exclusions, json_object_size(listed) ? listed : NULL};
    Dtype stated = model->storage[PART_EMBEDDING].dtype;
    Storage floats = {.dtype = stated ? stated : DTYPE_FP16};
    bool ok = true;
    for (int layer = 0; ok && layer < model->layer_count; layer++)
        ok = claim_layer(&claims, layer, &floats, model);
    exclusions_free(exclusions);
    return ok ||
           error_input(err, "the layers are stored in more than %d different forms, which is not supported",
                       MODEL_MAX_OTHER_STORAGE);
}

bool claims_apply(const char *folder, Model *model, Error *err) {
    Quantization quantization;
    json_t *settings = NULL;
    bool ok = quantization_read(folder, &quantization, &settings, err) &&
              (!settings || claim_layers(settings, &quantization, model, err));
    json_decref(settings);
    return ok;
}
