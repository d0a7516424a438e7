/* A block is one half of a layer. It reads the residual, and leaves this rank's share of its output in the
 * pass's partial. Each kind is one file in this folder, which says what it needs and runs itself. Its tensors
 * are rows of model/parts.c. */
#pragma once

#include "engine/pass.h"

enum { BLOCK_BUFFERS = 2 };

/* What a block needs on one rank, besides its weights. */
typedef struct {
    int widths[BLOCK_BUFFERS]; /* of its activation buffers. Its last matrix reads the last of them */
    bool has_cache;            /* and then it keeps keys and values for: */
    int kv_heads, head_size;
    int units; /* that all ranks together add into the partial */
} BlockNeeds;

typedef struct BlockType BlockType;

/* A block of one layer, on one rank. */
typedef struct {
    const BlockType *type;
    const Layer *layer;
    LayerShare share;
    const WeightSet *weights;
    Buffer *buffers[BLOCK_BUFFERS]; /* layers of one shape share them */
    KvCache *cache;
    Buffer *constants; /* whatever `prepare` made */

    int total_units;    /* of both blocks of its layer */
    bool accumulates;   /* the partial already holds the other block's output */
    bool is_last_mixer; /* of the model. After it, no row looks at another */
} LayerBlock;

struct BlockType {
    Part last_matrix; /* its bias is added once, after the ranks' sum */
    BlockNeeds (*needs)(const Model *, const Layer *, LayerShare);
    bool (*prepare)(const Pass *, LayerBlock *, Error *); /* may be NULL */
    void (*run)(Pass *, const LayerBlock *);
};

extern const BlockType ATTENTION_BLOCK, MLP_BLOCK;

/* `kind` is one that layers are made of. */
const BlockType *block_type(BlockKind kind);

/* Ends a block: partial (+)= its last buffer × its last matrix. */
void block_contribute(Pass *pass, const LayerBlock *block);
