/* The 16 weights that a group can hold in the AWQ layout, whose scales are fp16. */
#pragma once

#include "checkpoint/encodings/rounding.h"

/* Spans a group's extent, less what lies beyond ±`limit`. */
static inline Grid grid_within(Extent extent, float limit) {
    extent = (Extent){MAX(extent.low, -limit), MIN(extent.high, limit)};
    return rounding_grid(extent.low, fp16_to_float(fp16_from_float(rounding_int4_scale(extent))));
}

/* What rounding adds to each of the values. */
static inline void grid_errors(Grid grid, const float *restrict values, int count, float *restrict errors) {
    for (int i = 0; i < count; i++)
        errors[i] = (float)(rounding_step(grid, values[i]) - grid.zero) * grid.scale - values[i];
}
