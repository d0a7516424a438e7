/* Qwen3-Next, and Qwen3.5 with its successors: three layers of the gated delta rule to each of gated
 * attention. They differ in how the delta rule's matrices are fused, and in which layers have experts. */
#include "model/families/llama.h"

#define GATED_ATTENTION LLAMA_ATTENTION, HEAD_NORMS, [PART_ATTENTION_GATE] = "self_attn.q_proj"
#define DELTA_RULE                                                                            \
    FUSED_TAPS("linear_attn.conv1d"), [PART_LOG_RATES] = "linear_attn.A_log",                 \
                                      [PART_STEP_BIASES] = "linear_attn.dt_bias",             \
                                      [PART_RECURRENT_HEAD_NORM] = "linear_attn.norm.weight", \
                                      [PART_RECURRENT_OUTPUT] = "linear_attn.out_proj"
#define QWEN3_5_PROJECTIONS                                                                              \
    FUSED_RECURRENT_QKV("linear_attn.in_proj_qkv"), [PART_RECURRENT_GATE] = "linear_attn.in_proj_z",     \
                                                    [PART_RECURRENT_STRENGTH] = "linear_attn.in_proj_b", \
                                                    [PART_RECURRENT_STEP] = "linear_attn.in_proj_a"
#define EXPERTS_AND_SHARED                                                  \
    MLP_EXPERTS, [PART_GATE] = "mlp.shared_expert.gate_proj mlp.gate_proj", \
                 [PART_UP] = "mlp.shared_expert.up_proj mlp.up_proj",       \
                 [PART_DOWN] = "mlp.shared_expert.down_proj mlp.down_proj", \
                 [PART_MLP_WEIGHT] = "mlp.shared_expert_gate"

// clang-format off
#define COMMON_FUSIONS                                                  \
    {FUSED_BY_HEAD, 2, {PART_QUERY, PART_ATTENTION_GATE}},              \
    {FUSED_WHOLE, 3, {PART_QUERY_TAPS, PART_KEY_TAPS, PART_VALUE_TAPS}}
#define QWEN3_5_FUSIONS \
    COMMON_FUSIONS, {FUSED_WHOLE, 3, {PART_RECURRENT_QUERY, PART_RECURRENT_KEY, PART_RECURRENT_VALUE}}
// clang-format on

static const TensorNames NEXT_NAMES = {
    .base = "model.",
    .layers = "layers.",
    .parts =
        {LLAMA_ENDS, LLAMA_NORMS, GATED_ATTENTION, DELTA_RULE, EXPERTS_AND_SHARED,
         FUSED_RECURRENT_QKV("linear_attn.in_proj_qkvz"), [PART_RECURRENT_GATE] = "linear_attn.in_proj_qkvz",
         [PART_RECURRENT_STRENGTH] = "linear_attn.in_proj_ba",
         [PART_RECURRENT_STEP] = "linear_attn.in_proj_ba"},
    .stacked = STACKED_EXPERTS,
    .fusions = {COMMON_FUSIONS,
                {FUSED_BY_KV_HEAD,
                 4,
                 {PART_RECURRENT_QUERY, PART_RECURRENT_KEY, PART_RECURRENT_VALUE, PART_RECURRENT_GATE}},
                {FUSED_BY_KV_HEAD, 2, {PART_RECURRENT_STRENGTH, PART_RECURRENT_STEP}}},
};

/* A text model that was taken out of a multimodal one may be saved under the names that it had there. */
static const TensorNames DENSE_NAMES = {
    .base = "model.",
    .other_base = "model.language_model.",
    .layers = "layers.",
    .parts = {LLAMA_ENDS, LLAMA_NORMS, GATED_ATTENTION, DELTA_RULE, QWEN3_5_PROJECTIONS, LLAMA_MLP},
    .fusions = {QWEN3_5_FUSIONS},
};

static const TensorNames MOE_NAMES = {
    .base = "model.",
    .other_base = "model.language_model.",
    .layers = "layers.",
    .parts = {LLAMA_ENDS, LLAMA_NORMS, GATED_ATTENTION, DELTA_RULE, QWEN3_5_PROJECTIONS, EXPERTS_AND_SHARED},
    .stacked = STACKED_EXPERTS,
    .fusions = {QWEN3_5_FUSIONS},
};

static Layer read_delta_layer(ConfigReader *reader, int mlp) {
    Layer layer = {.mixer = BLOCK_RECURRENT, .rule = RULE_DELTA, .mlp = mlp};
    layer.heads = key_integer(reader, "linear_num_value_heads", 32, 1, MODEL_MAX_HEADS);
    layer.kv_heads = key_integer(reader, "linear_num_key_heads", 16, 1, MODEL_MAX_HEADS);
    layer.head_size = key_integer(reader, "linear_value_head_dim", 128, 1, MAX_RECURRENT_SIZE);
    layer.key_size = key_integer(reader, "linear_key_head_dim", 128, 1, MAX_RECURRENT_SIZE);
    layer.taps = key_integer(reader, "linear_conv_kernel_dim", 4, 2, MAX_TAPS);
    if (layer.heads % layer.kv_heads)
        key_fail(reader, "the %d value heads are not a multiple of the %d in \"linear_num_key_heads\"",
                 layer.heads, layer.kv_heads);
    return layer;
}

static bool is_delta_layer(ConfigReader *reader, const Model *model, int layer) {
    if (key_find(reader, "layer_types"))
        return config_layer_kind(reader, "layer_types", "full_attention linear_attention", model, layer) == 1;
    return (layer + 1) % key_integer(reader, "full_attention_interval", 4, 1, INT32_MAX) != 0;
}

static void read_mixers(ConfigReader *reader, Model *model) {
    /* The convolution takes the MLP's activation. */
    config_require_silu(reader, "hidden_act");
    config_require_silu(reader, "output_gate_type");
    config_refuse_flag(reader, "use_sliding_window");
    if (!key_flag(reader, "attn_output_gate", true))
        key_fail(reader, "\"attn_output_gate\": false is not supported");
    config_read_bias(reader, "attention_bias", PARTS_ATTENTION | PART_BIT(PART_ATTENTION_GATE), model);
    model->norms_add_one = true;
    /* A text's three kinds of position are all alike, so "mrope_section" changes nothing. */
    config_read_rope(reader, 0.25, model);

    Layer delta = read_delta_layer(reader, model->layers[0].mlp);
    for (int layer = 0; layer < model->layer_count; layer++)
        if (is_delta_layer(reader, model, layer))
            model->layers[layer] = delta;
}

static void read_experts(ConfigReader *reader, const bool dense[MODEL_MAX_LAYERS], Model *model) {
    int experts = config_read_routing(reader, SCORE_SOFTMAX, model);
    int width = key_integer(reader, "moe_intermediate_size", 512, 1, MODEL_MAX_WIDTH);
    int shared = key_integer(reader, "shared_expert_intermediate_size", 512, 1, MODEL_MAX_WIDTH);
    for (int layer = 0; layer < model->layer_count; layer++) {
        if (dense[layer]) {
            model->layers[layer].absent = PART_BIT(PART_MLP_WEIGHT);
        } else {
            model_set_experts(model, layer, experts, width);
            model->layers[layer].mlp = shared;
        }
    }
}

static void read_next(ConfigReader *reader, Model *model) {
    bool dense[MODEL_MAX_LAYERS] = {0};
    read_mixers(reader, model);
    config_read_dense_layers(reader, model, dense);
    read_experts(reader, dense, model);
    model->routing.normalized = key_flag(reader, "norm_topk_prob", true);
}

static void read_moe(ConfigReader *reader, Model *model) {
    static const bool NONE_DENSE[MODEL_MAX_LAYERS];
    read_mixers(reader, model);
    read_experts(reader, NONE_DENSE, model);
    if (!key_flag(reader, "norm_topk_prob", true))
        key_fail(reader, "\"norm_topk_prob\": false is not supported for %s", model->family->model_type);
}

#define QWEN_MATHS LLAMA_MATHS, .context = 32768, .head_size = 256

const Family FAMILY_QWEN3_NEXT = {
    .model_type = "qwen3_next",
    .names = &NEXT_NAMES,
    .defaults =
        JSON_TEXT({"num_key_value_heads" : 2, "intermediate_size" : 5632, "num_experts_per_tok" : 10}),
    QWEN_MATHS,
    .read_config = read_next,
};

const Family FAMILY_QWEN3_5 = {
    .model_type = "qwen3_5_text",
    .names = &DENSE_NAMES,
    .defaults = JSON_TEXT({"num_key_value_heads" : 4}),
    QWEN_MATHS,
    .read_config = read_mixers,
};

/* Its configs have no "intermediate_size", since no layer is dense. */
const Family FAMILY_QWEN3_5_MOE = {
    .model_type = "qwen3_5_moe_text",
    .names = &MOE_NAMES,
    .defaults = JSON_TEXT({"num_key_value_heads" : 2, "intermediate_size" : 1, "num_experts_per_tok" : 8}),
    QWEN_MATHS,
    .read_config = read_moe,
};
