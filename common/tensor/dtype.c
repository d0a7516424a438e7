#include "common/tensor/dtype.h"

#include <string.h>

static const struct {
    const char *name;
    int bits;
} DTYPES[DTYPE_COUNT] = {
    [DTYPE_AUTO] = {"auto", 16},  [DTYPE_FP32] = {"fp32", 32}, [DTYPE_FP16] = {"fp16", 16},
    [DTYPE_BF16] = {"bf16", 16},  [DTYPE_INT8] = {"int8", 8},  [DTYPE_INT4] = {"int4", 4},
    [DTYPE_NF4] = {"nf4", 4},     [DTYPE_FP4] = {"fp4", 4},    [DTYPE_FP8] = {"fp8", 8},
    [DTYPE_INT2] = {"int2", 2},   [DTYPE_INT3] = {"int3", 3},  [DTYPE_INT5] = {"int5", 5},
    [DTYPE_INT6] = {"int6", 6},   [DTYPE_IQ4] = {"iq4", 4},    [DTYPE_MXFP4] = {"mxfp4", 4},
    [DTYPE_NVFP4] = {"nvfp4", 4},
};

const char *dtype_name(Dtype dtype) {
    return DTYPES[dtype].name;
}

int dtype_bits(Dtype dtype) {
    return DTYPES[dtype].bits;
}

void dtype_fixed_levels(Dtype dtype, float *levels) {
    static const float IQ4[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
    static const float E2M1[] = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6, 0, -0.5f, -1, -1.5f, -2, -3, -4, -6};
    if (dtype == DTYPE_IQ4)
        memcpy(levels, IQ4, sizeof IQ4);
    else if (dtype == DTYPE_MXFP4 || dtype == DTYPE_NVFP4)
        memcpy(levels, E2M1, sizeof E2M1);
}
