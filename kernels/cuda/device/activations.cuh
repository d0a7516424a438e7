/* An MLP's activation functions. */
#pragma once

#include "kernels/cuda/device/functions.cuh"

DEVICE float apply(Activation function, float x) {
    if (function == ACTIVATION_RELU)
        return relu(x);
    if (function == ACTIVATION_RELU_SQUARED)
        return relu(x) * relu(x);
    if (function == ACTIVATION_GELU_ERF)
        return 0.5f * x * (1 + erff(x * (float)M_SQRT1_2));
    /* (1 + tanh u) / 2 is the sigmoid of 2u */
    float gate = function == ACTIVATION_SILU  ? x
                 : function == ACTIVATION_OSS ? OSS_SLOPE * x
                                              : (float)(M_2_SQRTPI * M_SQRT2) * (x + 0.044715f * x * x * x);
    return __fdividef(x, 1 + __expf(-gate));
}

/* The comparisons keep a NaN, which fminf would drop. */
DEVICE float apply_gate(Activation function, float limit, float gate, float up) {
    if (limit != 0) {
        gate = gate > limit ? limit : gate;
        up = up > limit ? limit : up < -limit ? -limit : up;
    }
    return apply(function, gate) * (function == ACTIVATION_OSS ? up + 1 : up);
}
