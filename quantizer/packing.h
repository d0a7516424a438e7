/* Rounds a layer's matrices, and packs them as AutoAWQ's GEMM layout has them. */
#pragma once

#include "quantizer/layer.h"

enum { AWQ_WORD_ROWS = 8 }; /* outputs in each word of codes or zero points */

/* A stored matrix, which may be Q, K and V fused. The arrays start as zeros. */
typedef struct {
    int rows;
    uint32_t *codes;  /* [columns][rows / 8] */
    uint32_t *zeros;  /* [groups][rows / 8] */
    uint16_t *scales; /* [groups][rows], in fp16 */
} Packed;

/* Fills the rows that belong to the part. */
bool packing_add(const FloatLayer *layer, Part part, const Packed *packed, Error *err);
