/* DeepSeek V4: a residual of several streams, attention to a window and to pooled entries, and experts that
 * the first layers choose by the token's id. */
#include "model/families/deepseek.h"

#include <math.h>

/* The published names come first, and have no base. The last are those of transformers' modules, which its
 * adapters use. What it saves is a mixture of the two, and has a few names of its own. */
static const TensorNames NAMES = {
    .base = "model.",
    .layers = "layers.",
    .parts =
        {
            [PART_EMBEDDING] = "embed embed_tokens",
            [PART_FINAL_NORM] = "norm",
            [PART_HEAD] = "head lm_head",
            [PART_FINAL_STREAMS] = "hc_head_fn hc_head.hc_fn",
            [PART_FINAL_STREAM_BIASES] = "hc_head_base hc_head.hc_base",
            [PART_FINAL_STREAM_SCALE] = "hc_head_scale hc_head.hc_scale",

            [PART_ATTENTION_NORM] = "attn_norm input_layernorm",
            [PART_MLP_NORM] = "ffn_norm post_attention_layernorm",
            [PART_MIXER_STREAMS] = "hc_attn_fn attn_hc.fn",
            [PART_MIXER_STREAM_BIASES] = "hc_attn_base attn_hc.base",
            [PART_MIXER_STREAM_SCALES] = "hc_attn_scale attn_hc.scale",
            [PART_MLP_STREAMS] = "hc_ffn_fn ffn_hc.fn",
            [PART_MLP_STREAM_BIASES] = "hc_ffn_base ffn_hc.base",
            [PART_MLP_STREAM_SCALES] = "hc_ffn_scale ffn_hc.scale",

            [PART_QUERY_DOWN] = "attn.wq_a self_attn.q_a_proj",
            [PART_QUERY_DOWN_NORM] = "attn.q_norm self_attn.q_a_norm",
            [PART_QUERY_UP] = "attn.wq_b self_attn.q_b_proj",
            [PART_LATENT_DOWN] = "attn.wkv self_attn.kv_proj",
            [PART_LATENT_NORM] = "attn.kv_norm attn.norm self_attn.kv_norm",
            [PART_VALUE_UP] = "attn.wo_a self_attn.o_a_proj",
            [PART_LATENT_OUTPUT] = "attn.wo_b self_attn.o_b_proj",
            [PART_LATENT_SINKS] = "attn.attn_sink self_attn.sinks",

            [PART_POOLED_VALUE] = "attn.compressor.wkv self_attn.compressor.kv_proj",
            [PART_POOLED_GATE] = "attn.compressor.wgate self_attn.compressor.gate_proj",
            [PART_POOLED_POSITIONS] = "attn.compressor.ape self_attn.compressor.position_bias",
            [PART_POOLED_NORM] = "attn.compressor.norm self_attn.compressor.kv_norm",

            [PART_INDEX_QUERY] = "attn.indexer.wq_b self_attn.compressor.indexer.q_b_proj",
            [PART_INDEX_KEY] = "attn.indexer.compressor.wkv self_attn.compressor.indexer.kv_proj",
            [PART_INDEX_GATE] = "attn.indexer.compressor.wgate self_attn.compressor.indexer.gate_proj",
            [PART_INDEX_WEIGHTS] =
                "attn.indexer.weights_proj self_attn.compressor.indexer.scorer.weights_proj",
            [PART_INDEX_POSITIONS] = "attn.indexer.compressor.ape self_attn.compressor.indexer.position_bias",
            [PART_INDEX_NORM] = "attn.indexer.compressor.norm self_attn.compressor.indexer.kv_norm",

            [PART_GATE] = "ffn.shared_experts.w1 mlp.shared_experts.gate_proj",
            [PART_UP] = "ffn.shared_experts.w3 mlp.shared_experts.up_proj",
            [PART_DOWN] = "ffn.shared_experts.w2 mlp.shared_experts.down_proj",
            [PART_ROUTER] = "ffn.gate mlp.gate",
            [PART_ROUTER_CORRECTION] = "ffn.gate.bias mlp.gate.e_score_correction_bias",
            [PART_ROUTER_TABLE] = "ffn.gate.tid2eid mlp.gate.tid2eid",
            [PART_EXPERT_GATE] = "ffn.experts.#.w1 mlp.experts.#.w1",
            [PART_EXPERT_UP] = "ffn.experts.#.w3 mlp.experts.#.w3",
            [PART_EXPERT_DOWN] = "ffn.experts.#.w2 mlp.experts.#.w2",
        },
    .stacked = STACKED_EXPERTS,
    .predicts_apart = true,
};

/* In the order of KIND_NAMES. */
typedef enum { KIND_WINDOW, KIND_INDEXED, KIND_POOLED } LayerKind;
#define KIND_NAMES "sliding_attention compressed_sparse_attention heavily_compressed_attention"

enum { INDEXED_GROUP = 4, POOLED_GROUP = 128 };
enum { WINDOW_ROPE, COMPRESSED_ROPE };

/* The published list goes on, for the prediction layers. */
static LayerKind read_kind(ConfigReader *reader, const Model *model, int layer) {
    if (key_find(reader, "layer_types"))
        return (LayerKind)config_layer_kind(reader, "layer_types", KIND_NAMES, model, layer);
    const json_t *ratios = key_find(reader, "compress_ratios");
    if (!ratios)
        return layer >= 2 && layer % 2 ? KIND_INDEXED : KIND_POOLED;
    const json_t *item = json_array_get(ratios, (size_t)layer);
    json_int_t ratio = json_is_integer(item) ? json_integer_value(item) : -1;
    if (ratio != 0 && ratio != INDEXED_GROUP && ratio != POOLED_GROUP)
        key_fail(reader, "\"compress_ratios\" must give each of the %d layers 0, %d or %d",
                 model->layer_count, INDEXED_GROUP, POOLED_GROUP);
    return ratio == 0 ? KIND_WINDOW : ratio == INDEXED_GROUP ? KIND_INDEXED : KIND_POOLED;
}

static int read_group(ConfigReader *reader, LayerKind kind) {
    if (kind == KIND_WINDOW)
        return 0;
    bool indexed = kind == KIND_INDEXED;
    ConfigReader rates = {key_find(reader, "compress_rates"), reader->err, reader->ok};
    if (rates.object && !json_is_object(rates.object))
        key_fail(&rates, "\"compress_rates\" must be an object");
    int usual = key_integer(&rates, indexed ? "compressed_sparse_attention" : "heavily_compressed_attention",
                            indexed ? INDEXED_GROUP : POOLED_GROUP, 1, MAX_GROUP_POSITIONS);
    reader->ok = rates.ok;
    return key_integer(reader, indexed ? "compress_rate_csa" : "compress_rate_hca", usual, 1,
                       MAX_GROUP_POSITIONS);
}

/* transformers saves an object for each RoPE. In a published config the scaling is only for the layers that
 * compress, and leaves their magnitude alone. */
static void read_ropes(ConfigReader *reader, int head_size, Model *model) {
    int channels = key_integer(reader, "qk_rope_head_dim", 0, 2, head_size);
    RopeSource window = rope_source(reader, channels ? (double)channels / head_size : 0.125, head_size);
    RopeSource compressed = window;
    compressed.theta = key_positive(reader, "compress_rope_theta", 160000, false);
    window.scaling = window.parameters = json_member(compressed.parameters, "main");
    compressed.parameters = json_member(compressed.parameters, "compress");
    if (!window.parameters != !compressed.parameters)
        key_fail(reader, "\"rope_parameters\" must have both \"main\" and \"compress\", or neither");
    if (compressed.parameters)
        compressed.scaling = compressed.parameters;

    Rope *ropes = model->ropes;
    rope_read(reader, &window, model, &ropes[WINDOW_ROPE]);
    rope_read(reader, &compressed, model, &ropes[COMPRESSED_ROPE]);
    if (!compressed.parameters && ropes[COMPRESSED_ROPE].scaling == ROPE_YARN &&
        !json_member(compressed.scaling, "attention_factor"))
        ropes[COMPRESSED_ROPE].magnitude = 1;
    for (int i = WINDOW_ROPE; i <= COMPRESSED_ROPE; i++) {
        ropes[i].pairing = ROTARY_ADJACENT;
        if (ropes[i].channels == 0)
            key_fail(reader, "\"partial_rotary_factor\" must leave some channels that rotate");
    }
    if (reader->ok)
        rope_set_contexts(model);
}

static void read_attention(ConfigReader *reader, Model *model) {
    Layer usual = model->layers[0];
    if (usual.kv_heads != 1)
        key_fail(reader, "\"num_key_value_heads\" must be 1 for deepseek_v4");
    int bundles = key_integer(reader, "o_groups", 8, 1, usual.heads);
    if (usual.heads % bundles)
        key_fail(reader, "the %d heads are not a multiple of the %d in \"o_groups\"", usual.heads, bundles);
    usual.mixer = BLOCK_COMPRESSED;
    usual.latent = key_integer(reader, "head_dim", usual.head_size, 1, MAX_ENTRY_SIZE);
    usual.query_rank = key_integer(reader, "q_lora_rank", 1024, 1, MODEL_MAX_WIDTH);
    usual.bundle = MAX(usual.heads / bundles, 1);
    usual.value_size = key_integer(reader, "o_lora_rank", 1024, 1, MODEL_MAX_WIDTH / bundles);
    usual.window = key_integer(reader, "sliding_window", KEY_REQUIRED, 1, MODEL_MAX_CONTEXT);
    model_set_layers(model, model->layer_count, usual);
    model->latent_epsilon = model->norm_epsilon;
    read_ropes(reader, usual.head_size, model);

    bool any_indexed = false;
    for (int number = 0; number < model->layer_count; number++) {
        Layer *layer = &model->layers[number];
        LayerKind kind = read_kind(reader, model, number);
        layer->group = read_group(reader, kind);
        layer->overlaps = kind == KIND_INDEXED;
        layer->choice = kind == KIND_INDEXED ? CHOICE_OWN : CHOICE_ALL;
        layer->rope = kind == KIND_WINDOW ? WINDOW_ROPE : COMPRESSED_ROPE;
        any_indexed |= kind == KIND_INDEXED;
    }
    if (any_indexed)
        deepseek_read_indexer(reader, model->ropes[COMPRESSED_ROPE].channels, model);
    model->indexer.pairing = ROTARY_ADJACENT;
}

static void read_experts(ConfigReader *reader, Model *model) {
    int experts = config_read_routing(reader, SCORE_ROOT_SOFTPLUS, model);
    model->routing.weight_scale = config_read_multiplier(reader, "routed_scaling_factor", 1.5);
    if (!key_flag(reader, "norm_topk_prob", true))
        key_fail(reader, "\"norm_topk_prob\": false is not supported for deepseek_v4");
    model->activation_limit = config_read_multiplier(reader, "swiglu_limit", 10);
    int width =
        key_integer(reader, "moe_intermediate_size intermediate_size", KEY_REQUIRED, 1, MODEL_MAX_WIDTH);
    int shared = key_integer(reader, "n_shared_experts", 1, 1, 1);
    int hashed = key_integer(reader, "num_hash_layers", 3, 0, INT32_MAX);
    for (int layer = 0; layer < model->layer_count; layer++) {
        bool by_token = key_find(reader, "mlp_layer_types")
                            ? config_layer_kind(reader, "mlp_layer_types", "moe hash_moe", model, layer) == 1
                            : layer < hashed;
        model_set_experts(model, layer, experts, width);
        model->layers[layer].mlp = shared * width;
        model->layers[layer].absent = PART_BIT(by_token ? PART_ROUTER_CORRECTION : PART_ROUTER_TABLE);
    }
}

static void read_config(ConfigReader *reader, Model *model) {
    deepseek_refuse_options(reader);
    config_read_activation(reader, "hidden_act", model);
    read_attention(reader, model);
    read_experts(reader, model);
    model->streams.count = key_integer(reader, "hc_mult", 4, 1, MAX_STREAMS);
    model->streams.iterations = key_integer(reader, "hc_sinkhorn_iters", 20, 1, MAX_STREAM_ITERATIONS);
    model->streams.epsilon = config_read_multiplier(reader, "hc_eps", 1e-6);
    if (model->streams.count * model->hidden > MODEL_MAX_WIDTH)
        key_fail(reader, "\"hc_mult\" streams of the hidden size have more than %d channels",
                 MODEL_MAX_WIDTH);
}

const Family FAMILY_DEEPSEEK_V4 = {
    .model_type = "deepseek_v4",
    .names = &NAMES,
    .defaults = JSON_TEXT({
        "num_key_value_heads" : 1,
        "intermediate_size" : 2048,
        "num_experts_per_tok" : 6,
        "sliding_window" : 128,
        "index_topk" : 512
    }),
    LLAMA_MATHS,
    .head_size = 512,
    .context = 1048576,
    .read_config = read_config,
};
