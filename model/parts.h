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
    PART_ATTENTION_GATE, /* its sigmoid multiplies each channel of the heads' outputs */
    PART_MLP_WEIGHT,     /* its sigmoid multiplies a shared expert's output */
    PART_ROUTER_TABLE,   /* the experts of each token id, in place of a choice by the scores */
    PART_EXPERTS_INPUT,  /* from the hidden size to the narrower one that latent experts work in */
    PART_EXPERTS_OUTPUT, /* and back */

    /* RecurOp in kernels/mixers.h has the maths. Mamba calls the first six C, B, x, z, nothing and dt. */
    PART_RECURRENT_QUERY,
    PART_RECURRENT_KEY,
    PART_RECURRENT_VALUE,
    PART_RECURRENT_GATE,
    PART_RECURRENT_STRENGTH,
    PART_RECURRENT_STEP,
    PART_QUERY_TAPS, /* of the convolution */
    PART_KEY_TAPS,
    PART_VALUE_TAPS,
    PART_LOG_RATES,
    PART_STEP_BIASES,
    PART_SKIPS,
    PART_RECURRENT_HEAD_NORM,
    PART_RECURRENT_GROUP_NORM,
    PART_RECURRENT_OUTPUT,

    PART_QUERY_DOWN,
    PART_LATENT_DOWN,
    PART_QUERY_DOWN_NORM,
    PART_LATENT_NORM,
    PART_QUERY_UP,
    PART_KEY_UP,
    PART_VALUE_UP,
    PART_LATENT_OUTPUT,
    PART_LATENT_SINKS,

    PART_POOLED_VALUE,
    PART_POOLED_GATE,
    PART_POOLED_POSITIONS, /* added to the gates, by the place in a group */
    PART_POOLED_NORM,

    PART_INDEX_QUERY,
    PART_INDEX_KEY,
    PART_INDEX_GATE, /* this and the positions pool the keys, in a layer that compresses */
    PART_INDEX_WEIGHTS,
    PART_INDEX_POSITIONS,
    PART_INDEX_NORM,

    /* Each three say how the residual's streams merge and spread: around the mixer, around the feed-forward
     * blocks, and before the head. */
    PART_MIXER_STREAMS,
    PART_MIXER_STREAM_BIASES,
    PART_MIXER_STREAM_SCALES,
    PART_MLP_STREAMS,
    PART_MLP_STREAM_BIASES,
    PART_MLP_STREAM_SCALES,
    PART_FINAL_STREAMS,
    PART_FINAL_STREAM_BIASES,
    PART_FINAL_STREAM_SCALE,
    PART_COUNT,
} Part;

__extension__ typedef unsigned __int128 PartSet;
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
    AXIS_CHOSEN,         /* the experts that a token takes */
    AXIS_TOKENS,         /* the whole vocabulary */
    AXIS_EXPERT_INPUT,   /* the experts' latent size, or else the hidden size */
    AXIS_TAPS,           /* the positions that a convolution reads */
    AXIS_QUERY_INPUT,    /* the queries' rank, or else the hidden size */
    AXIS_LATENT,         /* the channels of a latent */
    AXIS_ENTRY,          /* the same, and those of a rotary key that is cached beside it */
    AXIS_BUNDLE_LATENTS, /* a latent's, for each head of a bundle */
    AXIS_GROUP,          /* the positions that one entry is pooled from */
    AXIS_POOLED,         /* what a position gives to the entries: a latent's channels, once or twice */
    AXIS_INDEX_HEADS,
    AXIS_INDEX_HEAD,
    AXIS_INDEX_QUERIES,
    AXIS_INDEX_KEY, /* one head's channels, twice where keys are pooled from two groups */
    AXIS_STREAMS,
    AXIS_STREAM_CHANNELS, /* the hidden size, for each stream */
    AXIS_STREAM_MIX,      /* two weights for each stream, and one for each pair of them */
    AXIS_STREAM_SCALES,   /* one for each of those three kinds */
    /* The ranks of a stage share these out: */
    AXIS_VOCABULARY,
    AXIS_HEADS,   /* one index for each query head */
    AXIS_QUERIES, /* the channels of all query heads */
    AXIS_KEYS,    /* the channels of all KV heads */
    AXIS_MLP,
    AXIS_EXPERT_MLP,     /* the width of one expert */
    AXIS_EXPERT_LATENT,  /* the experts' latent size */
    AXIS_RECURRENT_KEYS, /* the channels of all key heads */
    AXIS_STILL_QUERIES,  /* the channels of all query heads that do not rotate */
    AXIS_VALUES,         /* the values of all bundles of heads */
} Axis;

typedef enum {
    BLOCK_ENTRY, /* turns tokens into the first layer's input */
    BLOCK_EXIT,  /* turns the last layer's output into logits */
    BLOCK_LAYER, /* what a layer does between its blocks */
    /* Layers are made of these: */
    BLOCK_ATTENTION,
    BLOCK_MLP,
    BLOCK_EXPERTS,
    BLOCK_RECURRENT,
    BLOCK_LATENT,
    BLOCK_COMPRESSED, /* it has the parts of BLOCK_LATENT too */
    BLOCK_NONE,       /* in place of a mixer */
    /* What a mixer with latents may have besides: */
    BLOCK_COMPRESSOR,
    BLOCK_INDEXER,
} BlockKind;

typedef enum {
    ROLE_MATRIX, /* held in the form that --dtype asks for */
    ROLE_ROUTER, /* a matrix that stays in fp32, since the least error can change a choice */
    ROLE_NORM,   /* a vector, in fp32 */
    ROLE_VECTOR, /* any other. It has no bias */
    ROLE_LOOKUP, /* rows that are only ever added to others, in fp32 */
    ROLE_NARROW, /* a few columns, in fp32. A backend holds each of them as a row */
} PartRole;

typedef enum {
    /* It reads the same input as the part before. Outside the experts, if their forms are alike, they are one
     * matrix, so that one matmul serves both. A layer that has any part of a stack has its last. */
    STACKED = 1,
    DELICATE = 2,   /* a small matrix whose errors are magnified, so it is never quantized while loading */
    BY_BUNDLE = 4,  /* each bundle of heads has its own rows, and its own input */
    TRANSPOSED = 8, /* each of those is summed along its rows, so it is held in floats however it is stored */
    BARE = 16,      /* its name in Hugging Face's files has no ".weight", as a ROLE_VECTOR's has none */
} PartFlag;

typedef struct {
    const char *name; /* in saved shards, so it never changes */
    BlockKind block;
    PartRole role;
    Axis rows, columns;
    unsigned flags; /* PartFlags */
} PartInfo;

extern const PartInfo PARTS[PART_COUNT];

static inline bool part_is_in_layer(Part part) {
    return PARTS[part].block != BLOCK_ENTRY && PARTS[part].block != BLOCK_EXIT;
}

static inline bool part_is_per_expert(Part part) {
    return range_has(EXPERT_PARTS, part);
}

static inline bool part_is(Part part, PartFlag flag) {
    return PARTS[part].flags & flag;
}

/* Whether its name in a checkpoint is whole, with no ".weight" or ".bias" to add. */
static inline bool part_has_bare_name(Part part) {
    return PARTS[part].role == ROLE_VECTOR || part_is(part, BARE);
}

/* The parts that are stacked with this one, itself included. */
Range part_stack(Part part);
