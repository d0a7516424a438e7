#include "checkpoint/saved/config_file.h"

#include "checkpoint/config.h"
#include "checkpoint/layouts/gguf/config.h"
#include "checkpoint/saved/format.h"
#include "gguf/find.h"
#include "model/precision.h"
#include "model/traits.h"

#include <stdlib.h>
#include <string.h>

static bool has_same_sizes(const Model *a, const Model *b) {
    bool same = a->family == b->family && a->layer_count == b->layer_count && a->hidden == b->hidden &&
                a->vocabulary == b->vocabulary && a->context == b->context && a->biases == b->biases &&
                a->tied == b->tied;
    for (int layer = 0; same && layer < a->layer_count; layer++)
        same = layer_has_shape_of(&a->layers[layer], &b->layers[layer]);
    return same;
}

static bool has_same_maths(const Model *a, const Model *b) {
    Traits of_a = traits_of_maths(a), of_b = traits_of_maths(b);
    traits_add_end_tokens(&of_a, a);
    traits_add_end_tokens(&of_b, b);
    bool same = true;
    for (int i = 0; same && i < of_a.count; i++)
        same = strcmp(of_a.items[i].value, of_b.items[i].value) == 0;
    return same;
}

static bool describes(const json_t *config, const char *folder, const Model *model) {
    Model read;
    Error ignored;
    return config && config_parse(folder, config, "", &read, &ignored) && has_same_sizes(model, &read) &&
           has_same_maths(model, &read);
}

/* A key that is lost for want of memory shows when the config is read back. */
#define SET(key, value) json_object_set_new(config, key, value)

static void set_rope(json_t *config, const Model *model) {
    const Rope *rope = &model->ropes[0];
    SET("rope_theta", json_real(rope->theta));
    if (rope->pairing == ROTARY_ADJACENT)
        SET("rotary_dim", json_integer(rope->channels));
    else if (model->family->qkv != QKV_APART) /* the half keeps the product from rounding down */
        SET("rotary_pct", json_real(MIN((rope->channels + 0.5) / model->layers[0].head_size, 1)));
    if (rope->scaling == ROPE_LINEAR)
        SET("rope_scaling", json_pack("{s:s, s:f, s:i}", "rope_type", "linear", "factor", rope->factor,
                                      "original_max_position_embeddings", rope->original_context));
    if (rope->scaling == ROPE_LLAMA3)
        SET("rope_scaling",
            json_pack("{s:s, s:f, s:f, s:f, s:i}", "rope_type", "llama3", "factor", rope->factor,
                      "low_freq_factor", rope->slow_turns, "high_freq_factor", rope->fast_turns,
                      "original_max_position_embeddings", rope->original_context));
}

/* The keys that a layout with no config.json of its own can give. */
static json_t *make_config(const Model *model) {
    static const char *const ACTIVATIONS[] = {
        [ACTIVATION_SILU] = "silu", [ACTIVATION_GELU_ERF] = "gelu", [ACTIVATION_GELU_TANH] = "gelu_new",
        [ACTIVATION_RELU] = "relu", [ACTIVATION_OSS] = "silu",      [ACTIVATION_RELU_SQUARED] = "relu2"};
    const Family *family = model->family;
    json_t *config = json_pack(
        "{s:s, s:i, s:i, s:i, s:i, s:i, s:i, s:i, s:i, s:b}", "model_type", family->model_type,
        "num_hidden_layers", model->layer_count, "hidden_size", model->hidden, "intermediate_size",
        model->layers[0].mlp, "num_attention_heads", model->layers[0].heads, "num_key_value_heads",
        model->layers[0].kv_heads, "head_dim", model->layers[0].head_size, "vocab_size", model->vocabulary,
        "max_position_embeddings", model->context, "tie_word_embeddings", model->tied);
    SET(family->norm == NORM_RMS ? "rms_norm_eps" : "layer_norm_epsilon", json_real(model->norm_epsilon));
    bool like_gpt2 = family->qkv == QKV_STACKED || family->qkv == QKV_FOUR_BLOCKS;
    SET(like_gpt2 ? "activation_function" : "hidden_act", json_string(ACTIVATIONS[model->activation]));
    SET("attention_bias", json_boolean(model->biases & PART_BIT(PART_OUTPUT)));
    SET("mlp_bias", json_boolean(model->biases & PART_BIT(PART_DOWN)));
    SET("sliding_window", model->layers[0].window ? json_integer(model->layers[0].window) : json_null());
    if (family->parallel_residual)
        SET("use_parallel_residual", json_boolean(model->parallel_residual));
    if (family->position == POSITION_ROTARY)
        set_rope(config, model);
    json_t *eos = json_array();
    for (int i = 0; i < model->eos_count; i++)
        json_array_append_new(eos, json_integer(model->eos[i]));
    SET("eos_token_id", eos);
    return config;
}

/* The manifest says how weights are quantized, and the files may have settled what the config left open. */
static json_t *adapt_config(const Model *model, const char *from) {
    Path path;
    Error ignored;
    json_t *config = path_join(&path, from, "config.json", &ignored)
                         ? json_read_object(path.text, CONFIG_MAX_BYTES, &ignored)
                         : NULL;
    json_object_del(config, "quantization_config");
    if (!describes(config, from, model)) {
        SET("tie_word_embeddings", json_boolean(model->tied));
        json_object_set_new((json_t *)family_text_config(config), "vocab_size",
                            json_integer(model->vocabulary));
    }
    return config;
}

/* Quantized files no longer show what range the model needs, so the config must. */
static bool keep_native_type(json_t *config, const char *from, const Model *model, Error *err) {
    Model read;
    if (!config_parse(from, config, "config.json", &read, err))
        return false;
    int status = 0;
    if (precision_native(model) == DTYPE_BF16 && read.stated_dtype != DTYPE_BF16)
        status = SET(CONFIG_ORIGINAL_DTYPE, json_string("bfloat16"));
    else if (read.stated_dtype == DTYPE_AUTO)
        status = SET("dtype", json_string(model_stored_dtype(model) == DTYPE_FP32 ? "float32" : "float16"));
    return status == 0 || error_no_memory(err);
}

bool config_file_save(const Model *model, const char *from, json_t *extra, const Destination *destination,
                      Error *err) {
    Path gguf;
    if (!gguf_find(from, &gguf, err))
        return false;
    json_t *config = gguf.text[0] ? gguf_config(gguf.text, err) : adapt_config(model, from);
    if (gguf.text[0] && !config)
        return false;
    if (!describes(config, from, model)) {
        json_decref(config);
        config = make_config(model);
    }
    Bytes text = {0};
    bool ok =
        (describes(config, from, model) ||
         error_input(err, "no config.json can describe the model in %s, so it cannot be saved", from)) &&
        (!extra || json_object_update(config, extra) == 0 || error_no_memory(err)) &&
        keep_native_type(config, from, model, err) && saved_json_text(config, &text, err) &&
        destination_put(destination, "config.json", text, err);
    free(text.data);
    json_decref(config);
    return ok;
}
