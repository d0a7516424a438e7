/* The kinds of tensor that models are made of, and one table of their properties. A tensor's shape, its cut
 * among ranks, its place in a rank's matrices and its name in saved shards all follow from that table. */
#pragma once

#include "common/base.h"

/* Each of these has a weight, and may have a bias. Digests of models take in these numbers, so a new part
 * goes at the end. */
typedef enum {
    PART_EMBEDDING,
    PART_POSITIONS,
    PART_EMBEDDING_NORM,
    PART_FINAL_NORM,
    PART_HEAD,
    PART_ATTENTION_NORM,
    PART_QUERY,
    PART_KEY,
    PART_VALUE,
    PART_QUERY_NORM, /* over each head by itself */
    PART_KEY_NORM,
    PART_OUTPUT,
    PART_MLP_NORM, /* the input of all of a layer's feed-forward blocks */
    PART_GATE,
    PART_UP,
    PART_DOWN,
    PART_WIDE_QUERY_NORM, /* over all heads together */
    PART_WIDE_KEY_NORM,
    PART_SINKS,
    PART_MIXED_NORM,  /* the mixer's output */
    PART_FED_NORM,    /* the sum of the feed-forward blocks' outputs */
    PART_LAYER_SCALE, /* multiplies the residual after the layer */
    PART_MLP_OUTPUT_NORM,
    PART_ROUTER_NORM, /* in place of PART_MLP_NORM, for the router */
    PART_ROUTER,
    PART_ROUTER_CORRECTION, /* added to the scores for the choice, but not for the weights */
    PART_ROUTER_SCALES,     /* multiply the weights */
    PART_EXPERTS_NORM,      /* in place of PART_MLP_NORM, for the experts */
    PART_EXPERT_GATE,
    PART_EXPERT_UP,
    PART_EXPERT_DOWN,
    PART_EXPERTS_OUTPUT_NORM,
    PART_COUNT,
} Part;

typedef uint64_t PartSet;
#define PART_BIT(part) ((PartSet)1 << (part))
#define PARTS_QKV (PART_BIT(PART_QUERY) | PART_BIT(PART_KEY) | PART_BIT(PART_VALUE))
#define PARTS_ATTENTION (PARTS_QKV | PART_BIT(PART_OUTPUT))
#define PARTS_MLP (PART_BIT(PART_GATE) | PART_BIT(PART_UP) | PART_BIT(PART_DOWN))
#define PARTS_EXPERT (PART_BIT(PART_EXPERT_GATE) | PART_BIT(PART_EXPERT_UP) | PART_BIT(PART_EXPERT_DOWN))
_Static_assert(PART_COUNT <= 8 * sizeof(PartSet), "a PartSet has a bit for each part");

/* The parts of which each expert has its own. */
#define EXPERT_PARTS ((Range){PART_EXPERT_GATE, PART_EXPERT_DOWN + 1 - PART_EXPERT_GATE})

/* What the rows or the columns of a tensor stand for. */
typedef enum {
    AXIS_NONE, /* one index, such as the column of a vector */
    AXIS_HIDDEN,
    AXIS_POSITIONS,
    AXIS_HEAD, /* the channels of one head */
    AXIS_EXPERTS,
    /* The ranks of a stage share these out: */
    AXIS_VOCABULARY,
    AXIS_HEADS,   /* one index for each query head */
    AXIS_QUERIES, /* the channels of all query heads */
    AXIS_KEYS,    /* the channels of all KV heads */
    AXIS_MLP,
    AXIS_EXPERT_MLP, /* the width of one expert */
} Axis;

typedef enum {
    BLOCK_ENTRY, /* turns tokens into the first layer's input */
    BLOCK_EXIT,  /* turns the last layer's output into logits */
    BLOCK_LAYER, /* what a layer does between its blocks */
    /* Layers are made of these: */
    BLOCK_ATTENTION,
    BLOCK_MLP,
    BLOCK_EXPERTS,
} BlockKind;

typedef enum {
    ROLE_MATRIX, /* held in the form that --dtype asks for */
    ROLE_ROUTER, /* a matrix that stays in fp32, since the least error can change a choice */
    ROLE_NORM,   /* a vector, in fp32 */
    ROLE_VECTOR, /* any other. It has no bias */
    ROLE_LOOKUP, /* rows that are only ever added to the residual, in fp32 */
} PartRole;

typedef struct {
    const char *name; /* in saved shards, so it never changes */
    BlockKind block;
    PartRole role;
    Axis rows, columns;
    /* It reads the same input as the part before. Outside the experts, if their forms are alike, they are one
     * matrix, so that one matmul serves both. */
    bool stacked;
} PartInfo;

extern const PartInfo PARTS[PART_COUNT];

static inline bool part_is_in_layer(Part part) {
    return PARTS[part].block != BLOCK_ENTRY && PARTS[part].block != BLOCK_EXIT;
}

static inline bool part_is_per_expert(Part part) {
    return range_has(EXPERT_PARTS, part);
}

/* The parts that are stacked with this one, itself included. */
Range part_stack(Part part);
