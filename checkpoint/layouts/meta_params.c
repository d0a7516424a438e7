#include "checkpoint/layouts/meta_params.h"

#include "checkpoint/config.h"
#include "json/reader.h"

#include <math.h>

static void refuse_unbuilt(ConfigReader *reader) {
    static const char *const KEYS[] = {
        "moe",  "moe_args",        "lora",        "lora_args",    "quantization",       "quantization_args",
        "yarn", "llama_4_scaling", "use_qk_norm", "kv_lora_rank", "quantization_config"};
    for (size_t i = 0; i < COUNT_OF(KEYS); i++) {
        const json_t *value = key_find(reader, KEYS[i]);
        if (value && !json_is_false(value))
            key_fail(reader, "\"%s\" is not supported", KEYS[i]);
    }
}

static int mlp_width(ConfigReader *reader, int hidden) {
    int multiple = key_integer(reader, "multiple_of", 256, 1, MODEL_MAX_WIDTH), plain = 8 * hidden / 3;
    double width = fmin(key_positive(reader, "ffn_dim_multiplier", 1, false) * plain, 2 * MODEL_MAX_WIDTH);
    return key_integer(reader, "hidden_dim", ROUND_UP((int)width, multiple), 1, MODEL_MAX_WIDTH);
}

/* The file leaves it out, but its other values tell Llama 3.1, Llama 3, CodeLlama and Llama 2 apart. */
static int llama_context(bool scaled, double theta) {
    return scaled ? 131072 : theta == 5e5 ? 8192 : theta == 1e6 ? 16384 : 4096;
}

/* The two small models of Llama 3.2 have 32, which their files do not say. */
static json_t *llama3_scaling(ConfigReader *reader, int hidden) {
    double factor =
        key_positive(reader, "rope_scaling_factor", hidden == 2048 || hidden == 3072 ? 32 : 8, false);
    return json_pack("{ss sf si sf si}", "rope_type", "llama3", "factor", factor, "low_freq_factor", 1,
                     "high_freq_factor", key_positive(reader, "rope_high_freq_factor", 4, false),
                     "original_max_position_embeddings", 8192);
}

static json_t *integer_unless(int value, bool absent) {
    return absent ? json_null() : json_integer(value);
}

static json_t *translate(ConfigReader *reader) {
    refuse_unbuilt(reader);
    int hidden = key_integer(reader, "dim", KEY_REQUIRED, 1, MODEL_MAX_WIDTH);
    int layers = key_integer(reader, "n_layers", KEY_REQUIRED, 1, MODEL_MAX_LAYERS);
    int heads = key_integer(reader, "n_heads", KEY_REQUIRED, 1, MODEL_MAX_HEADS);
    int window = key_integer(reader, "sliding_window", 0, 1, INT32_MAX);
    int vocabulary = key_integer(reader, "vocab_size", 0, -1, MODEL_MAX_VOCABULARY);
    bool mistral = key_find(reader, "hidden_dim sliding_window"),
         scaled = key_flag(reader, "use_scaled_rope", false);
    double theta = key_positive(reader, "rope_theta", mistral && !window ? 1e6 : 1e4, false);
    double epsilon = key_positive(reader, "norm_eps", 1e-5, true);
    int context = key_integer(reader, "max_seq_len max_position_embeddings",
                              mistral ? 32768 : llama_context(scaled, theta), 1, MODEL_MAX_CONTEXT);
    // clang-format off
    return json_pack("{ss si si si si si si so so si sf sf so sb}",
        "model_type", mistral ? "mistral" : "llama",
        "hidden_size", hidden,
        "num_hidden_layers", layers,
        "num_attention_heads", heads,
        "num_key_value_heads", key_integer(reader, "n_kv_heads", heads, 1, heads),
        "head_dim", key_integer(reader, "head_dim", hidden / heads, 1, MODEL_MAX_HEAD_SIZE),
        "intermediate_size", mlp_width(reader, hidden),
        "vocab_size", integer_unless(vocabulary, vocabulary <= 0),
        "sliding_window", integer_unless(window, window == 0),
        "max_position_embeddings", context,
        "rms_norm_eps", epsilon,
        "rope_theta", theta,
        "rope_scaling", scaled ? llama3_scaling(reader, hidden) : json_null(),
        "tie_word_embeddings", key_flag(reader, "tied_embeddings", false));
    // clang-format on
}

json_t *meta_params_read(const char *path, Error *err) {
    json_t *params = json_read_object(path, CONFIG_MAX_BYTES, err);
    if (!params)
        return NULL;
    const json_t *inner = json_member(params, "model");
    ConfigReader reader = {.object = json_is_object(inner) ? inner : params, .err = err, .ok = true};
    json_t *config = translate(&reader);
    json_decref(params);
    if (reader.ok ? config || error_no_memory(err) : error_context(err, "%s", path))
        return config;
    json_decref(config);
    return NULL;
}
