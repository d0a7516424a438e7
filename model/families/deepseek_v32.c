/* DeepSeek V3.2 and GLM-5: DeepSeek V3, with an indexer that chooses the positions to attend to. */
#include "model/families/deepseek.h"

#include <string.h>

static const TensorNames NAMES = {
    DEEPSEEK_LAYOUT,
    .parts = {DEEPSEEK_PARTS, [PART_INDEX_QUERY] = "self_attn.indexer.wq_b",
              [PART_INDEX_KEY] = "self_attn.indexer.wk", [PART_INDEX_NORM] = "self_attn.indexer.k_norm",
              [PART_INDEX_WEIGHTS] = "self_attn.indexer.weights_proj"},
};

/* Without a list or a pattern, the first layers all choose, and then one in each period. */
static bool chooses_by_period(ConfigReader *reader, int layer) {
    int period = key_integer(reader, "index_topk_freq", 1, 0, MODEL_MAX_LAYERS);
    int offset = key_integer(reader, "index_skip_topk_offset", 2, 0, MODEL_MAX_LAYERS);
    return MAX(layer - offset + 1, 0) % MAX(period, 1) == 0;
}

static bool has_own_indexer(ConfigReader *reader, const Model *model, int layer) {
    const char *key = key_find(reader, "indexer_types") ? "indexer_types" : "index_topk_pattern";
    const json_t *given = key_find(reader, key);
    if (!given)
        return chooses_by_period(reader, layer);
    const char *letters = json_string_value(given);
    if (!letters)
        return config_layer_kind(reader, key, "shared full", model, layer) == 1;
    if (strlen(letters) == (size_t)model->layer_count && strspn(letters, "FS") == strlen(letters))
        return letters[layer] == 'F';
    key_fail(reader, "\"%s\" must have an F or an S for each of the %d layers", key, model->layer_count);
    return true;
}

static void read_with_indexer(ConfigReader *reader, Model *model) {
    deepseek_read_config(reader, model);
    if (model->layers[0].query_rank == 0)
        key_fail(reader, "\"q_lora_rank\" must not be null for %s", model->family->model_type);
    deepseek_read_indexer(reader, model->layers[0].rotary_key, model);
    model->indexer.norm = NORM_LAYER;
    model->indexer.pairing =
        key_flag(reader, "indexer_rope_interleave", false) ? ROTARY_ADJACENT : ROTARY_HALVES;
    model->biases |= PART_BIT(PART_INDEX_NORM);

    for (int layer = 0; layer < model->layer_count; layer++) {
        /* These are two names for the one kind. */
        config_layer_kind(reader, "layer_types", "indexed_attention deepseek_sparse_attention", model, layer);
        model->layers[layer].choice = has_own_indexer(reader, model, layer) ? CHOICE_OWN : CHOICE_SHARED;
    }
    if (model->layers[0].choice == CHOICE_SHARED)
        key_fail(reader, "the first layer is to share an indexer, but none comes before it. See "
                         "\"indexer_types\", \"index_topk_pattern\" or \"index_skip_topk_offset\"");
}

const Family FAMILY_DEEPSEEK_V32 = {
    .model_type = "deepseek_v32",
    .names = &NAMES,
    .defaults = JSON_TEXT({
        "q_lora_rank" : 1536,
        "num_experts_per_tok" : 8,
        "n_group" : 8,
        "topk_group" : 4,
        "routed_scaling_factor" : 2.5,
        "first_k_dense_replace" : 3,
        "index_topk" : 2048
    }),
    DEEPSEEK_MATHS,
    .context = 163840,
    .read_config = read_with_indexer,
};

const Family FAMILY_GLM_MOE_DSA = {
    .model_type = "glm_moe_dsa",
    .names = &NAMES,
    .defaults = JSON_TEXT({
        "q_lora_rank" : 2048,
        "qk_nope_head_dim" : 192,
        "v_head_dim" : 256,
        "num_experts_per_tok" : 8,
        "routed_scaling_factor" : 2.5,
        "first_k_dense_replace" : 3,
        "index_topk" : 2048,
        "index_n_heads" : 32,
        "indexer_rope_interleave" : true,
        "rms_norm_eps" : 1e-5
    }),
    DEEPSEEK_MATHS,
    .context = 202752,
    .read_config = read_with_indexer,
};
