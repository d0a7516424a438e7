/* One layer of the forward pass: its blocks, the norms around them, and how their outputs join the residual.
 */
#pragma once

#include "engine/blocks/block.h"

typedef struct {
    const WeightSet *weights;
    LayerBlock blocks[MAX_LAYER_BLOCKS];
    Range mixer, feed_forward; /* of the blocks. Either may have none */
} LayerPass;

/* Tells each block whether it adds to the partial or begins it. Call once the blocks have their types and
 * weights. */
void layer_pass_link(LayerPass *layer, const Model *model);

void layer_pass_run(Pass *pass, const LayerPass *layer);
