/* A layer is made of blocks: a mixer, which looks at other positions, and then an MLP, experts or both, which
 * do not. Each layer has its own sizes. */
#pragma once

#include "model/parts.h"

enum { MAX_LAYER_BLOCKS = 3 };

typedef struct {
    BlockKind mixer;

    /* BLOCK_ATTENTION */
    int heads, kv_heads, head_size;
    int window;            /* positions that a query sees, its own included; 0 for all */
    int rope;              /* its place in the model's list */
    float attention_scale; /* multiplies a query's product with a key */
    bool values_are_keys;  /* checkpoints store one matrix for both */

    /* BLOCK_MLP. Beside experts, it is what most families call the shared expert. */
    int mlp; /* its width; 0 for none */

    /* BLOCK_EXPERTS */
    int experts;    /* 0 for none */
    int expert_mlp; /* the width of each */
} Layer;

/* Attention over every position, at the usual scale, and then an MLP. */
Layer layer_dense(int heads, int kv_heads, int head_size, int mlp);

/* A layer's blocks, in the order in which they run. The first is the mixer. */
typedef struct {
    BlockKind kinds[MAX_LAYER_BLOCKS];
    int count;
} BlockList;

BlockList layer_blocks(const Layer *layer);

/* Every layer has BLOCK_LAYER. */
bool layer_has_block(const Layer *layer, BlockKind block);

/* The up matrix of its MLP or, if it has none, of its experts. */
Part layer_up_part(const Layer *layer);

/* Whether they have tensors of the same shapes. */
bool layer_has_shape_of(const Layer *layer, const Layer *other);

float layer_alibi_slope(const Layer *layer, int head);
