/* The functions that several kernels share. None calls the C library, whose last bits differ between hosts.
 */
#pragma once

#include "kernels/cpu/isa/lanes.h"

INLINE float sum_of_squares(const float *values, int count) {
    Lanes squares = lanes_set(0);
    for (int i = 0; i < count; i += LANES) {
        Lanes x = lanes_load_first(values + i, count - i);
        squares = lanes_fma(x, x, squares);
    }
    return lanes_sum(squares);
}

/* An overflow must not turn into zeros, which would hide it. */
INLINE float inverse_root(float squares, int count, float epsilon) {
    float mean_square = squares / (float)count;
    return isfinite(mean_square) ? 1 / sqrtf(mean_square + epsilon) : NAN;
}

INLINE Lanes sigmoid(Lanes x) {
    Lanes small = lanes_exp(lanes_negate(lanes_magnitude(x))), one = lanes_set(1);
    return lanes_divide(lanes_if_less(x, lanes_set(0), small, one), lanes_add(one, small));
}

INLINE Lanes silu(Lanes x) {
    return lanes_multiply(x, sigmoid(x));
}

/* log(1 + e^x) is max(x, 0) + log(1 + small), and that logarithm is 2 atanh(s) for an s of at most 1/3. */
INLINE Lanes softplus(Lanes x) {
    static const float SERIES[] = {2.f / 15, 2.f / 13, 2.f / 11, 2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3, 2};
    Lanes small = lanes_exp(lanes_negate(lanes_magnitude(x)));
    Lanes s = lanes_divide(small, lanes_add(small, lanes_set(2)));
    return lanes_fma(s, lanes_polynomial(lanes_multiply(s, s), SERIES, COUNT_OF(SERIES)),
                     lanes_max(lanes_set(0), x));
}

/* For using those on one number. */
INLINE float first_lane(Lanes x) {
    float values[LANES];
    lanes_store(values, x);
    return values[0];
}
