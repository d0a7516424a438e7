#pragma once

#include "model/model.h"

typedef struct Method Method; /* see method.h */

/* What a folder's config says of how another tool quantized it. */
typedef struct {
    const Method *method; /* NULL if the folder is not quantized */
    Storage storage;      /* of the layers' matrices; the files have the last word */
    int group_size;       /* 0 for a whole row */
    bool varies;          /* some layers have other bits or groups */
    bool zeros_less_one;  /* GPTQ's first format */
    bool scatters;        /* activation order */
} Quantization;
