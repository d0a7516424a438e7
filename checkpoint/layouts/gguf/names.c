#include "checkpoint/layouts/gguf/names.h"

#include <stdio.h>

enum { MAX_NAMES = 2 };

static const GgufName USUAL[PART_COUNT][MAX_NAMES] = {
    [PART_EMBEDDING] = {{"token_embd", ROWS_PLAIN}},
    [PART_POSITIONS] = {{"position_embd", ROWS_PLAIN}},
    [PART_EMBEDDING_NORM] = {{"token_embd_norm", ROWS_PLAIN}},
    [PART_FINAL_NORM] = {{"output_norm", ROWS_PLAIN}},
    [PART_HEAD] = {{"output", ROWS_PLAIN}},
    [PART_FINAL_STREAMS] = {{"output_hc_fn.weight", ROWS_PLAIN}},
    [PART_FINAL_STREAM_BIASES] = {{"output_hc_base.weight", ROWS_PLAIN}},
    [PART_FINAL_STREAM_SCALE] = {{"output_hc_scale.weight", ROWS_PLAIN}},

    [PART_ATTENTION_NORM] = {{"attn_norm", ROWS_PLAIN}},
    [PART_MIXED_NORM] = {{"post_attention_norm", ROWS_PLAIN}},
    [PART_MLP_NORM] = {{"ffn_norm", ROWS_PLAIN}},
    [PART_FED_NORM] = {{"post_ffw_norm", ROWS_PLAIN}},
    [PART_LAYER_SCALE] = {{"layer_output_scale.weight", ROWS_PLAIN}},
    [PART_MIXER_STREAMS] = {{"hc_attn_fn.weight", ROWS_PLAIN}},
    [PART_MIXER_STREAM_BIASES] = {{"hc_attn_base.weight", ROWS_PLAIN}},
    [PART_MIXER_STREAM_SCALES] = {{"hc_attn_scale.weight", ROWS_PLAIN}},
    [PART_MLP_STREAMS] = {{"hc_ffn_fn.weight", ROWS_PLAIN}},
    [PART_MLP_STREAM_BIASES] = {{"hc_ffn_base.weight", ROWS_PLAIN}},
    [PART_MLP_STREAM_SCALES] = {{"hc_ffn_scale.weight", ROWS_PLAIN}},

    [PART_QUERY] = {{"attn_q", ROWS_PLAIN}, {"attn_qkv", ROWS_QKV_STACKED}},
    [PART_KEY] = {{"attn_k", ROWS_PLAIN}, {"attn_qkv", ROWS_QKV_STACKED}},
    [PART_VALUE] = {{"attn_v", ROWS_PLAIN}, {"attn_qkv", ROWS_QKV_STACKED}},
    [PART_QUERY_NORM] = {{"attn_q_norm", ROWS_PLAIN}},
    [PART_KEY_NORM] = {{"attn_k_norm", ROWS_PLAIN}},
    [PART_WIDE_QUERY_NORM] = {{"attn_q_norm", ROWS_PLAIN}},
    [PART_WIDE_KEY_NORM] = {{"attn_k_norm", ROWS_PLAIN}},
    [PART_SINKS] = {{"attn_sinks.weight", ROWS_PLAIN}},
    [PART_ATTENTION_GATE] = {{"attn_q", ROWS_FUSED}},
    [PART_OUTPUT] = {{"attn_output", ROWS_PLAIN}},

    [PART_RECURRENT_QUERY] = {{"attn_qkv", ROWS_RECURRENT_QKV}, {"ssm_in", ROWS_FUSED}},
    [PART_RECURRENT_KEY] = {{"attn_qkv", ROWS_RECURRENT_QKV}, {"ssm_in", ROWS_FUSED}},
    [PART_RECURRENT_VALUE] = {{"attn_qkv", ROWS_RECURRENT_QKV}, {"ssm_in", ROWS_FUSED}},
    [PART_RECURRENT_GATE] = {{"attn_gate", ROWS_PLAIN}, {"ssm_in", ROWS_FUSED}},
    [PART_RECURRENT_STRENGTH] = {{"ssm_beta", ROWS_PLAIN}},
    [PART_RECURRENT_STEP] = {{"ssm_alpha", ROWS_PLAIN}},
    [PART_QUERY_TAPS] = {{"ssm_conv1d", ROWS_FUSED}},
    [PART_KEY_TAPS] = {{"ssm_conv1d", ROWS_FUSED}},
    [PART_VALUE_TAPS] = {{"ssm_conv1d", ROWS_FUSED}},
    [PART_LOG_RATES] = {{"ssm_a", ROWS_PLAIN}},
    [PART_STEP_BIASES] = {{"ssm_dt.bias", ROWS_PLAIN}},
    [PART_SKIPS] = {{"ssm_d", ROWS_PLAIN}},
    [PART_RECURRENT_HEAD_NORM] = {{"ssm_norm.weight", ROWS_PLAIN}},
    [PART_RECURRENT_GROUP_NORM] = {{"ssm_norm", ROWS_PLAIN}},
    [PART_RECURRENT_OUTPUT] = {{"ssm_out", ROWS_PLAIN}},

    [PART_QUERY_DOWN] = {{"attn_q_a", ROWS_PLAIN}},
    [PART_LATENT_DOWN] = {{"attn_kv_a_mqa", ROWS_PLAIN}},
    [PART_QUERY_DOWN_NORM] = {{"attn_q_a_norm", ROWS_PLAIN}},
    [PART_LATENT_NORM] = {{"attn_kv_a_norm", ROWS_PLAIN}},
    [PART_QUERY_UP] = {{"attn_q_b", ROWS_PLAIN}, {"attn_q", ROWS_PLAIN}},
    [PART_KEY_UP] = {{"attn_k_b", ROWS_PLAIN}, {"attn_kv_b", ROWS_FUSED}},
    [PART_VALUE_UP] = {{"attn_v_b", ROWS_PLAIN}, {"attn_kv_b", ROWS_FUSED}},
    [PART_LATENT_OUTPUT] = {{"attn_output", ROWS_PLAIN}},
    [PART_LATENT_SINKS] = {{"attn_sinks.weight", ROWS_PLAIN}},

    [PART_POOLED_VALUE] = {{"attn_compressor_kv", ROWS_PLAIN}},
    [PART_POOLED_GATE] = {{"attn_compressor_gate", ROWS_PLAIN}},
    [PART_POOLED_POSITIONS] = {{"attn_compressor_ape.weight", ROWS_PLAIN}},
    [PART_POOLED_NORM] = {{"attn_compressor_norm", ROWS_PLAIN}},

    [PART_INDEX_QUERY] = {{"indexer.attn_q_b", ROWS_PLAIN}},
    [PART_INDEX_KEY] = {{"indexer.attn_k", ROWS_PLAIN}},
    [PART_INDEX_GATE] = {{"indexer_compressor_gate", ROWS_PLAIN}},
    [PART_INDEX_WEIGHTS] = {{"indexer.proj", ROWS_PLAIN}},
    [PART_INDEX_POSITIONS] = {{"indexer_compressor_ape.weight", ROWS_PLAIN}},
    [PART_INDEX_NORM] = {{"indexer.k_norm", ROWS_PLAIN}},

    [PART_GATE] = {{"ffn_gate", ROWS_PLAIN}, {"ffn_gate_shexp", ROWS_PLAIN}},
    [PART_UP] = {{"ffn_up", ROWS_PLAIN}, {"ffn_up_shexp", ROWS_PLAIN}},
    [PART_DOWN] = {{"ffn_down", ROWS_PLAIN}, {"ffn_down_shexp", ROWS_PLAIN}},
    [PART_MLP_WEIGHT] = {{"ffn_gate_inp_shexp", ROWS_PLAIN}},
    [PART_MLP_OUTPUT_NORM] = {{"post_ffw_norm_1", ROWS_PLAIN}},

    [PART_ROUTER_NORM] = {{"ffn_gate_inp.scale", ROWS_PLAIN}},
    [PART_ROUTER] = {{"ffn_gate_inp", ROWS_PLAIN}},
    [PART_ROUTER_CORRECTION] = {{"exp_probs_b.bias", ROWS_PLAIN}},
    [PART_ROUTER_SCALES] = {{"ffn_down_exps.scale", ROWS_PLAIN}},
    [PART_ROUTER_TABLE] = {{"ffn_gate_tid2eid.weight", ROWS_PLAIN}},
    [PART_EXPERTS_NORM] = {{"pre_ffw_norm_2", ROWS_PLAIN}},
    [PART_EXPERTS_INPUT] = {{"ffn_latent_down", ROWS_PLAIN}},
    [PART_EXPERT_GATE] = {{"ffn_gate_exps", ROWS_PLAIN}, {"ffn_gate_up_exps", ROWS_GATE_UP}},
    [PART_EXPERT_UP] = {{"ffn_up_exps", ROWS_PLAIN}, {"ffn_gate_up_exps", ROWS_GATE_UP}},
    [PART_EXPERT_DOWN] = {{"ffn_down_exps", ROWS_PLAIN}},
    [PART_EXPERTS_OUTPUT] = {{"ffn_latent_up", ROWS_PLAIN}},
    [PART_EXPERTS_OUTPUT_NORM] = {{"post_ffw_norm_2", ROWS_PLAIN}},
};

GgufName gguf_part_name(const GgufArchitecture *architecture, Part part, int number) {
    if (architecture->names[part].name)
        return number == 0 ? architecture->names[part] : (GgufName){0};
    return number < MAX_NAMES ? USUAL[part][number] : (GgufName){0};
}

StoredText gguf_single_expert_name(TensorId tensor) {
    const char *role = tensor.part == PART_EXPERT_GATE ? "gate"
                       : tensor.part == PART_EXPERT_UP ? "up"
                                                       : "down";
    char name[32];
    snprintf(name, sizeof name, "ffn_%s.%d", role, tensor.expert);
    return gguf_tensor_name(tensor, name);
}

StoredText gguf_tensor_name(TensorId tensor, const char *name) {
    char layer[24] = "";
    if (part_is_in_layer(tensor.part))
        snprintf(layer, sizeof layer, "blk.%d.", tensor.layer);
    const char *suffix = part_has_bare_name(tensor.part) ? "" : tensor.bias ? ".bias" : ".weight";
    StoredText out;
    snprintf(out.text, sizeof out.text, "%s%s%s", layer, name, suffix);
    return out;
}
