/* Cuts the list of layers into stages that fill their ranks' memory about equally. Each layer counts for what
 * it weighs, and so do the embedding and the head. */
#pragma once

#include "model/plan.h"

/* Sets each stage's `layers` from its `peers`, `first` and `last`. There are no more stages than layers. */
void balance_layers(const Model *model, const PlanInput *input, Shard *stages, int count);
