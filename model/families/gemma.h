/* What Gemma 3 and Gemma 4 share. */
#pragma once

#include "model/families/llama.h"

/* Members of TensorNames.parts. Here post_attention_layernorm is what its name says, unlike Llama's. */
#define GEMMA_PARTS                                                                                \
    LLAMA_ENDS, LLAMA_ATTENTION, HEAD_NORMS, LLAMA_MLP,                                            \
        [PART_ATTENTION_NORM] = "input_layernorm", [PART_MIXED_NORM] = "post_attention_layernorm", \
        [PART_MLP_NORM] = "pre_feedforward_layernorm", [PART_FED_NORM] = "post_feedforward_layernorm"

/* Members of a Family. */
#define GEMMA_MATHS                                                                               \
    .groups_queries = true, .norm = NORM_RMS, .norm_epsilon = 1e-6f, .position = POSITION_ROTARY, \
    .activation = ACTIVATION_GELU_TANH, .tied = true, .context = 131072, .head_size = 256

/* Layers with a window have one RoPE, and the others another. These are their places in the model's list. */
enum { GEMMA_FULL, GEMMA_SLIDING };

/* Reads the activation, the biases and the cap, and gives each layer its window and its kind of RoPE. */
void gemma_read_layers(ConfigReader *reader, int usual_window, Model *model);

/* Reads both RoPEs, once the layers have their sizes. */
void gemma_read_ropes(ConfigReader *reader, Model *model);
