/* OpenAI's gpt-oss: attention with sinks and alternating windows, and experts with biases and clamps. */
#include "model/families/llama.h"

static const TensorNames NAMES = {
    .base = "model.",
    .layers = "layers.",
    .parts = {LLAMA_ENDS, LLAMA_NORMS,
              LLAMA_ATTENTION, [PART_SINKS] = "self_attn.sinks", [PART_ROUTER] = "mlp.router"},
    .stacked = {"mlp.experts.gate_up_proj", "mlp.experts.down_proj", GATE_UP_INTERLEAVED, .transposed = true},
};

/* "hidden_act" says silu in the published configs, and nothing reads it. */
static void read_config(ConfigReader *reader, Model *model) {
    model->activation = ACTIVATION_OSS;
    model->activation_limit = config_read_multiplier(reader, "swiglu_limit", 7);
    if (config_read_multiplier(reader, "swiglu_alpha", OSS_SLOPE) != OSS_SLOPE)
        key_fail(reader, "a \"swiglu_alpha\" other than %g is not supported", OSS_SLOPE);
    if (config_read_rope(reader, 1, model) != 1)
        key_fail(reader, "\"partial_rotary_factor\" is not supported for gpt_oss");
    config_read_bias(reader, "attention_bias", PARTS_ATTENTION, model);
    int window = config_read_window(reader, 128);
    for (int layer = 0; layer < model->layer_count; layer++)
        model->layers[layer].window = config_layer_slides(reader, model, layer, layer % 2 == 0) ? window : 0;
    config_replace_mlps(config_read_routing(reader, SCORE_SOFTMAX, model), model);
}

const Family FAMILY_GPT_OSS = {
    .model_type = "gpt_oss",
    .names = &NAMES,
    .defaults = JSON_TEXT({
        "num_key_value_heads" : 8,
        "num_experts_per_tok" : 4,
        "rms_norm_eps" : 1e-5,
        "rope_theta" : 150000,
        "rope_parameters" : {
            "rope_type" : "yarn",
            "factor" : 32,
            "truncate" : false,
            "original_max_position_embeddings" : 4096
        }
    }),
    LLAMA_MATHS,
    .biases = PARTS_ATTENTION | PART_BIT(PART_ROUTER) | PARTS_EXPERT,
    .context = 131072,
    .head_size = 64,
    .read_config = read_config,
};
