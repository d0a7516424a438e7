#include "common/tensor/dtype.h"

static const struct {
    const char *name;
    int bits;
} DTYPES[] = {
    [DTYPE_AUTO] = {"auto", 16}, [DTYPE_FP32] = {"fp32", 32}, [DTYPE_FP16] = {"fp16", 16},
    [DTYPE_BF16] = {"bf16", 16}, [DTYPE_INT8] = {"int8", 8},  [DTYPE_INT4] = {"int4", 4},
    [DTYPE_NF4] = {"nf4", 4},    [DTYPE_FP4] = {"fp4", 4},
};

const char *dtype_name(Dtype dtype) {
    return DTYPES[dtype].name;
}

int dtype_bits(Dtype dtype) {
    return DTYPES[dtype].bits;
}
