/* Models with the maths of each family, for the checks that are built without Jansson and so read no config.
 */
#pragma once

#include "model/model.h"

enum {
    GPT_PARTS = PART_BIT(PART_EMBEDDING) | PART_BIT(PART_FINAL_NORM) | PART_BIT(PART_HEAD) |
                PART_BIT(PART_ATTENTION_NORM) | PARTS_ATTENTION | PART_BIT(PART_UP) | PART_BIT(PART_DOWN),
    TWO_NORMS = GPT_PARTS | PART_BIT(PART_MLP_NORM),
    GATED = TWO_NORMS | PART_BIT(PART_GATE),
    HEAD_NORMS = PART_BIT(PART_QUERY_NORM) | PART_BIT(PART_KEY_NORM),
    ALL_BIASES = PARTS_ATTENTION | PARTS_MLP,
};

typedef struct {
    const char *name;
    PartSet parts, biases;
    NormKind norm;
    PositionKind position;
    Activation activation;
    RotaryPairing pairing;
    bool parallel_residual, tied;
} Maths;

// clang-format off
static const Maths ALL_MATHS[] = {
    {"llama", GATED, 0, NORM_RMS, POSITION_ROTARY, ACTIVATION_SILU, .tied = false},
    {"qwen2", GATED, PARTS_QKV, NORM_RMS, POSITION_ROTARY, ACTIVATION_SILU, .tied = false},
    {"qwen3", GATED | HEAD_NORMS, 0, NORM_RMS, POSITION_ROTARY, ACTIVATION_SILU, .tied = false},
    {"bloom", TWO_NORMS | PART_BIT(PART_EMBEDDING_NORM), ALL_BIASES, NORM_LAYER, POSITION_ALIBI,
     ACTIVATION_GELU_TANH, .tied = true},
    {"codegen", GPT_PARTS, PARTS_MLP | PART_BIT(PART_HEAD), NORM_LAYER, POSITION_ROTARY, ACTIVATION_GELU_TANH,
     ROTARY_ADJACENT, .parallel_residual = true},
    {"gpt2", TWO_NORMS | PART_BIT(PART_POSITIONS), ALL_BIASES, NORM_LAYER, POSITION_LEARNED,
     ACTIVATION_GELU_TANH, .tied = true},
    {"gpt_neox", TWO_NORMS, ALL_BIASES, NORM_LAYER, POSITION_ROTARY, ACTIVATION_GELU_ERF,
     .parallel_residual = true},
};
// clang-format on

#define LLAMA_LIKE (&ALL_MATHS[0])
#define BLOOM_LIKE (&ALL_MATHS[3])

/* Turns a Llama whose layers are set into a model with all the maths that the families with experts have
 * among them. */
static inline void model_add_experts(Model *model, int experts, int width) {
    model->parts |= ~(PART_BIT(PART_WIDE_QUERY_NORM) - 1) & (PART_BIT(PART_COUNT) - 1);
    model->biases |= PART_BIT(PART_ROUTER) | PARTS_EXPERT;
    model->activation = ACTIVATION_OSS;
    model->activation_limit = model->logit_cap = 3;
    model->norms_values = true;
    model->branch_multiplier = 0.7f;
    model->routing = (Routing){2, SCORE_SIGMOID, 0.9f, experts / 2, 2, true, 1.5f};
    for (int layer = 0; layer < model->layer_count; layer++)
        model_set_experts(model, layer, experts, width);
}

/* It still needs its sizes and its layers. */
static inline Model model_like(const Maths *maths, int rotating_channels) {
    return (Model){.parts = maths->parts,
                   .biases = maths->biases,
                   .norm = maths->norm,
                   .norm_epsilon = maths->norm == NORM_RMS ? 1e-6f : 1e-5f,
                   .position = maths->position,
                   .ropes[0] = {.channels = maths->position == POSITION_ROTARY ? rotating_channels : 0,
                                .pairing = maths->pairing,
                                .theta = 10000},
                   .activation = maths->activation,
                   .parallel_residual = maths->parallel_residual,
                   .tied = maths->tied};
}
