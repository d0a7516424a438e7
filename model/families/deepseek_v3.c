/* DeepSeek V3 and R1, and Kimi K2: latent attention, dense layers first, and then experts with a sigmoid
 * router and a shared expert. */
#include "model/families/deepseek.h"

#include <math.h>
#include <strings.h>

static const TensorNames NAMES = {DEEPSEEK_LAYOUT, .parts = {DEEPSEEK_PARTS}};

void deepseek_refuse_options(ConfigReader *reader) {
    config_refuse_flag(reader, "attention_bias");
    config_refuse_flag(reader, "mlp_bias");
    const char *method = key_text(reader, "topk_method", "noaux_tc");
    if (strcasecmp(method, "noaux_tc") != 0)
        key_fail(reader, "\"topk_method\": \"%s\" is not supported; noaux_tc is", method);
    const json_t *period = key_find(reader, "moe_layer_freq");
    if (period && json_number_value(period) != 1)
        key_fail(reader, "\"moe_layer_freq\" is not supported, unless it is 1");
}

void deepseek_read_indexer(ConfigReader *reader, int rotated, Model *model) {
    IndexerShape *indexer = &model->indexer;
    indexer->heads = key_integer(reader, "index_n_heads", 64, 1, MAX_INDEX_HEADS);
    indexer->head_size = key_integer(reader, "index_head_dim", 128, 1, MAX_INDEX_SIZE);
    indexer->chosen = key_integer(reader, "index_topk", KEY_REQUIRED, 1, MAX_INDEX_CHOSEN);
    if (indexer->head_size < rotated)
        key_fail(reader, "\"index_head_dim\" is %d, which is less than the %d channels that rotate",
                 indexer->head_size, rotated);
}

/* Gives the factor by which a scaled RoPE sharpens the attention, in all of a head's channels. */
static double read_rope(ConfigReader *reader, int channels, Model *model) {
    RopeSource source = rope_source(reader, 1, channels);
    Rope *rope = &model->ropes[0];
    if (rope_read(reader, &source, model, rope) != 1 || rope->scaling == ROPE_PROPORTIONAL)
        key_fail(reader, "\"partial_rotary_factor\" and proportional RoPE are not supported for %s",
                 model->family->model_type);
    rope->pairing = key_flag(reader, "rope_interleave", true) ? ROTARY_ADJACENT : ROTARY_HALVES;
    if (!reader->ok)
        return 1;
    rope_set_contexts(model);

    ConfigReader scaling = {source.scaling, reader->err, true};
    double magnitude = rope_yarn_magnitude(rope, key_positive(&scaling, "mscale_all_dim", 0, true));
    if (magnitude > 1e10)
        key_fail(&scaling, "\"mscale_all_dim\" is too large");
    reader->ok = scaling.ok;
    return reader->ok ? magnitude * magnitude : 1;
}

static void read_attention(ConfigReader *reader, Model *model) {
    Layer layer = model->layers[0];
    if (layer.kv_heads != layer.heads)
        key_fail(reader, "\"num_key_value_heads\" must be the %d of \"num_attention_heads\" for %s",
                 layer.heads, model->family->model_type);
    layer.mixer = BLOCK_LATENT;
    layer.kv_heads = layer.bundle = 1;
    layer.query_rank = key_integer(reader, "q_lora_rank", 0, 1, MODEL_MAX_WIDTH);
    layer.rotary_key = key_integer(reader, "qk_rope_head_dim", 64, 2, MAX_ENTRY_SIZE / 2);
    layer.latent = key_integer(reader, "kv_lora_rank", 512, 1, MAX_ENTRY_SIZE - layer.rotary_key);
    int still = key_integer(reader, "qk_nope_head_dim", 128, 1, MODEL_MAX_HEAD_SIZE - layer.rotary_key);
    layer.head_size = still + layer.rotary_key;
    layer.value_size = key_integer(reader, "v_head_dim", 128, 1, MODEL_MAX_HEAD_SIZE);
    layer.attention_scale = (float)(read_rope(reader, layer.rotary_key, model) / sqrt(layer.head_size));
    model_set_layers(model, model->layer_count, layer);

    if (layer.query_rank == 0)
        model->parts &= ~(PART_BIT(PART_QUERY_DOWN) | PART_BIT(PART_QUERY_DOWN_NORM));
    /* transformers has this whatever the config says. vLLM and SGLang take "rms_norm_eps". */
    model->latent_epsilon = 1e-6f;
}

void deepseek_read_experts(ConfigReader *reader, Model *model) {
    int experts = config_read_grouped_routing(reader, model);
    int width = key_integer(reader, "moe_intermediate_size", KEY_REQUIRED, 1, MODEL_MAX_WIDTH);
    int shared = key_integer(reader, "n_shared_experts", 1, 0, MODEL_MAX_WIDTH / width);
    int first = key_integer(reader, "first_k_dense_replace", 1, 0, INT32_MAX);
    for (int layer = 0; layer < model->layer_count; layer++) {
        int listed = config_layer_kind(reader, "mlp_layer_types", "dense sparse", model, layer);
        if (listed < 0 ? layer < first : listed == 0)
            continue;
        model_set_experts(model, layer, experts, width);
        model->layers[layer].mlp = shared * width;
    }
}

/* A null usually counts as absent, but transformers takes a null flag for false, whatever its default. */
static void refuse_nulls(ConfigReader *reader) {
    static const char *const KEYS[] = {"norm_topk_prob", "rope_interleave", "indexer_rope_interleave",
                                       "routed_scaling_factor"};
    for (size_t i = 0; i < COUNT_OF(KEYS); i++)
        if (json_is_null(json_object_get(reader->object, KEYS[i])))
            key_fail(reader, "\"%s\" must not be null. Give it a value, or leave it out", KEYS[i]);
}

void deepseek_read_config(ConfigReader *reader, Model *model) {
    deepseek_refuse_options(reader);
    refuse_nulls(reader);
    config_read_activation(reader, "hidden_act", model);
    read_attention(reader, model);
    deepseek_read_experts(reader, model);
}

#define V3_DEFAULTS                    \
    JSON_TEXT({                        \
        "q_lora_rank" : 1536,          \
        "num_experts_per_tok" : 8,     \
        "n_group" : 8,                 \
        "topk_group" : 4,              \
        "routed_scaling_factor" : 2.5, \
        "first_k_dense_replace" : 3    \
    })

const Family FAMILY_DEEPSEEK_V3 = {
    .model_type = "deepseek_v3",
    .names = &NAMES,
    .defaults = V3_DEFAULTS,
    DEEPSEEK_MATHS,
    .context = 4096,
    .read_config = deepseek_read_config,
};

const Family FAMILY_KIMI_K2 = {
    .model_type = "kimi_k2",
    .names = &NAMES,
    .defaults = V3_DEFAULTS,
    DEEPSEEK_MATHS,
    .context = 4096,
    .read_config = deepseek_read_config,
};
