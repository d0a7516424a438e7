/* Chooses one row's experts. */
#pragma once

#include "kernels/cpu/kernels.h"

typedef struct {
    int32_t expert;
    float weight;
} ExpertChoice;

/* Gives routing.chosen different experts, whatever the logits are. If one is not finite, the weights are NaN.
 * `tokens` are the batch's. */
void route_row(const CpuKernels *kernels, const ExpertsOp *op, int row, const int32_t *tokens,
               ExpertChoice *out);
