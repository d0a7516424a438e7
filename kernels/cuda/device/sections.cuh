/* The columns of a recurrent layer's rows. */
#pragma once

#include "kernels/cuda/device/numbers.cuh"
#include "kernels/cuda/mixer_kernels.h"

/* Where each kind begins in a row of `projected`. The first two are in the same places in `work`. */
struct Sections {
    int keys, values, gates, strengths, steps;
};

DEVICE Sections sections_of(const Recurrence &op) {
    int keys = op.key_heads * op.key_size, values = op.value_heads * op.value_size;
    int strengths = 2 * keys + 2 * values;
    return {keys, 2 * keys, 2 * keys + values, strengths,
            strengths + (op.rule == RULE_DELTA ? op.value_heads : 0)};
}
