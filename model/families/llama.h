/* What the families that descend from Llama share with it. */
#pragma once

#include "model/families/options.h"
#include "model/families/rope_options.h"

/* Members of TensorNames.parts. */
#define LLAMA_ENDS [PART_EMBEDDING] = "embed_tokens", [PART_FINAL_NORM] = "norm", [PART_HEAD] = "lm_head"
#define LLAMA_NORMS [PART_ATTENTION_NORM] = "input_layernorm", [PART_MLP_NORM] = "post_attention_layernorm"
#define LLAMA_ATTENTION                                                                                    \
    [PART_QUERY] = "self_attn.q_proj", [PART_KEY] = "self_attn.k_proj", [PART_VALUE] = "self_attn.v_proj", \
    [PART_OUTPUT] = "self_attn.o_proj"
#define LLAMA_MLP [PART_GATE] = "mlp.gate_proj", [PART_UP] = "mlp.up_proj", [PART_DOWN] = "mlp.down_proj"
#define LLAMA_PARTS LLAMA_ENDS, LLAMA_NORMS, LLAMA_ATTENTION, LLAMA_MLP
#define HEAD_NORMS [PART_QUERY_NORM] = "self_attn.q_norm", [PART_KEY_NORM] = "self_attn.k_norm"

/* Experts as most publishers store them. */
#define MLP_EXPERTS                                                             \
    [PART_ROUTER] = "mlp.gate", [PART_EXPERT_GATE] = "mlp.experts.#.gate_proj", \
    [PART_EXPERT_UP] = "mlp.experts.#.up_proj", [PART_EXPERT_DOWN] = "mlp.experts.#.down_proj"

/* Experts as Mixtral stores them. transformers 5 calls their module mlp. */
#define MIXTRAL_EXPERTS                                                    \
    [PART_ROUTER] = "block_sparse_moe.gate mlp.gate",                      \
    [PART_EXPERT_GATE] = "block_sparse_moe.experts.#.w1 mlp.experts.#.w1", \
    [PART_EXPERT_UP] = "block_sparse_moe.experts.#.w3 mlp.experts.#.w3",   \
    [PART_EXPERT_DOWN] = "block_sparse_moe.experts.#.w2 mlp.experts.#.w2"

/* A TensorNames.stacked: experts as transformers 5 holds them, and as it may save them. */
#define STACKED_EXPERTS \
    { "mlp.experts.gate_up_proj", "mlp.experts.down_proj", GATE_UP_STACKED, false }

extern const TensorNames LLAMA_NAMES;

/* Members of a Family. */
#define LLAMA_MATHS                                                                               \
    .groups_queries = true, .norm = NORM_RMS, .norm_epsilon = 1e-6f, .position = POSITION_ROTARY, \
    .activation = ACTIVATION_SILU

/* Reads the activation, and a RoPE that rotates whole heads. */
void llama_read_maths(ConfigReader *reader, Model *model);
