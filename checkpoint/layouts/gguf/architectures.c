#include "checkpoint/layouts/gguf/architectures.h"

#include "checkpoint/layouts/gguf/deepseek.h"
#include "checkpoint/layouts/gguf/hybrids.h"
#include "checkpoint/layouts/gguf/rope.h"
#include "checkpoint/layouts/gguf/sizes.h"
#include "gguf/values.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- What several share ---- */

/* Gives whether there is one. */
static bool add_window(Translation *t) {
    double window = translation_number(t, "attention.sliding_window", 0);
    SET("sliding_window", window != 0 ? translation_json(window) : json_null());
    return window != 0;
}

/* The key is a flag for each layer, or else a period, whose last layer has no window. */
static void add_layer_types(Translation *t, int usual_period) {
    static const char KEY[] = "attention.sliding_window_pattern";
    const GgufKey *key = translation_key(t, KEY);
    bool has_window = add_window(t);
    double pattern[MODEL_MAX_LAYERS];
    translation_by_layer(t, KEY, usual_period, pattern);
    json_t *types = json_array();
    for (int layer = 0; layer < t->layers; layer++) {
        int period = (int)MIN(MAX(pattern[layer], 0), INT32_MAX);
        bool slides = key && key->is_array ? pattern[layer] != 0 : period == 0 || (layer + 1) % period != 0;
        json_array_append_new(types,
                              json_string(has_window && slides ? "sliding_attention" : "full_attention"));
    }
    SET("layer_types", types);
}

/* ---- Each architecture ---- */

/* Only the keys tell Llama, Mistral and Mixtral apart. */
static void translate_llama(Translation *t) {
    gguf_add_rotary_attention(t);
    translation_key(t, "rope.scaling.finetuned"); /* it says only how the model was trained */
    if (add_window(t))
        SET("model_type", json_string("mistral"));
    if (translation_number(t, "expert_count", 0) != 0) {
        SET("model_type", json_string("mixtral"));
        gguf_add_experts(t, "intermediate_size");
    }
}

static void translate_qwen3_moe(Translation *t) {
    gguf_add_rotary_attention(t);
    gguf_add_experts(t, "moe_intermediate_size");
    SET("norm_topk_prob", json_boolean(translation_number(t, "expert_weights_norm", 1) != 0));
}

static void add_granite(Translation *t) {
    gguf_add_rotary_attention(t);
    translation_need(t, "attention.scale");
    COPY("attention.scale", "attention_multiplier");
    COPY("embedding_scale", "embedding_multiplier");
    COPY("residual_scale", "residual_multiplier");
    COPY("logit_scale", "logits_scaling");
}

/* A Granite 4 that has neither Mamba layers nor experts still has their sizes. Their tensors are refused. */
static void translate_granite(Translation *t) {
    static const char *const UNUSED[] = {"ssm.conv_kernel",    "ssm.state_size",
                                         "ssm.group_count",    "ssm.inner_size",
                                         "ssm.time_step_rank", "expert_shared_feed_forward_length"};
    add_granite(t);
    for (size_t i = 0; i < COUNT_OF(UNUSED); i++)
        translation_key(t, UNUSED[i]);
}

static void translate_granite_moe(Translation *t) {
    add_granite(t);
    gguf_add_experts(t, "intermediate_size");
}

static void translate_glm4_moe(Translation *t) {
    gguf_add_rotary_attention(t);
    gguf_add_experts(t, "moe_intermediate_size");
    SET("use_qk_norm", json_boolean(translation_has_tensor(t, 0, "attn_q_norm.weight")));
    COPY("leading_dense_block_count", "first_k_dense_replace");
    gguf_add_routing(t);
}

static void translate_minimax_m2(Translation *t) {
    gguf_add_rotary_attention(t);
    gguf_add_experts(t, "intermediate_size");
}

/* Files from before the key yarn_truncate lack it, but no gpt-oss truncates. */
static void translate_gpt_oss(Translation *t) {
    gguf_add_rotary_attention(t);
    translation_set(t, json_member(t->config, "rope_parameters"), "truncate",
                    json_boolean(translation_number(t, "rope.scaling.yarn_truncate", 0) != 0));
    add_layer_types(t, 2);
    gguf_add_experts(t, "intermediate_size");
}

static void translate_phi3(Translation *t) {
    gguf_add_rotary_attention(t);
    add_window(t);
}

/* Takes `full`, the RoPE of the layers that have no window. */
static void add_gemma(Translation *t, json_t *full) {
    add_layer_types(t, 6);
    SET("rope_parameters",
        json_pack("{s:o, s:{s:s, s:f}}", "full_attention", full, "sliding_attention", "rope_type", "default",
                  "rope_theta", translation_number(t, "rope.freq_base_swa", 10000)));
    COPY("final_logit_softcapping", "final_logit_softcapping");
    if (translation_number(t, "final_logit_softcapping", 0) == 0)
        SET("final_logit_softcapping", json_null());
}

/* No key holds the scale of attention. Only the 27B model, which llama.cpp too knows by its layers, does not
 * take it from the size of a head. */
static void translate_gemma3(Translation *t) {
    enum { LAYERS_OF_27B = 62 };
    gguf_add_rotary_attention(t);
    add_gemma(t, json_incref(json_member(t->config, "rope_parameters")));
    double even_share =
        translation_number(t, "embedding_length", 0) / translation_number(t, "attention.head_count", 1);
    SET("query_pre_attn_scalar",
        translation_json(t->layers == LAYERS_OF_27B ? even_share : gguf_head_size(t)));
}

static bool layer_slides(const Translation *t, int layer) {
    const char *type =
        json_string_value(json_array_get(json_member(t->config, "layer_types"), (size_t)layer));
    return type && strcmp(type, "sliding_attention") == 0;
}

static void add_gemma4_heads(Translation *t) {
    double sliding_size = translation_number(t, "attention.key_length_swa", gguf_head_size(t));
    if (translation_number(t, "attention.value_length_swa", sliding_size) != sliding_size ||
        translation_number(t, "rope.dimension_count_swa", sliding_size) != sliding_size)
        translation_fail(
            t, "%s.attention.value_length_swa and rope.dimension_count_swa must equal key_length_swa",
            t->architecture);
    double kv_heads[MODEL_MAX_LAYERS];
    translation_by_layer(t, "attention.head_count_kv", translation_number(t, "attention.head_count", 1),
                         kv_heads);
    SET("head_dim", translation_json(sliding_size));
    SET("num_key_value_heads", translation_json(kv_heads[0]));
    json_t *exceptions = json_object();
    for (int layer = 0; layer < t->layers; layer++) {
        char number[16];
        snprintf(number, sizeof number, "%d", layer);
        double size = layer_slides(t, layer) ? sliding_size : gguf_head_size(t);
        if (size != sliding_size || kv_heads[layer] != kv_heads[0])
            translation_set(t, exceptions, number,
                            json_pack("{s:o, s:o}", "head_dim", translation_json(size), "num_key_value_heads",
                                      translation_json(kv_heads[layer])));
    }
    SET("per_layer_config", exceptions);
}

static void translate_gemma4(Translation *t) {
    int last = t->layers - 1;
    add_gemma(t, gguf_rope_proportional(t, gguf_head_size(t)));
    if (layer_slides(t, last))
        translation_fail(
            t, "%s.attention.sliding_window_pattern gives the last layer a window, which is not supported",
            t->architecture);
    add_gemma4_heads(t);
    SET("attention_k_eq_v", json_boolean(!translation_has_tensor(t, last, "attn_v.weight") &&
                                         !translation_has_tensor(t, last, "attn_qkv.weight")));
    SET("hidden_size_per_layer_input", json_integer(0));
    if (translation_number(t, "expert_count", 0) != 0) {
        SET("enable_moe_block", json_true());
        gguf_add_experts(t, "moe_intermediate_size");
    }
}

static void translate_gpt_neox(Translation *t) {
    gguf_add_rotary_attention(t);
    COPY_FLAG("use_parallel_residual", "use_parallel_residual");
}

static void translate_gpt2(Translation *t) {
    gguf_head_size(t); /* which the family works out for itself */
    COPY("attention.head_count_kv", "num_key_value_heads");
}

/* Where BLOOM's config states no context, the converter writes the hidden size for it. */
static void translate_bloom(Translation *t) {
    translate_gpt2(t);
    if (translation_number(t, "context_length", 0) == translation_number(t, "embedding_length", 0))
        SET("max_position_embeddings", json_null());
}

#define NORM_AFTER_ATTENTION [PART_MLP_NORM] = {"post_attention_norm", ROWS_PLAIN}
#define GATED_ATTENTION NORM_AFTER_ATTENTION, [PART_QUERY] = {"attn_q", ROWS_FUSED}
#define NEMOTRON_NAMES                                                                              \
    [PART_MLP_NORM] = {"attn_norm", ROWS_PLAIN}, [PART_RECURRENT_QUERY] = {"ssm_in", ROWS_FUSED},   \
    [PART_RECURRENT_KEY] = {"ssm_in", ROWS_FUSED}, [PART_RECURRENT_VALUE] = {"ssm_in", ROWS_FUSED}, \
    [PART_RECURRENT_GATE] = {"ssm_in", ROWS_FUSED}, [PART_RECURRENT_STEP] = {"ssm_in", ROWS_FUSED}

static const GgufArchitecture ARCHITECTURES[] = {
    {"bloom", "bloom", .translate = translate_bloom},
    {"deepseek2", "deepseek_v3", .translate = gguf_translate_deepseek_v3},
    {"deepseek32", "deepseek_v32", .translate = gguf_translate_deepseek_v32},
    {"deepseek4", "deepseek_v4", gguf_translate_deepseek_v4, .reads_mlp_width = true,
     .names = {[PART_LATENT_DOWN] = {"attn_kv", ROWS_PLAIN},
               [PART_VALUE_UP] = {"attn_output_a", ROWS_PLAIN},
               [PART_LATENT_OUTPUT] = {"attn_output_b", ROWS_PLAIN},
               [PART_INDEX_KEY] = {"indexer_compressor_kv", ROWS_PLAIN},
               [PART_INDEX_NORM] = {"indexer_compressor_norm", ROWS_PLAIN}}},
    {"gemma3", "gemma3_text", translate_gemma3, .norms_have_one = true},
    {"gemma4", "gemma4_text", .translate = translate_gemma4},
    {"glm-dsa", "glm_moe_dsa", .translate = gguf_translate_glm_dsa},
    {"glm4moe", "glm4_moe", translate_glm4_moe, .names = {NORM_AFTER_ATTENTION}},
    {"gpt-oss", "gpt_oss", translate_gpt_oss, .names = {NORM_AFTER_ATTENTION}},
    {"gpt2", "gpt2", .translate = translate_gpt2},
    {"gptneox", "gpt_neox", .translate = translate_gpt_neox},
    {"granite", "granite", translate_granite, .pairs_rows = true},
    {"granitemoe", "granitemoe", translate_granite_moe, .pairs_rows = true},
    {"llama", "llama", translate_llama, .pairs_rows = true},
    {"minimax-m2", "minimax_m2", .translate = translate_minimax_m2},
    {"mistral3", "mistral", translate_llama, .pairs_rows = true},
    /* Their Q and K are stored in pairs too. Nothing rotates, so the order of the channels does not matter.
     */
    {"nemotron_h", "nemotron_h", gguf_translate_nemotron, .reads_mlp_width = true, .names = {NEMOTRON_NAMES}},
    {"nemotron_h_moe", "nemotron_h", gguf_translate_nemotron, .reads_mlp_width = true,
     .names = {NEMOTRON_NAMES}},
    {"phi3", "phi3", translate_phi3,
     .names = {[PART_GATE] = {"ffn_up", ROWS_GATE_UP}, [PART_UP] = {"ffn_up", ROWS_GATE_UP}}},
    {"qwen2", "qwen2", .translate = gguf_add_rotary_attention},
    {"qwen3", "qwen3", .translate = gguf_add_rotary_attention},
    {"qwen35", "qwen3_5_text", gguf_translate_qwen3_5, .norms_have_one = true, .tiles_heads = true,
     .names = {GATED_ATTENTION}},
    {"qwen35moe", "qwen3_5_moe_text", gguf_translate_qwen3_5_moe, .reads_mlp_width = true,
     .norms_have_one = true, .tiles_heads = true, .names = {GATED_ATTENTION}},
    {"qwen3moe", "qwen3_moe", .translate = translate_qwen3_moe},
    {"qwen3next", "qwen3_next", gguf_translate_qwen3_5_moe, .reads_mlp_width = true, .norms_have_one = true,
     .names = {GATED_ATTENTION, [PART_RECURRENT_STRENGTH] = {"ssm_ba", ROWS_FUSED},
               [PART_RECURRENT_STEP] = {"ssm_ba", ROWS_FUSED}}},
};

static bool read_text(const GgufFile *file, const char *key, StoredText *out, Error *err) {
    Bytes text = {0};
    bool ok = gguf_string(file, key, &text, err);
    *out = stored_text(text.data, text.size);
    free(text.data);
    return ok;
}

const GgufArchitecture *gguf_architecture(const GgufFile *file, Error *err) {
    StoredText type, name;
    if (!read_text(file, "general.type", &type, err) || !read_text(file, "general.architecture", &name, err))
        return NULL;
    if (type.text[0] && strcmp(type.text, "model") != 0) {
        error_input(err, "%s is no model: its general.type is \"%s\". Give the model's own file",
                    file->path.text, type.text);
        return NULL;
    }
    char known[400] = "";
    for (size_t i = 0, used = 0; i < COUNT_OF(ARCHITECTURES); i++) {
        if (strcmp(ARCHITECTURES[i].name, name.text) == 0)
            return &ARCHITECTURES[i];
        if (used < sizeof known)
            used += (size_t)snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "",
                                     ARCHITECTURES[i].name);
    }
    error_input(err, "%s: the general.architecture \"%s\" is not supported. These are: %s", file->path.text,
                name.text, known);
    return NULL;
}
