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

typedef enum { BEFORE_LAYERS, IN_LAYER, AFTER_LAYERS } PartPlace;

typedef enum {
    ROLE_MATRIX, /* held in the form that --dtype asks for */
    ROLE_NORM,   /* a vector, in fp32 */
    ROLE_LOOKUP, /* rows that are only ever added to the residual, in fp32 */
} PartRole;

typedef struct {
    const char *name; /* in saved shards, so it never changes */
    PartPlace place;
    PartRole role;
    Axis rows, columns;
    /* A rank holds its rows right under those of the part before, so that one matmul serves both. */
    bool stacked;
} PartInfo;

extern const PartInfo PARTS[PART_COUNT];

static inline bool part_is_in_layer(Part part) {
    return PARTS[part].place == IN_LAYER;
}

/* The parts that a rank holds in one matrix with this one, itself included. */
Range part_stack(Part part);
