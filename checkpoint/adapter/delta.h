/* What LoRA adds to one matrix: a scale times the product of two thin matrices. */
#pragma once

#include "checkpoint/layouts/slice.h"

/* Element (r, c) is element first + r × row_stride + c × column_stride of the stored tensor. */
typedef struct {
    const StoredTensor *stored;
    int64_t first, row_stride, column_stride;
} ThinMatrix;

typedef struct {
    ThinMatrix left;  /* [outputs][rank] */
    ThinMatrix right; /* [rank][inputs] */
    RowRuns rows;     /* where the matrix's rows lie among those of `left`, which may serve fused matrices */
    int rank;         /* 0 for no delta */
    float scale;
} Delta;

/* Adds `rect` of the delta to `weights`, which is row-major. A weight gets the same bits whatever the
 * rectangle and the processor. It takes no memory but the stack, and is safe to call from several threads. */
bool delta_add(const Delta *delta, Rect rect, float *weights, Error *err);
