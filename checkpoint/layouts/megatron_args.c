#include "checkpoint/layouts/megatron_args.h"

#include "model/model.h"

#include <string.h>

void megatron_args_check(ConfigReader *facts) {
    static const char *const KEYS[] = {"args.apply_residual_connection_post_layernorm",
                                       "args.apply_layernorm_1p",
                                       "args.layernorm_zero_centered_gamma",
                                       "args.squared_relu",
                                       "args.quick_geglu",
                                       "args.glu_activation",
                                       "args.rotary_interleaved",
                                       "args.multi_latent_attention",
                                       "args.num_experts"};
    for (size_t i = 0; i < COUNT_OF(KEYS); i++) {
        const json_t *value = key_find(facts, KEYS[i]);
        if (value && !json_is_false(value) && !json_is_array(value)) /* one fork lists [1] expert */
            key_fail(facts, "\"%s\" is not supported", KEYS[i]);
    }
}

/* BigScience's fork has an enum for it, and older versions have a flag. */
static const char *position_kind(ConfigReader *facts) {
    static const char *const KINDS[] = {"rope", "learned_absolute", "alibi"};
    const char *key = "args.position_embedding_type";
    if (key_flag(facts, "args.use_rotary_position_embeddings", false))
        return "rope";
    return json_is_integer(key_find(facts, key)) ? KINDS[key_integer(facts, key, 1, 1, 3) - 1]
                                                 : key_text(facts, key, "learned_absolute");
}

static const char *model_type(ConfigReader *facts, bool biases) {
    const char *positions = position_kind(facts), *norm = key_text(facts, "args.normalization", "LayerNorm");
    bool gated = key_flag(facts, "args.swiglu", false), rotary = strcmp(positions, "rope") == 0;
    if (strcmp(norm, "RMSNorm") == 0 && gated && rotary)
        return key_flag(facts, "args.qk_layernorm", false)              ? "qwen3"
               : !biases && key_flag(facts, "args.add_qkv_bias", false) ? "qwen2"
                                                                        : "llama";
    if (strcmp(norm, "LayerNorm") == 0 && !gated && biases) {
        if (rotary || strcmp(positions, "learned_absolute") == 0)
            return rotary ? "gpt_neox" : "gpt2";
        if (strcmp(positions, "alibi") == 0 && key_flag(facts, "args.embed_layernorm", false))
            return "bloom";
    }
    key_fail(facts, "no supported family has %s, %s positions and %s %s biases", norm, positions,
             gated ? "SwiGLU" : "GELU", biases ? "with" : "without");
    return "";
}

static const char *activation(ConfigReader *facts) {
    if (key_flag(facts, "args.swiglu", false))
        return "silu";
    return key_flag(facts, "args.bias_gelu_fusion", false) || key_flag(facts, "args.openai_gelu", false)
               ? "gelu_new"
               : "gelu";
}

static int read_context(ConfigReader *facts) {
    return key_integer(facts, "args.max_position_embeddings args.seq_length", KEY_REQUIRED, 1,
                       MODEL_MAX_CONTEXT);
}

static json_t *rope_scaling(ConfigReader *facts) {
    if (key_flag(facts, "args.use_rope_scaling", false))
        return json_pack("{ss sf si si si}", "rope_type", "llama3", "factor",
                         key_positive(facts, "args.rope_scaling_factor", 8, false), "low_freq_factor", 1,
                         "high_freq_factor", 4, "original_max_position_embeddings", 8192);
    double factor = key_positive(facts, "args.rotary_seq_len_interpolation_factor", 1, false);
    /* Megatron's context is the one that the factor has already extended. */
    int unscaled = (int)MAX(read_context(facts) / MAX(factor, 1), 1);
    return factor == 1 ? json_null()
                       : json_pack("{ss sf si}", "rope_type", "linear", "factor", factor,
                                   "original_max_position_embeddings", unscaled);
}

json_t *megatron_args_translate(ConfigReader *facts) {
    megatron_args_check(facts);
    if (key_find(facts, "args.window_size"))
        key_fail(facts, "\"args.window_size\" is not read. Put the model's config.json in the folder");
    int hidden = key_integer(facts, "args.hidden_size", KEY_REQUIRED, 1, MODEL_MAX_WIDTH);
    int heads = key_integer(facts, "args.num_attention_heads", KEY_REQUIRED, 1, MODEL_MAX_HEADS);
    bool grouped = key_flag(facts, "args.group_query_attention", key_find(facts, "args.num_query_groups"));
    bool biases = key_flag(facts, "args.add_bias_linear", true);
    double epsilon = key_positive(facts, "args.norm_epsilon args.layernorm_epsilon", 1e-5, true);
    // clang-format off
    return json_pack("{ss si si si si si si si si sf sf ss ss sb sb sb sb sf sf so}",
        "model_type", model_type(facts, biases),
        "hidden_size", hidden,
        "num_attention_heads", heads,
        "num_hidden_layers", key_integer(facts, "args.num_layers args.encoder_num_layers", KEY_REQUIRED, 1, MODEL_MAX_LAYERS),
        "num_key_value_heads", grouped ? key_integer(facts, "args.num_query_groups", heads, 1, heads) : heads,
        "head_dim", key_integer(facts, "args.kv_channels", hidden / heads, 1, MODEL_MAX_HEAD_SIZE),
        "intermediate_size", key_integer(facts, "args.ffn_hidden_size", 4 * hidden, 1, MODEL_MAX_WIDTH),
        "vocab_size", key_integer(facts, "args.vocab_size args.padded_vocab_size", KEY_REQUIRED, 1, MODEL_MAX_VOCABULARY),
        "max_position_embeddings", read_context(facts),
        "rms_norm_eps", epsilon,
        "layer_norm_epsilon", epsilon,
        "hidden_act", activation(facts),
        "activation_function", activation(facts),
        "attention_bias", biases,
        "mlp_bias", biases,
        "use_parallel_residual", false,
        "tie_word_embeddings", !key_flag(facts, "args.untie_embeddings_and_output_weights", false),
        "rope_theta", key_positive(facts, "args.rotary_base args.rope_theta", 10000, false),
        "partial_rotary_factor", key_positive(facts, "args.rotary_percent", 1, true),
        "rope_scaling", rope_scaling(facts));
    // clang-format on
}
