/* GPT-NeoX and Pythia: a part of each head rotates. */
#include "model/families/options.h"
#include "model/families/rope_options.h"

static const TensorNames NAMES = {
    .base = "gpt_neox.",
    .layers = "layers.",
    .parts = {[PART_EMBEDDING] = "embed_in",
              [PART_FINAL_NORM] = "final_layer_norm",
              [PART_HEAD] = "embed_out",
              [PART_ATTENTION_NORM] = "input_layernorm",
              FUSED_QKV("attention.query_key_value"),
              [PART_OUTPUT] = "attention.dense",
              [PART_MLP_NORM] = "post_attention_layernorm",
              [PART_UP] = "mlp.dense_h_to_4h",
              [PART_DOWN] = "mlp.dense_4h_to_h"},
    .activation = "mlp.act",
};

static void read_config(ConfigReader *reader, Model *model) {
    config_read_activation(reader, "hidden_act", model);
    config_read_rope(reader, 0.25, model);
    config_read_bias(reader, "attention_bias", PARTS_ATTENTION, model);
    model->parallel_residual = key_flag(reader, "use_parallel_residual", true);
}

const Family FAMILY_GPT_NEOX = {
    .model_type = "gpt_neox",
    .names = &NAMES,
    .qkv = QKV_PER_HEAD,
    .norm = NORM_LAYER,
    .norm_epsilon = 1e-5f,
    .position = POSITION_ROTARY,
    .activation = ACTIVATION_GELU_ERF,
    .biases = PARTS_ATTENTION | PARTS_MLP,
    .parallel_residual = true,
    .context = 2048,
    .read_config = read_config,
};
