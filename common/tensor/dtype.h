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
    DTYPE_FP4, /* bitsandbytes' */
    DTYPE_FP8, /* E4M3 */
    /* Nothing is rounded to these, so only a checkpoint brings them. They always have fine scales. */
    DTYPE_INT2,
    DTYPE_INT3,
    DTYPE_INT5,
    DTYPE_INT6,
    DTYPE_IQ4, /* GGUF's 16 uneven integers */
    DTYPE_MXFP4,
    DTYPE_NVFP4,
    DTYPE_COUNT,
} Dtype;

/* As --dtype spells it, such as "fp16". */
const char *dtype_name(Dtype dtype);

/* That a backend keeps of each weight, besides scales. */
int dtype_bits(Dtype dtype);

static inline bool dtype_is_quantized(Dtype dtype) {
    return dtype >= DTYPE_INT8;
}

/* Its codes choose among 16 levels, which its matrices list. */
static inline bool dtype_has_levels(Dtype dtype) {
    return dtype == DTYPE_NF4 || dtype == DTYPE_FP4 || dtype >= DTYPE_IQ4;
}

/* Sets the 16 levels of iq4, mxfp4 or nvfp4, which never vary. Does nothing for another type. */
void dtype_fixed_levels(Dtype dtype, float *levels);
