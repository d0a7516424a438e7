/* The functions that several kernels share. */
#pragma once

#include "kernels/cuda/device/numbers.cuh"

/* Attention's scores are in base 2. */
constexpr float LOG2_E = (float)M_LOG2E;
constexpr float NO_SCORE = -1e30f; /* finite, so that a query that has seen nothing yet makes no NaN */

DEVICE float power_of_two(float exponent) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

/* An overflow must not turn into zeros, which would hide it. */
DEVICE float inverse_root(float squares, int count, float epsilon) {
    return isfinite(squares) ? rsqrtf(squares / count + epsilon) : NAN;
}

DEVICE float sigmoid(float x) {
    return __fdividef(1, 1 + __expf(-x));
}

DEVICE float silu(float x) {
    return x * sigmoid(x);
}

DEVICE float softplus(float x) {
    return fmaxf(x, 0) + log1pf(__expf(-fabsf(x)));
}

/* The comparison keeps a NaN, which fmaxf would drop. */
DEVICE float relu(float x) {
    return x < 0 ? 0 : x;
}
