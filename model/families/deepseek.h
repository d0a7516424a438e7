/* What the families that descend from DeepSeek V3 share with it. */
#pragma once

#include "model/families/llama.h"

/* Members of TensorNames.parts. */
#define DEEPSEEK_ATTENTION                                                                                \
    [PART_QUERY_DOWN] = "self_attn.q_a_proj", [PART_QUERY_DOWN_NORM] = "self_attn.q_a_layernorm",         \
    [PART_QUERY_UP] = "self_attn.q_b_proj self_attn.q_proj",                                              \
    [PART_LATENT_DOWN] = "self_attn.kv_a_proj_with_mqa", [PART_LATENT_NORM] = "self_attn.kv_a_layernorm", \
    [PART_KEY_UP] = "self_attn.kv_b_proj", [PART_VALUE_UP] = "self_attn.kv_b_proj",                       \
    [PART_LATENT_OUTPUT] = "self_attn.o_proj"
#define DEEPSEEK_MLPS                                                        \
    MLP_EXPERTS, [PART_GATE] = "mlp.gate_proj mlp.shared_experts.gate_proj", \
                 [PART_UP] = "mlp.up_proj mlp.shared_experts.up_proj",       \
                 [PART_DOWN] = "mlp.down_proj mlp.shared_experts.down_proj", \
                 [PART_ROUTER_CORRECTION] = "mlp.gate.e_score_correction_bias"
#define DEEPSEEK_PARTS LLAMA_ENDS, LLAMA_NORMS, DEEPSEEK_ATTENTION, DEEPSEEK_MLPS

/* Members of TensorNames, other than its parts. */
#define DEEPSEEK_LAYOUT                                                \
    .base = "model.", .layers = "layers.", .stacked = STACKED_EXPERTS, \
    .fusions = {{FUSED_BY_HEAD, 2, {PART_KEY_UP, PART_VALUE_UP}}}

/* Members of a Family. Its config's "head_dim" has no effect. */
#define DEEPSEEK_MATHS LLAMA_MATHS, .head_size = 64

/* Reads a sigmoid router with groups, a shared expert, and which layers stay dense. */
void deepseek_read_experts(ConfigReader *reader, Model *model);

/* Reads those, and latent attention over every position. */
void deepseek_read_config(ConfigReader *reader, Model *model);

/* Sets the sizes of the model's indexer, whose heads must have room for `rotated` channels. */
void deepseek_read_indexer(ConfigReader *reader, int rotated, Model *model);

/* Refuses the options of the experts and of the attention that no published model sets. */
void deepseek_refuse_options(ConfigReader *reader);
