/* The types in which a replica can hold its weights. */
#pragma once

typedef enum { DTYPE_AUTO, DTYPE_FP32, DTYPE_FP16, DTYPE_BF16, DTYPE_INT8 } Dtype;

/* As --dtype spells it: "auto", "fp32", "fp16", "bf16" or "int8". */
const char *dtype_name(Dtype dtype);
