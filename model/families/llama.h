/* What the families that descend from Llama share with it. */
#pragma once

#include "model/families/options.h"

#define LLAMA_PARTS                                                                                         \
    [PART_EMBEDDING] = "embed_tokens", [PART_FINAL_NORM] = "norm", [PART_HEAD] = "lm_head",                 \
    [PART_ATTENTION_NORM] = "input_layernorm", [PART_QUERY] = "self_attn.q_proj",                           \
    [PART_KEY] = "self_attn.k_proj", [PART_VALUE] = "self_attn.v_proj", [PART_OUTPUT] = "self_attn.o_proj", \
    [PART_MLP_NORM] = "post_attention_layernorm", [PART_GATE] = "mlp.gate_proj", [PART_UP] = "mlp.up_proj", \
    [PART_DOWN] = "mlp.down_proj"

extern const TensorNames LLAMA_NAMES;

/* Members of a Family. */
#define LLAMA_MATHS \
    .norm = NORM_RMS, .norm_epsilon = 1e-6f, .position = POSITION_ROTARY, .activation = ACTIVATION_SILU

/* Reads the activation, and a RoPE that rotates whole heads. */
void llama_read_maths(ConfigReader *reader, Model *model);
