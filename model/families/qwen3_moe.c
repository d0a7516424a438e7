/* Qwen3's mixtures of experts: 30B-A3B, 235B-A22B and Coder 480B-A35B. Some layers may stay dense. */
#include "model/families/llama.h"

static const TensorNames NAMES = {
    .base = "model.",
    .layers = "layers.",
    .parts = {LLAMA_PARTS, HEAD_NORMS, MLP_EXPERTS},
    .stacked = STACKED_EXPERTS,
};

static void read_config(ConfigReader *reader, Model *model) {
    llama_read_maths(reader, model);
    config_read_bias(reader, "attention_bias", PARTS_ATTENTION, model);
    if (key_flag(reader, "use_sliding_window", false))
        config_set_every_window(reader, config_read_window(reader, 4096), model);

    int experts = config_read_routing(reader, SCORE_SOFTMAX, model);
    int width = key_integer(reader, "moe_intermediate_size", KEY_REQUIRED, 1, MODEL_MAX_WIDTH);
    model->routing.normalized = key_flag(reader, "norm_topk_prob", false);
    bool dense[MODEL_MAX_LAYERS] = {0};
    config_read_dense_layers(reader, model, dense);
    for (int layer = 0; layer < model->layer_count; layer++) {
        if (dense[layer])
            continue;
        model_set_experts(model, layer, experts, width);
        model->layers[layer].mlp = 0;
    }
}

const Family FAMILY_QWEN3_MOE = {
    .model_type = "qwen3_moe",
    .names = &NAMES,
    .defaults = JSON_TEXT({"num_key_value_heads" : 4, "intermediate_size" : 6144, "num_experts_per_tok" : 8}),
    LLAMA_MATHS,
    .context = 32768,
    .read_config = read_config,
};
