/* The types in which a replica can hold its weights. */
#pragma once

#include <stdbool.h>

typedef enum {
    DTYPE_AUTO,
    DTYPE_FP32,
    DTYPE_FP16,
    DTYPE_BF16,
    DTYPE_INT8,
    DTYPE_INT4,
    DTYPE_NF4,
    DTYPE_FP4,
} Dtype;

/* As --dtype spells it, such as "fp16". */
const char *dtype_name(Dtype dtype);

/* That a backend keeps of each weight, besides scales. */
int dtype_bits(Dtype dtype);

static inline bool dtype_is_quantized(Dtype dtype) {
    return dtype >= DTYPE_INT8;
}

/* Its codes choose among 16 levels. */
static inline bool dtype_has_levels(Dtype dtype) {
    return dtype == DTYPE_NF4 || dtype == DTYPE_FP4;
}
