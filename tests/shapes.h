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
    PartSet parts, biases;
    const char *name;
    NormKind norm;
    PositionKind position;
    Activation activation;
    RotaryPairing pairing;
    bool parallel_residual, tied;
} Maths;

// clang-format off
static const Maths ALL_MATHS[] = {
    {GATED, 0, "llama", NORM_RMS, POSITION_ROTARY, ACTIVATION_SILU, .tied = false},
    {GATED, PARTS_QKV, "qwen2", NORM_RMS, POSITION_ROTARY, ACTIVATION_SILU, .tied = false},
    {GATED | HEAD_NORMS, 0, "qwen3", NORM_RMS, POSITION_ROTARY, ACTIVATION_SILU, .tied = false},
    {TWO_NORMS | PART_BIT(PART_EMBEDDING_NORM), ALL_BIASES, "bloom", NORM_LAYER, POSITION_ALIBI,
     ACTIVATION_GELU_TANH, .tied = true},
    {GPT_PARTS, PARTS_MLP | PART_BIT(PART_HEAD), "codegen", NORM_LAYER, POSITION_ROTARY, ACTIVATION_GELU_TANH,
     ROTARY_ADJACENT, .parallel_residual = true},
    {TWO_NORMS | PART_BIT(PART_POSITIONS), ALL_BIASES, "gpt2", NORM_LAYER, POSITION_LEARNED,
     ACTIVATION_GELU_TANH, .tied = true},
    {TWO_NORMS, ALL_BIASES, "gpt_neox", NORM_LAYER, POSITION_ROTARY, ACTIVATION_GELU_ERF,
     .parallel_residual = true},
};
// clang-format on

#define LLAMA_LIKE (&ALL_MATHS[0])
#define BLOOM_LIKE (&ALL_MATHS[3])

/* Turns a Llama whose layers are set into a model with all the maths that the families with experts have
 * among them. */
static inline void model_add_experts(Model *model, int experts, int width) {
    model->parts |= ~(PART_BIT(PART_WIDE_QUERY_NORM) - 1) & (PART_BIT(PART_ATTENTION_GATE) - 1);
    model->biases |= PART_BIT(PART_ROUTER) | PARTS_EXPERT;
    model->activation = ACTIVATION_OSS;
    model->activation_limit = model->logit_cap = 3;
    model->norms_values = true;
    model->branch_multiplier = 0.7f;
    model->routing = (Routing){2, SCORE_SIGMOID, 0.9f, experts / 2, 2, true, 1.5f};
    for (int layer = 0; layer < model->layer_count; layer++)
        model_set_experts(model, layer, experts, width);
}

/* The parts from the first to the last, by their numbers. */
static inline PartSet parts_between(Part first, Part last) {
    return PART_BIT(last + 1) - PART_BIT(first);
}

/* Turns a Llama of four layers into one with gated attention, the delta rule, Mamba alone, and latent experts
 * alone. */
static inline void model_make_recurrent(Model *model) {
    model->parts |= parts_between(PART_EXPERTS_INPUT, PART_RECURRENT_OUTPUT) | PART_BIT(PART_ATTENTION_GATE) |
                    PART_BIT(PART_MLP_WEIGHT) | PART_BIT(PART_ROUTER) | PART_BIT(PART_EXPERT_UP) |
                    PART_BIT(PART_EXPERT_DOWN);
    model->activation = ACTIVATION_RELU_SQUARED;
    model->routing = (Routing){2, SCORE_SIGMOID, 1, 1, 1, true, 1};
    Layer recurrent = {
        .mixer = BLOCK_RECURRENT, .heads = 4, .kv_heads = 2, .head_size = 37, .key_size = 11, .taps = 4};
    model->layers[1] = model->layers[2] = recurrent;
    model->layers[1].mlp = 50;
    model->layers[2].rule = RULE_MAMBA;
    model->layers[2].absent = PART_BIT(PART_RECURRENT_STRENGTH);
    model->layers[3] = (Layer){.mixer = BLOCK_NONE, .expert_latent = 35};
    model_set_experts(model, 3, 5, 40);
}

/* The same for streams, an indexer that is shared, and compressed attention. */
static inline void model_make_latent(Model *model) {
    model->parts |=
        parts_between(PART_QUERY_DOWN, PART_FINAL_STREAM_SCALE) | PART_BIT(PART_ROUTER) | PARTS_EXPERT;
    model->latent_epsilon = 1e-6f;
    model->routing = (Routing){2, SCORE_ROOT_SOFTPLUS, 1, 1, 1, true, 1};
    model->indexer = (IndexerShape){.heads = 19, .head_size = 14, .chosen = 5};
    model->streams = (Streams){3, 4, 1e-6f};
    Layer latent = {.absent = PART_BIT(PART_INDEX_GATE) | PART_BIT(PART_INDEX_POSITIONS),
                    .mixer = BLOCK_LATENT,
                    .heads = 3,
                    .kv_heads = 1,
                    .head_size = 21,
                    .attention_scale = 0.2f,
                    .query_rank = 25,
                    .latent = 27,
                    .rotary_key = 12,
                    .bundle = 1,
                    .value_size = 10,
                    .choice = CHOICE_OWN,
                    .mlp = 50};
    Layer compressed = {.mixer = BLOCK_COMPRESSED,
                        .heads = 4,
                        .kv_heads = 1,
                        .head_size = 22,
                        .window = 6,
                        .attention_scale = 0.2f,
                        .query_rank = 25,
                        .latent = 22,
                        .bundle = 2,
                        .value_size = 9,
                        .group = 7,
                        .mlp = 50};
    model->layers[0] = model->layers[1] = latent;
    model->layers[2] = model->layers[3] = compressed;
    model->layers[1].choice = CHOICE_SHARED;
    model->layers[3].choice = CHOICE_OWN;
    model->layers[3].group = 2;
    model->layers[3].overlaps = true;
    model_set_experts(model, 3, 5, 40);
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
