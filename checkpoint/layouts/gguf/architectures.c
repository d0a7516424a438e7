#include "checkpoint/layouts/gguf/architectures.h"

#include "checkpoint/layouts/gguf/rope.h"
#include "gguf/values.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SET(name, value) translation_set(t, t->config, name, value)
#define COPY(key, name) translation_copy(t, key, t->config, name)
#define COPY_FLAG(key, name) translation_copy_flag(t, key, t->config, name)

/* ---- What several share ---- */

static double head_size(Translation *t) {
    double heads = translation_number(t, "attention.head_count", 1);
    return translation_number(t, "attention.key_length",
                              translation_number(t, "embedding_length", 0) / MAX(heads, 1));
}

static void add_rotary_attention(Translation *t) {
    COPY("attention.head_count_kv", "num_key_value_heads");
    if (!json_member(t->config, "num_key_value_heads"))
        COPY("attention.head_count", "num_key_value_heads");
    SET("head_dim", translation_json(head_size(t)));
    SET("rope_parameters", gguf_rope_parameters(t, head_size(t)));
}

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

/* `width` is the family's name for that of an expert. */
static void add_experts(Translation *t, const char *width) {
    enum { SOFTMAX = 1, SIGMOID = 2 };
    translation_need(t, "expert_count");
    translation_need(t, "expert_used_count");
    COPY("expert_count", "num_local_experts");
    COPY("expert_used_count", "num_experts_per_tok");
    COPY("expert_feed_forward_length", width);
    double scoring = translation_number(t, "expert_gating_func", 0);
    if (scoring == SOFTMAX || scoring == SIGMOID)
        SET("scoring_func", json_string(scoring == SOFTMAX ? "softmax" : "sigmoid"));
    else if (scoring != 0)
        translation_fail(t, "the key %s.expert_gating_func is %g; 1 (softmax) and 2 (sigmoid) are supported",
                         t->architecture, scoring);
}

/* ---- Each architecture ---- */

/* Only the keys tell Llama, Mistral and Mixtral apart. */
static void translate_llama(Translation *t) {
    add_rotary_attention(t);
    translation_key(t, "rope.scaling.finetuned"); /* it says only how the model was trained */
    if (add_window(t))
        SET("model_type", json_string("mistral"));
    if (translation_number(t, "expert_count", 0) != 0) {
        SET("model_type", json_string("mixtral"));
        add_experts(t, "intermediate_size");
    }
}

static void translate_qwen3_moe(Translation *t) {
    add_rotary_attention(t);
    add_experts(t, "moe_intermediate_size");
    SET("norm_topk_prob", json_boolean(translation_number(t, "expert_weights_norm", 1) != 0));
}

static void add_granite(Translation *t) {
    add_rotary_attention(t);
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
    add_experts(t, "intermediate_size");
}

static void translate_glm4_moe(Translation *t) {
    add_rotary_attention(t);
    add_experts(t, "moe_intermediate_size");
    SET("use_qk_norm", json_boolean(translation_has_tensor(t, 0, "attn_q_norm.weight")));
    COPY("expert_shared_count", "n_shared_experts");
    COPY("leading_dense_block_count", "first_k_dense_replace");
    COPY("expert_group_count", "n_group");
    COPY("expert_group_used_count", "topk_group");
    COPY("expert_weights_scale", "routed_scaling_factor");
    COPY_FLAG("expert_weights_norm", "norm_topk_prob");
}

static void translate_minimax_m2(Translation *t) {
    add_rotary_attention(t);
    add_experts(t, "intermediate_size");
}

/* Files from before the key yarn_truncate lack it, but no gpt-oss truncates. */
static void translate_gpt_oss(Translation *t) {
    add_rotary_attention(t);
    translation_set(t, json_member(t->config, "rope_parameters"), "truncate",
                    json_boolean(translation_number(t, "rope.scaling.yarn_truncate", 0) != 0));
    add_layer_types(t, 2);
    add_experts(t, "intermediate_size");
}

static void translate_phi3(Translation *t) {
    add_rotary_attention(t);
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
    add_rotary_attention(t);
    add_gemma(t, json_incref(json_member(t->config, "rope_parameters")));
    double even_share =
        translation_number(t, "embedding_length", 0) / translation_number(t, "attention.head_count", 1);
    SET("query_pre_attn_scalar", translation_json(t->layers == LAYERS_OF_27B ? even_share : head_size(t)));
}

static bool layer_slides(const Translation *t, int layer) {
    const char *type =
        json_string_value(json_array_get(json_member(t->config, "layer_types"), (size_t)layer));
    return type && strcmp(type, "sliding_attention") == 0;
}

static void add_gemma4_heads(Translation *t) {
    double sliding_size = translation_number(t, "attention.key_length_swa", head_size(t));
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
        double size = layer_slides(t, layer) ? sliding_size : head_size(t);
        if (size != sliding_size || kv_heads[layer] != kv_heads[0])
            translation_set(t, exceptions, number,
                            json_pack("{s:o, s:o}", "head_dim", translation_json(size), "num_key_value_heads",
                                      translation_json(kv_heads[layer])));
    }
    SET("per_layer_config", exceptions);
}

static void translate_gemma4(Translation *t) {
    int last = t->layers - 1;
    add_gemma(t, gguf_rope_proportional(t, head_size(t)));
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
        add_experts(t, "moe_intermediate_size");
    }
}

static void translate_gpt_neox(Translation *t) {
    add_rotary_attention(t);
    COPY_FLAG("use_parallel_residual", "use_parallel_residual");
}

static void translate_gpt2(Translation *t) {
    COPY("attention.head_count_kv", "num_key_value_heads");
}

/* Where BLOOM's config states no context, the converter writes the hidden size for it. */
static void translate_bloom(Translation *t) {
    translate_gpt2(t);
    if (translation_number(t, "context_length", 0) == translation_number(t, "embedding_length", 0))
        SET("max_position_embeddings", json_null());
}

#define NORM_AFTER_ATTENTION [PART_MLP_NORM] = {"post_attention_norm", ROWS_PLAIN}

static const GgufArchitecture ARCHITECTURES[] = {
    {"bloom", "bloom", .translate = translate_bloom},
    {"gemma3", "gemma3_text", translate_gemma3, .norms_have_one = true},
    {"gemma4", "gemma4_text", .translate = translate_gemma4},
    {"glm4moe", "glm4_moe", translate_glm4_moe, .names = {NORM_AFTER_ATTENTION}},
    {"gpt-oss", "gpt_oss", translate_gpt_oss, .names = {NORM_AFTER_ATTENTION}},
    {"gpt2", "gpt2", .translate = translate_gpt2},
    {"gptneox", "gpt_neox", .translate = translate_gpt_neox},
    {"granite", "granite", translate_granite, .pairs_rows = true},
    {"granitemoe", "granitemoe", translate_granite_moe, .pairs_rows = true},
    {"llama", "llama", translate_llama, .pairs_rows = true},
    {"minimax-m2", "minimax_m2", .translate = translate_minimax_m2},
    {"mistral3", "mistral", translate_llama, .pairs_rows = true},
    {"phi3", "phi3", translate_phi3,
     .names = {[PART_GATE] = {"ffn_up", ROWS_GATE_UP}, [PART_UP] = {"ffn_up", ROWS_GATE_UP}}},
    {"qwen2", "qwen2", .translate = add_rotary_attention},
    {"qwen3", "qwen3", .translate = add_rotary_attention},
    {"qwen3moe", "qwen3_moe", .translate = translate_qwen3_moe},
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
