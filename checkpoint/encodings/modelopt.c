/* NVIDIA's Model Optimizer. Its algorithms that differ only in how they round activations are one to us. */
#include "checkpoint/encodings/modelopt.h"

#include "checkpoint/encodings/method.h"
#include "checkpoint/encodings/minifloats.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

static const struct {
    const char *name;
    Dtype dtype;
    int group;   /* columns that share a scale; 0 for a row or the matrix */
    bool square; /* as many rows share it, and "group_size" may change both */
} ALGORITHMS[] = {
    {"FP8", DTYPE_FP8, 0, false},
    {"FP8_PER_CHANNEL_PER_TOKEN", DTYPE_FP8, 0, false},
    {"FP8_PB_WO", DTYPE_FP8, 128, true},
    {"MXFP8", DTYPE_FP8, 32, false},
    {"NVFP4", DTYPE_NVFP4, 16, false},
    {"W4A16_NVFP4", DTYPE_NVFP4, 16, false},
    {"W4A8_NVFP4_FP8", DTYPE_NVFP4, 16, false},
    {"MXFP4", DTYPE_MXFP4, 32, false},
    {"W4A16_MXFP4", DTYPE_MXFP4, 32, false},
    {"W4A8_MXFP4_FP8", DTYPE_MXFP4, 32, false},
};

#define UNSUPPORTED \
    "ModelOpt's \"quant_algo\" \"%s\" is not supported; those of plain FP8, MXFP8, NVFP4 and MXFP4 are"

static bool is_supported(const char *name) {
    for (size_t i = 0; i < COUNT_OF(ALGORITHMS); i++)
        if (strcasecmp(name, ALGORITHMS[i].name) == 0)
            return true;
    return false;
}

static Storage read_algorithm(ConfigReader *reader, Quantization *out) {
    const char *name = key_text(reader, "quant_algo", "");
    for (size_t i = 0; i < COUNT_OF(ALGORITHMS); i++) {
        if (strcasecmp(name, ALGORITHMS[i].name) != 0)
            continue;
        int usual = ALGORITHMS[i].group;
        int group = usual ? key_integer(reader, "group_size", usual, 1, MODEL_MAX_WIDTH) : 0;
        if (group != usual && !ALGORITHMS[i].square)
            key_fail(reader, "ModelOpt's %s in groups of %d is not supported; %d is", name, group, usual);
        if (ALGORITHMS[i].dtype != DTYPE_FP8)
            return minifloats_allow_fp4(ALGORITHMS[i].dtype, out);
        return minifloats_allow_fp8(reader, (ScaleBlock){ALGORITHMS[i].square ? group : group > 0, group},
                                    out);
    }
    key_fail(reader, UNSUPPORTED, name);
    return (Storage){0};
}

Storage modelopt_storage(const json_t *entry) {
    Error ignored; /* read_layers has refused a bad entry */
    return read_algorithm(&(ConfigReader){entry, &ignored, true}, &(Quantization){0});
}

static void read_layers(ConfigReader *reader, Quantization *out) {
    json_t *layers = (json_t *)key_find(reader, "quantized_layers"), *settings;
    const char *name;
    if (json_object_size(layers) == 0)
        key_fail(reader, "ModelOpt's MIXED_PRECISION needs \"quantized_layers\"");
    json_object_foreach(layers, name, settings) {
        ConfigReader inner = {settings, reader->err, reader->ok};
        Storage storage = read_algorithm(&inner, out);
        *(strstr(name, ".experts") ? &out->experts : &out->storage) = storage;
        reader->ok = inner.ok;
    }
}

/* With no algorithm, only the KV cache was calibrated. The settings are nested in hf_quant_config.json, which
 * may have been left beside weights that are no longer quantized. */
static void read_config(ConfigReader *reader, Quantization *out) {
    const json_t *nested = key_find(reader, "quantization");
    ConfigReader inner = {nested ? nested : reader->object, reader->err, reader->ok};
    const char *name = key_text(&inner, "quant_algo", NULL);
    if (name && strcasecmp(name, "MIXED_PRECISION") == 0)
        read_layers(&inner, out);
    else if (name && nested && !is_supported(name))
        snprintf(out->unsupported, sizeof out->unsupported, "%s", name);
    else if (name)
        out->storage = read_algorithm(&inner, out);
    reader->ok = inner.ok;
}

static bool describe(const Quantization *quantization, const Module *module, Codes *out, Error *err) {
    if (quantization->unsupported[0])
        return error_input(err, "hf_quant_config.json: " UNSUPPORTED, quantization->unsupported);
    return minifloats_describe(quantization, module, out, err);
}

const Method METHOD_MODELOPT = {"modelopt", read_config, {"weight_scale"}, describe};
