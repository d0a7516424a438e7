#include "model/families/options.h"

#include <strings.h>

void config_read_activation(ConfigReader *reader, const char *key, Model *model) {
    static const struct {
        const char *name;
        Activation function;
    } KNOWN[] = {{"silu", ACTIVATION_SILU},
                 {"swish", ACTIVATION_SILU},
                 {"gelu", ACTIVATION_GELU_ERF},
                 {"gelu_new", ACTIVATION_GELU_TANH},
                 {"gelu_fast", ACTIVATION_GELU_TANH},
                 {"gelu_pytorch_tanh", ACTIVATION_GELU_TANH},
                 {"relu", ACTIVATION_RELU}};
    const char *name = key_text(reader, key, NULL);
    if (!name)
        return;
    for (size_t i = 0; i < COUNT_OF(KNOWN); i++) {
        if (strcasecmp(name, KNOWN[i].name) == 0) {
            model->activation = KNOWN[i].function;
            return;
        }
    }
    key_fail(reader, "\"%s\": \"%s\" is not supported; silu, gelu, gelu_new and relu are", key, name);
}

static void read_rope_scaling(ConfigReader *reader, Model *model) {
    Rope *rope = &model->rope;
    const char *type = key_text(reader, "rope_type type", "default");
    if (strcasecmp(type, "linear") == 0) {
        rope->scaling = ROPE_LINEAR;
    } else if (strcasecmp(type, "llama3") == 0) {
        rope->scaling = ROPE_LLAMA3;
        rope->low_factor = key_positive(reader, "low_freq_factor", KEY_REQUIRED, false);
        rope->high_factor = key_positive(reader, "high_freq_factor", KEY_REQUIRED, false);
        rope->original_context =
            key_integer(reader, "original_max_position_embeddings", model->context, 1, MODEL_MAX_CONTEXT);
        if (rope->high_factor < rope->low_factor)
            key_fail(reader, "\"high_freq_factor\" must not be below \"low_freq_factor\"");
    } else if (strcasecmp(type, "default") != 0) {
        key_fail(reader, "RoPE scaling of type \"%s\" is not supported; linear and llama3 are", type);
    } else if (key_find(reader, "full_attention sliding_attention")) {
        key_fail(reader, "\"rope_parameters\" that differ by layer type are not supported");
    } else if (key_find(reader, "factor") && !key_find(reader, "rope_type type")) {
        key_fail(reader, "RoPE scaling has a \"factor\" but no \"rope_type\". Add linear or llama3");
    }
    if (rope->scaling != ROPE_PLAIN)
        rope->factor = key_positive(reader, "factor", KEY_REQUIRED, false);
}

double config_read_rope(ConfigReader *reader, double usual_share, Model *model) {
    double theta = key_positive(reader, "rope_theta rotary_emb_base", 10000, false);
    double share = key_positive(reader, "rotary_pct partial_rotary_factor", usual_share, true);
    ConfigReader inner = *reader;
    inner.object = key_find(reader, "rope_scaling rope_parameters");
    if (inner.object && !json_is_object(inner.object))
        key_fail(&inner, "\"rope_scaling\" and \"rope_parameters\" must be objects");
    read_rope_scaling(&inner, model);
    /* A config that transformers 5 saved keeps these in "rope_parameters" even if scaling was added by hand.
     */
    inner.object = key_find(reader, "rope_parameters rope_scaling");
    model->rope.theta = key_positive(&inner, "rope_theta", theta, false);
    share = key_positive(&inner, "partial_rotary_factor", share, true);
    reader->ok = inner.ok;
    model->rope.channels = (int)(model->layers[0].head_size * MIN(share, 2));
    return share;
}

void config_read_bias(ConfigReader *reader, const char *key, PartSet parts, Model *model) {
    bool present = key_flag(reader, key, model->biases & parts);
    model->biases = present ? model->biases | parts : model->biases & ~parts;
}

int config_read_window(ConfigReader *reader) {
    int fallback = json_object_get(reader->object, "sliding_window") ? 0 : 4096;
    return key_integer(reader, "sliding_window", fallback, 1, INT32_MAX);
}

void config_refuse_flag(ConfigReader *reader, const char *key) {
    if (key_flag(reader, key, false))
        key_fail(reader, "\"%s\": true is not supported", key);
}
