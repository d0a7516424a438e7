/* Cuts the list of layers into stages that fill their ranks' memory about equally. Each layer counts for what
 * it weighs, and so do the embedding and the head. */
#pragma once

#include "model/shard.h"

/* Sets each stage's `layers` from its `peers`, `first` and `last`. There are no more stages than layers.
 * `memory` has each rank's bytes, or is NULL where they are equal. */
void balance_layers(const Model *model, Dtype dtype, const uint64_t *memory, Shard *stages, int count);
