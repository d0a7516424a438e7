/* MiniMax-M2 to M2.7: experts with a sigmoid router, and norms that span all the heads of Q and of K. */
#include "model/families/llama.h"

#include <string.h>

static const TensorNames NAMES = {
    .base = "model.",
    .layers = "layers.",
    .parts = {LLAMA_ENDS, LLAMA_NORMS, LLAMA_ATTENTION, MIXTRAL_EXPERTS,
              [PART_WIDE_QUERY_NORM] = "self_attn.q_norm", [PART_WIDE_KEY_NORM] = "self_attn.k_norm",
              [PART_ROUTER_CORRECTION] =
                  "block_sparse_moe.e_score_correction_bias mlp.e_score_correction_bias"},
    .stacked = STACKED_EXPERTS,
};

/* The published configs have switches that every published model leaves in one position. */
static void refuse_other_variants(ConfigReader *reader) {
    if (!key_flag(reader, "use_qk_norm", true) ||
        strcmp(key_text(reader, "qk_norm_type", "per_layer"), "per_layer") != 0)
        key_fail(reader, "\"use_qk_norm\" must be true, and \"qk_norm_type\" per_layer");
    if (!key_flag(reader, "use_routing_bias", true))
        key_fail(reader, "\"use_routing_bias\": false is not supported");
    config_refuse_number(reader, "shared_intermediate_size");
    config_refuse_number(reader, "sliding_window");
}

static void read_config(ConfigReader *reader, Model *model) {
    int head_size = model->layers[0].head_size,
        channels = key_integer(reader, "rotary_dim", head_size, 0, head_size);
    config_read_activation(reader, "hidden_act", model);
    config_read_rope(reader, MIN((channels + 0.5) / head_size, 1), model); /* the half is for rounding down */
    config_replace_mlps(config_read_routing(reader, SCORE_SIGMOID, model), model);
    model->prediction_layers = key_integer(reader, "num_mtp_modules", 0, 0, MODEL_MAX_LAYERS);
    refuse_other_variants(reader);
}

const Family FAMILY_MINIMAX_M2 = {
    .model_type = "minimax_m2",
    .names = &NAMES,
    .defaults = JSON_TEXT({"num_key_value_heads" : 8, "num_experts_per_tok" : 8, "rope_theta" : 5e6}),
    LLAMA_MATHS,
    .context = 196608,
    .head_size = 128,
    .read_config = read_config,
};
