#pragma once

#include "model/model.h"

typedef struct Method Method; /* see method.h */

/* The weights that share a scale. */
typedef struct {
    int rows, columns;
} ScaleBlock;

enum { QUANTIZATION_MAX_BLOCKS = 8 };

/* What a folder's config says of how another tool quantized it. */
typedef struct {
    const Method *method; /* NULL if the folder is not quantized */
    Storage storage;      /* of the layers' matrices, if it is set; the files have the last word */
    Storage experts;      /* if it is set, the experts have this instead */
    int group_size;       /* 0 for a whole row */
    bool varies;          /* some layers have other bits or groups */
    bool zeros_less_one;  /* GPTQ's first format */
    bool scatters;        /* activation order */
    char unsupported[32]; /* an algorithm that is refused if a module turns out to be quantized */

    bool has_minifloats;                        /* some modules are fp8 or fp4 */
    ScaleBlock blocks[QUANTIZATION_MAX_BLOCKS]; /* that those in fp8 may have */
    int block_count;
} Quantization;
