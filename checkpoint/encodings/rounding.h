/* Rounds weights to the nearest of a smaller form. A segment depends on no weight outside it, so a matrix
 * comes out the same however it is cut. */
#pragma once

#include "common/tensor/half.h"
#include "common/tensor/weights.h"

enum { INT4_STEPS = 15 };

/* From the least of some values to the greatest, and always including 0. */
typedef struct {
    float low, high;
} Extent;

/* NaN if any value is. */
float rounding_largest_magnitude(const float *values, size_t count);

/* The values must be finite. */
Extent rounding_extent(const float *values, size_t count);

/* The 16 weights that int4 can hold: (step - zero) × scale, for steps from 0 to INT4_STEPS. */
typedef struct {
    float scale, inverse;
    int zero;
} Grid;

static inline float rounding_int4_scale(Extent extent) {
    return extent.high / INT4_STEPS - extent.low / INT4_STEPS;
}

/* The grid of that `scale` which starts nearest to `low`. A scale of 0 holds only zeros. */
Grid rounding_grid(float low, float scale);

/* To the nearest whole number, for a magnitude below 2^22: adding 1.5 × 2^23 leaves it in the low bits. */
static inline int32_t rounding_nearest(float value) {
    return (int32_t)(float_bits(value + 0x1.8p23f) - float_bits(0x1.8p23f));
}

static inline int32_t rounding_step(Grid grid, float value) {
    int32_t step = rounding_nearest(value * grid.inverse) + grid.zero;
    return MIN(MAX(step, 0), INT4_STEPS);
}

/* Rounds finite [out->rows.count][shape->columns] to the shape's dtype. Each segment's scale spans its
 * weights exactly. The shape's levels, if it has any, must rise from -1 to 1. */
void rounding_encode(const float *values, const MatrixShape *shape, WeightBlock *out);
