/* The kinds of tensor that models are made of, and one table of their properties. A tensor's shape, its cut
 * among ranks, its place in a rank's matrices and its name in saved shards all follow from that table. */
#pragma once

#include "common/base.h"

/* Each of these has a weight, and may have a bias. */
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
    PART_QUERY_NORM,
    PART_KEY_NORM,
    PART_OUTPUT,
    PART_MLP_NORM,
    PART_GATE,
    PART_UP,
    PART_DOWN,
    PART_COUNT,
} Part;

typedef unsigned PartSet;
#define PART_BIT(part) (1u << (part))
#define PARTS_QKV (PART_BIT(PART_QUERY) | PART_BIT(PART_KEY) | PART_BIT(PART_VALUE))
#define PARTS_ATTENTION (PARTS_QKV | PART_BIT(PART_OUTPUT))
#define PARTS_MLP (PART_BIT(PART_GATE) | PART_BIT(PART_UP) | PART_BIT(PART_DOWN))
_Static_assert(PART_COUNT <= 8 * sizeof(PartSet), "a PartSet has a bit for each part");

/* What the rows or the columns of a tensor stand for. */
typedef enum {
    AXIS_NONE, /* the one column of a vector */
    AXIS_HIDDEN,
    AXIS_POSITIONS,
    AXIS_HEAD, /* the channels of one head */
    /* The ranks of a stage share these out: */
    AXIS_VOCABULARY,
    AXIS_QUERIES, /* the channels of all query heads */
    AXIS_KEYS,    /* the channels of all KV heads */
    AXIS_MLP,
} Axis;

typedef enum {
    BLOCK_ENTRY, /* turns tokens into the first layer's input */
    BLOCK_EXIT,  /* turns the last layer's output into logits */
    /* Layers are made of these: */
    BLOCK_ATTENTION,
    BLOCK_MLP,
} BlockKind;

typedef enum {
    ROLE_MATRIX, /* held in the form that --dtype asks for */
    ROLE_NORM,   /* a vector, in fp32 */
    ROLE_LOOKUP, /* rows that are only ever added to the residual, in fp32 */
} PartRole;

typedef struct {
    const char *name; /* in saved shards, so it never changes */
    BlockKind block;
    PartRole role;
    Axis rows, columns;
    /* A rank holds its rows right under those of the part before, so that one matmul serves both. */
    bool stacked;
} PartInfo;

extern const PartInfo PARTS[PART_COUNT];

static inline bool part_is_in_layer(Part part) {
    return PARTS[part].block != BLOCK_ENTRY && PARTS[part].block != BLOCK_EXIT;
}

/* The parts that a rank holds in one matrix with this one, itself included. */
Range part_stack(Part part);
