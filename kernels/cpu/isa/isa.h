/* This instruction set's kernels. CpuKernels says what they do. */
#pragma once

#include "kernels/cpu/isa/lanes.h"

/* One row's activations for up to 32 columns. */
typedef struct {
    float scale;
    int32_t offset; /* the multiple of the codes' sum that undoes the weights' bias */
    float total;    /* minus the sum of the segment's activations up to here, for the zero points */
    union {
        Code codes[GROUP_COLUMNS];   /* for int8 weights */
        int8_t bytes[GROUP_COLUMNS]; /* for int4 */
    };
} Group;

void KERNEL(quantize)(const MatmulJob *job, int first_row);
void KERNEL(matmul_dequantize)(const MatmulJob *job, Range task);
void KERNEL(matmul_integer)(const MatmulJob *job, Range task);
void KERNEL(matmul_float)(const MatmulJob *job, Range task);
void KERNEL(store)(const StoreOp *op, const RowRun *run);
void KERNEL(attend)(const AttendOp *op, const RowRun *run, int kv_head, float *scores);
void KERNEL(add)(const AddOp *op, int row, int position);
void KERNEL(norm)(const NormOp *op, int row);
void KERNEL(activate)(const ActivateOp *op, int row);
float KERNEL(maximum)(const float *values, int count);
double KERNEL(exponentials)(const float *values, int count, float shift, float scale, float *out);

/* out = in / its root mean square × weight. `out` may be `in`. */
void KERNEL(rms_norm)(const float *in, const float *weight, int count, float epsilon, float *out);
