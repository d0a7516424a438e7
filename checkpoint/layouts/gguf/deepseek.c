#include "checkpoint/layouts/gguf/deepseek.h"

#include "checkpoint/layouts/gguf/rope.h"
#include "checkpoint/layouts/gguf/sizes.h"
#include "model/model.h"

/* Files that are older than some keys can be told only by these. */
enum { EXPERTS_OF_DEEPSEEK_V3 = 256, EXPERTS_OF_KIMI_K2 = 384, CONTEXT_OF_GLM_5_2 = 1 << 20 };

/* Gives the RoPE, which the config owns. */
static json_t *add_rope(Translation *t) {
    NEED("rope.dimension_count", "qk_rope_head_dim");
    SET("rope_parameters", gguf_rope_parameters(t, translation_number(t, "rope.dimension_count", 1)));
    return json_member(t->config, "rope_parameters");
}

/* The key is a tenth of "mscale_all_dim". It is not written for "mscale", which published models set alike.
 */
static void add_yarn(Translation *t, json_t *rope) {
    double weight = 10 * translation_number(t, "rope.scaling.yarn_log_multiplier", 0);
    translation_set(t, rope, "mscale", translation_json(weight));
    translation_set(t, rope, "mscale_all_dim", translation_json(weight));
    if (!json_member(rope, "beta_fast") && translation_number(t, "expert_count", 0) == EXPERTS_OF_KIMI_K2)
        translation_set(t, rope, "beta_fast", json_integer(1));
}

/* Newer files give the size of a cached entry as key_length, and that of a head in a key of its own. */
static void add_latent_attention(Translation *t) {
    add_yarn(t, add_rope(t));
    NEED("attention.kv_lora_rank", "kv_lora_rank");
    double query_rank = translation_number(t, "attention.q_lora_rank", 0);
    SET("q_lora_rank", query_rank != 0 ? translation_json(query_rank) : json_null());

    translation_need(t, "attention.key_length");
    translation_need(t, "attention.value_length");
    double keys = translation_number(t, "attention.key_length", 0),
           values = translation_number(t, "attention.value_length", 0),
           rotary = translation_number(t, "rope.dimension_count", 0),
           latent = translation_number(t, "attention.kv_lora_rank", 0);
    if (translation_key(t, "attention.key_length_mla") && (keys != latent + rotary || values != latent))
        translation_fail(t, "the keys %s.attention.key_length and value_length do not fit kv_lora_rank",
                         t->architecture);
    SET("qk_nope_head_dim",
        translation_json(translation_number(t, "attention.key_length_mla", keys) - rotary));
    SET("v_head_dim", translation_json(translation_number(t, "attention.value_length_mla", values)));
    if (translation_number(t, "attention.head_count_kv", 1) != 1)
        COPY("attention.head_count_kv", "num_key_value_heads");
}

/* A config may not name its scoring, and then only V3's has a correction. */
static void refuse_v2_routing(Translation *t) {
    enum { SOFTMAX = 1 };
    double scoring = translation_number(t, "expert_gating_func", 0);
    if (scoring == SOFTMAX || (scoring == 0 && !translation_any_layer_has(t, "exp_probs_b.bias")))
        translation_fail(
            t,
            "the key %s.expert_gating_func is absent or 1 (softmax). That is DeepSeek V2's routing, "
            "which is not supported; V3's is",
            t->architecture);
}

/* The converter leaves out a flag that is false, so the family's defaults must not stand in. */
static void add_experts(Translation *t) {
    bool like_v3 = translation_number(t, "expert_count", 0) == EXPERTS_OF_DEEPSEEK_V3 &&
                   !translation_key(t, "expert_group_count") &&
                   !translation_any_layer_has(t, "indexer.proj.weight");
    SET("n_group", json_integer(like_v3 ? 8 : 1));
    SET("topk_group", json_integer(like_v3 ? 4 : 1));
    SET("routed_scaling_factor", json_integer(1));
    SET("norm_topk_prob", json_false());
    SET("first_k_dense_replace", translation_json(translation_number(t, "leading_dense_block_count", 0)));
    gguf_add_experts(t, "moe_intermediate_size");
    gguf_add_routing(t);
    refuse_v2_routing(t);
}

void gguf_translate_deepseek_v3(Translation *t) {
    add_latent_attention(t);
    add_experts(t);
}

static void add_indexer(Translation *t) {
    NEED("attention.indexer.head_count", "index_n_heads");
    NEED("attention.indexer.key_length", "index_head_dim");
    NEED("attention.indexer.top_k", "index_topk");
}

void gguf_translate_deepseek_v32(Translation *t) {
    gguf_translate_deepseek_v3(t);
    add_indexer(t);
}

/* Without the key, a layer shares an indexer where it has none. That fails for a GLM-5.2 whose shared
 * indexers were copied to every layer, so it is refused. */
void gguf_translate_glm_dsa(Translation *t) {
    static const char KEY[] = "attention.indexer.types";
    gguf_translate_deepseek_v32(t);
    bool is_listed = translation_key(t, KEY), any_shares = false;
    double listed[MODEL_MAX_LAYERS];
    translation_by_layer(t, KEY, 0, listed);
    json_t *types = json_array();
    for (int layer = 0; layer < t->layers; layer++) {
        bool has_own =
            is_listed ? listed[layer] != 0 : translation_has_tensor(t, layer, "indexer.proj.weight");
        json_array_append_new(types, json_string(has_own ? "full" : "shared"));
        any_shares |= !has_own;
    }
    SET("indexer_types", types);
    if (!any_shares && translation_number(t, "context_length", 0) >= CONTEXT_OF_GLM_5_2)
        translation_need(t, KEY);
}

static void add_compressed_attention(Translation *t) {
    SET("head_dim", translation_json(gguf_head_size(t)));
    COPY("attention.head_count_kv", "num_key_value_heads");
    NEED("attention.q_lora_rank", "q_lora_rank");
    NEED("attention.sliding_window", "sliding_window");
    NEED("attention.output_group_count", "o_groups");
    NEED("attention.output_lora_rank", "o_lora_rank");

    /* As in a published config, the scaling is for the layers that compress, and the two bases lie outside
     * it. */
    json_t *scaling = add_rope(t);
    json_object_del(scaling, "rope_theta");
    json_object_del(scaling, "partial_rotary_factor");
    COPY("rope.freq_base", "rope_theta");
    NEED("attention.compress_rope_freq_base", "compress_rope_theta");

    double ratios[MODEL_MAX_LAYERS];
    translation_need(t, "attention.compress_ratios");
    translation_by_layer(t, "attention.compress_ratios", 0, ratios);
    json_t *list = json_array();
    for (int layer = 0; layer < t->layers; layer++)
        json_array_append_new(list, translation_json(ratios[layer]));
    SET("compress_ratios", list);
}

void gguf_translate_deepseek_v4(Translation *t) {
    add_compressed_attention(t);
    add_indexer(t);

    translation_key(t, "feed_forward_length"); /* no layer is dense */
    gguf_add_experts(t, "moe_intermediate_size");
    COPY("expert_shared_count", "n_shared_experts");
    NEED("expert_weights_scale", "routed_scaling_factor");
    COPY_FLAG("expert_weights_norm", "norm_topk_prob");
    NEED("hash_layer_count", "num_hash_layers");
    NEED("swiglu_clamp_exp", "swiglu_limit");
    double limit = translation_number(t, "swiglu_clamp_exp", 0);
    if (translation_number(t, "swiglu_clamp_shexp", limit) != limit)
        translation_fail(
            t, "the key %s.swiglu_clamp_shexp differs from swiglu_clamp_exp, which is not supported",
            t->architecture);

    NEED("hyper_connection.count", "hc_mult");
    NEED("hyper_connection.sinkhorn_iterations", "hc_sinkhorn_iters");
    NEED("hyper_connection.epsilon", "hc_eps");
    translation_key(t, "embedding_length_out"); /* the width of all streams, for the prediction layers */
}
