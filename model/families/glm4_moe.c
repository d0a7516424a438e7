/* GLM-4.5 to 4.7: dense layers first, and then experts with a sigmoid router and a shared expert. */
#include "model/families/deepseek.h"

static const TensorNames NAMES = {
    .base = "model.",
    .layers = "layers.",
    .parts = {LLAMA_ENDS, LLAMA_NORMS, LLAMA_ATTENTION, HEAD_NORMS, DEEPSEEK_MLPS},
    .stacked = STACKED_EXPERTS,
};

static void read_config(ConfigReader *reader, Model *model) {
    config_read_activation(reader, "hidden_act", model);
    config_read_rope(reader, 0.5, model);
    config_read_bias(reader, "attention_bias", PARTS_QKV, model);
    if (!key_flag(reader, "use_qk_norm", false))
        model->parts &= ~(PART_BIT(PART_QUERY_NORM) | PART_BIT(PART_KEY_NORM));
    model->prediction_layers =
        key_integer(reader, "num_nextn_predict_layers num_mtp_layers", 1, 0, MODEL_MAX_LAYERS);
    deepseek_read_experts(reader, model);
}

const Family FAMILY_GLM4_MOE = {
    .model_type = "glm4_moe",
    .names = &NAMES,
    .defaults = JSON_TEXT({"num_key_value_heads" : 8, "num_experts_per_tok" : 8, "rms_norm_eps" : 1e-5}),
    LLAMA_MATHS,
    .context = 131072,
    .read_config = read_config,
};
