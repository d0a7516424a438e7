#include "checkpoint/encodings/method.h"

#include "checkpoint/config.h"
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

bool quantization_read(const char *folder, Quantization *out, json_t **settings, Error *err) {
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
        if (reader.object)
            read_method(&reader, PLACES[i].method, out);
        if (reader.ok && out->method && settings)
            *settings = json_incref((json_t *)reader.object);
        json_decref(object);
        if (!reader.ok)
            return error_context(err, "%s", path.text);
    }
    return true;
}

const StoredTensor *quantization_find(const Quantization *quantization, const Module *module) {
    const Method *method = !module->experts || quantization->has_minifloats ? quantization->method : NULL;
    const StoredTensor *found = NULL;
    for (size_t i = 0; method && !found && i < COUNT_OF(method->marks) && method->marks[i]; i++)
        found = module_find(module, method->marks[i]);
    return found;
}
