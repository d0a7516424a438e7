/* A layer is two blocks: a mixer, which looks at other positions, and a feed-forward block, which does not.
 * Each layer has its own sizes. */
#pragma once

#include "model/parts.h"

typedef struct {
    BlockKind mixer, feed_forward;

    /* BLOCK_ATTENTION */
    int heads, kv_heads, head_size;
    int window;            /* positions that a query sees, its own included; 0 for all */
    float attention_scale; /* multiplies a query's product with a key */

    /* BLOCK_MLP */
    int mlp;
} Layer;

/* Attention over every position, at the usual scale, and then an MLP. */
Layer layer_dense(int heads, int kv_heads, int head_size, int mlp);

/* Whether they have tensors of the same shapes. */
bool layer_has_shape_of(const Layer *layer, const Layer *other);

float layer_alibi_slope(const Layer *layer, int head);
