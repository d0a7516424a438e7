/* IBM's Granite 3: Llama with four multipliers, and the same with experts. */
#include "model/families/llama.h"

static void read_shared_options(ConfigReader *reader, Model *model) {
    llama_read_maths(reader, model);
    config_read_bias(reader, "attention_bias", PARTS_ATTENTION, model);
    model->embedding_multiplier = config_read_multiplier(reader, "embedding_multiplier", 1);
    model->branch_multiplier = config_read_multiplier(reader, "residual_multiplier", 1);
    model->logit_multiplier = 1 / config_read_multiplier(reader, "logits_scaling", 1);
    float attention_scale = config_read_multiplier(reader, "attention_multiplier", 1);
    for (int layer = 0; layer < model->layer_count; layer++)
        model->layers[layer].attention_scale = attention_scale;
}

static void read_dense_config(ConfigReader *reader, Model *model) {
    read_shared_options(reader, model);
    config_read_bias(reader, "mlp_bias", PARTS_MLP, model);
}

const Family FAMILY_GRANITE = {
    .model_type = "granite",
    .names = &LLAMA_NAMES,
    LLAMA_MATHS,
    .context = 2048,
    .read_config = read_dense_config,
};

static const TensorNames EXPERT_NAMES = {
    .base = "model.",
    .layers = "layers.",
    .parts = {LLAMA_ENDS, LLAMA_NORMS,
              LLAMA_ATTENTION, [PART_ROUTER] = "block_sparse_moe.router.layer block_sparse_moe.router"},
    .stacked = {.gate_up = "block_sparse_moe.input_linear.weight block_sparse_moe.experts.gate_up_proj",
                .down = "block_sparse_moe.output_linear.weight block_sparse_moe.experts.down_proj",
                .order = GATE_UP_STACKED},
};

static void read_expert_config(ConfigReader *reader, Model *model) {
    read_shared_options(reader, model);
    config_replace_mlps(config_read_routing(reader, SCORE_SOFTMAX, model), model);
}

const Family FAMILY_GRANITEMOE = {
    .model_type = "granitemoe",
    .names = &EXPERT_NAMES,
    .defaults = JSON_TEXT({"num_experts_per_tok" : 2}),
    LLAMA_MATHS,
    .context = 2048,
    .read_config = read_expert_config,
};
