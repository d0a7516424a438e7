/* GLM-4.5 to 4.7: dense layers first, and then experts with a sigmoid router and a shared expert. */
#include "model/families/llama.h"

static const TensorNames NAMES = {
    .base = "model.",
    .layers = "layers.",
    .parts = {LLAMA_ENDS, LLAMA_NORMS, LLAMA_ATTENTION, HEAD_NORMS,
              MLP_EXPERTS, [PART_GATE] = "mlp.gate_proj mlp.shared_experts.gate_proj",
              [PART_UP] = "mlp.up_proj mlp.shared_experts.up_proj",
              [PART_DOWN] = "mlp.down_proj mlp.shared_experts.down_proj",
              [PART_ROUTER_CORRECTION] = "mlp.gate.e_score_correction_bias"},
    .stacked = STACKED_EXPERTS,
};

static void read_experts(ConfigReader *reader, Model *model) {
    int experts = config_read_routing(reader, SCORE_SIGMOID, model);
    config_read_groups(reader, experts, &model->routing);
    model->routing.normalized = key_flag(reader, "norm_topk_prob", true);
    model->routing.weight_scale = config_read_multiplier(reader, "routed_scaling_factor", 1);
    int width = key_integer(reader, "moe_intermediate_size", KEY_REQUIRED, 1, MODEL_MAX_WIDTH);
    int shared = key_integer(reader, "n_shared_experts", 1, 0, MODEL_MAX_WIDTH / width);
    int first = key_integer(reader, "first_k_dense_replace", 1, 0, INT32_MAX);
    for (int layer = first; layer < model->layer_count; layer++) {
        model_set_experts(model, layer, experts, width);
        model->layers[layer].mlp = shared * width;
    }
}

static void read_config(ConfigReader *reader, Model *model) {
    config_read_activation(reader, "hidden_act", model);
    config_read_rope(reader, 0.5, model);
    config_read_bias(reader, "attention_bias", PARTS_QKV, model);
    if (!key_flag(reader, "use_qk_norm", false))
        model->parts &= ~(PART_BIT(PART_QUERY_NORM) | PART_BIT(PART_KEY_NORM));
    model->prediction_layers =
        key_integer(reader, "num_nextn_predict_layers num_mtp_layers", 1, 0, MODEL_MAX_LAYERS);
    read_experts(reader, model);
}

const Family FAMILY_GLM4_MOE = {
    .model_type = "glm4_moe",
    .names = &NAMES,
    .defaults = JSON_TEXT({"num_key_value_heads" : 8, "num_experts_per_tok" : 8, "rms_norm_eps" : 1e-5}),
    LLAMA_MATHS,
    .context = 131072,
    .read_config = read_config,
};
