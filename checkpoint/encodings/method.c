#include "checkpoint/encodings/method.h"

#include "checkpoint/config.h"
#include "checkpoint/encodings/exclusions.h"
#include "checkpoint/encodings/module.h"
#include "common/file.h"
#include "model/families/family.h"

#include <strings.h>

static const Method *const METHODS[] = {
    &METHOD_AWQ,     &METHOD_GPTQ,       &METHOD_BITSANDBYTES, &METHOD_COMPRESSED_TENSORS,
    &METHOD_FP8,     &METHOD_FBGEMM_FP8, &METHOD_MXFP8,        &METHOD_MXFP4,
    &METHOD_MODELOPT};

/* Where a method's settings may be, and the method if they name none. */
static const struct {
    const char *file, *keys, *method;
} PLACES[] = {{"config.json", "quantization_config compression_config", NULL},
              {"quantize_config.json", NULL, "gptq"},
              {"quant_config.json", NULL, "awq"},
              {"hf_quant_config.json", NULL, "modelopt"}};

static void read_method(ConfigReader *reader, const char *usual, Quantization *out) {
    if (!usual && key_find(reader, "load_in_8bit load_in_4bit"))
        usual = METHOD_BITSANDBYTES.name;
    if (!usual && key_find(reader, "quant_algo"))
        usual = METHOD_MODELOPT.name;
    const char *name = key_text(reader, "quant_method", usual);
    for (size_t i = 0; name && i < COUNT_OF(METHODS); i++)
        if (strcasecmp(name, METHODS[i]->name) == 0)
            out->method = METHODS[i];
    if (out->method)
        out->method->read_config(reader, out);
    else
        key_fail(
            reader,
            "\"quantization_config\" (%s) is not supported; awq, gptq, bitsandbytes, compressed-tensors, "
            "fp8, fbgemm_fp8, mxfp8, mxfp4 and modelopt are. Or use the unquantized model with --dtype int8 "
            "or int4",
            name ? name : "of no named method");
}

/* Kimi K2.5 keeps the settings in its text model's config. DeepSeek V4 keeps one of them beside the others.
 */
static const json_t *find_settings(json_t *config, const char *keys) {
    ConfigReader outer = {.object = config}, text = {.object = family_text_config(config)};
    const json_t *settings = key_find(&outer, keys) ? key_find(&outer, keys) : key_find(&text, keys);
    json_t *experts = json_member(config, "expert_dtype");
    if (experts && !json_member(settings, "expert_dtype"))
        json_object_set((json_t *)settings, "expert_dtype", experts);
    return settings;
}

bool quantization_read(const char *folder, const Model *model, Quantization *out, Error *err) {
    *out = (Quantization){0};
    for (size_t i = 0; i < COUNT_OF(PLACES) && !out->method; i++) {
        Path path;
        if (!path_join(&path, folder, PLACES[i].file, err))
            return false;
        if (!file_exists(path.text))
            continue;
        json_t *object = json_read_object(path.text, CONFIG_MAX_BYTES, err);
        if (!object)
            return false;
        ConfigReader reader = {.object = object, .err = err, .ok = true};
        if (PLACES[i].keys)
            reader.object = find_settings(object, PLACES[i].keys);
        if (reader.object) {
            read_method(&reader, PLACES[i].method, out);
            out->excluded = exclusions_find(&reader, model);
        }
        json_decref(object);
        if (!reader.ok)
            return error_context(err, "%s", path.text);
    }
    return true;
}

/* Publishers leave the small matrices in floats without listing them, and those whose outputs are pooled. */
static PartSet usually_quantized(const Model *model) {
    PartSet parts = 0;
    for (Part part = 0; part < PART_COUNT; part++)
        if (PARTS[part].role == ROLE_MATRIX && part_is_in_layer(part) && !part_is(part, DELICATE) &&
            PARTS[part].block != BLOCK_COMPRESSOR)
            parts |= PART_BIT(part);
    if (model->parts & PART_BIT(PART_INDEX_GATE))
        parts &= ~(PART_BIT(PART_INDEX_KEY) | PART_BIT(PART_INDEX_GATE));
    return parts & model->parts;
}

void quantization_claim(const Quantization *quantization, Model *model) {
    PartSet quantized = usually_quantized(model) & ~quantization->excluded;
    for (Part part = 0; quantization->method && part < PART_COUNT; part++) {
        const Storage *claimed = PARTS_EXPERT & PART_BIT(part) && quantization->experts.dtype
                                     ? &quantization->experts
                                     : &quantization->storage;
        if (!(quantized & PART_BIT(part)) || !claimed->dtype)
            continue;
        Storage *storage = &model->storage[part];
        TensorId tensor = {.part = part};
        while (tensor.layer + 1 < model->layer_count && !model_has(model, tensor))
            tensor.layer++;
        int columns = model_rect(model, tensor).columns.count, group = quantization->group_size;
        *storage = *claimed;
        if (storage->scale_columns >= columns)
            storage->scale_columns = 0;
        if (group == 0 || group >= columns)
            continue;
        storage->scale_columns = quantization->scatters ? 0 : group;
        storage->scattered_groups = quantization->scatters ? CEIL_DIV(columns, group) : 0;
        storage->zero_points |= quantization->scatters;
    }
}

const StoredTensor *quantization_find(const Quantization *quantization, const Module *module) {
    const Method *method = !module->experts || quantization->has_minifloats ? quantization->method : NULL;
    const StoredTensor *found = NULL;
    for (size_t i = 0; method && !found && i < COUNT_OF(method->marks) && method->marks[i]; i++)
        found = module_find(module, method->marks[i]);
    return found;
}
