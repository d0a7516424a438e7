/* BLOOM: ALiBi, and a norm after the embedding. */
#include "model/families/options.h"

static const TensorNames NAMES = {
    .base = "transformer.",
    .layers = "h.",
    .parts = {[PART_EMBEDDING] = "word_embeddings",
              [PART_EMBEDDING_NORM] = "word_embeddings_layernorm",
              [PART_FINAL_NORM] = "ln_f",
              [PART_HEAD] = "lm_head",
              [PART_ATTENTION_NORM] = "input_layernorm",
              FUSED_QKV("self_attention.query_key_value"),
              [PART_OUTPUT] = "self_attention.dense",
              [PART_MLP_NORM] = "post_attention_layernorm",
              [PART_UP] = "mlp.dense_h_to_4h",
              [PART_DOWN] = "mlp.dense_4h_to_h"},
    .activation = "mlp.gelu_impl",
};

static void read_config(ConfigReader *reader, Model *model) {
    (void)model;
    config_refuse_flag(reader, "apply_residual_connection_post_layernorm");
}

const Family FAMILY_BLOOM = {
    .model_type = "bloom",
    .names = &NAMES,
    .qkv = QKV_PER_HEAD,
    .norm = NORM_LAYER,
    .norm_epsilon = 1e-5f,
    .position = POSITION_ALIBI,
    .activation = ACTIVATION_GELU_TANH,
    .biases = PARTS_ATTENTION | PARTS_MLP,
    .tied = true,
    .context = 2048,
    .read_config = read_config,
};
