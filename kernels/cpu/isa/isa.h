/* This instruction set's kernels. CpuKernels says what they do. */
#pragma once

#include "kernels/cpu/isa/lanes.h"

/* One row's activations for up to 32 columns. */
typedef struct {
    float scale;
    int32_t offset; /* the multiple of the codes' sum that undoes the weights' bias */
    float total;    /* minus the sum of the segment's activations up to here, for the zero points */
    int8_t codes[GROUP_COLUMNS];
} Group;

/* Writes a segment of one panel in fp32. */
typedef void WidenSegment(const Matrix *matrix, const Segment *segment, const char *panel, float *out);
bool KERNEL(can_widen)(const Matrix *matrix);
void KERNEL(matmul_widened)(const MatmulJob *job, Range task, WidenSegment *widen);

void KERNEL(quantize)(const MatmulJob *job, int first_row);
void KERNEL(gather)(const void *quantized, int groups_a_row, const int32_t *rows, int count, void *out);
void KERNEL(matmul_dequantize)(const MatmulJob *job, Range task);
void KERNEL(matmul_integer)(const MatmulJob *job, Range task);
void KERNEL(matmul_float)(const MatmulJob *job, Range task);
void KERNEL(store)(const StoreOp *op, const RowRun *run);
void KERNEL(attend)(const AttendOp *op, const RowRun *run, int kv_head, float *scores);
void KERNEL(add)(const AddOp *op, int row, int position);
void KERNEL(scale)(const ScaleOp *op, int row);
void KERNEL(norm)(const NormOp *op, int row);
void KERNEL(square_heads)(const WideNormOp *op, int row);
void KERNEL(norm_heads)(const WideNormOp *op, int row);
void KERNEL(activate)(const ActivateOp *op, int row);
float KERNEL(maximum)(const float *values, int count);
double KERNEL(exponentials)(const float *values, int count, float shift, float scale, float *out);
void KERNEL(sigmoids)(const float *values, int count, float scale, float *out);
float KERNEL(sum_below)(const float *values, int count, float limit);

/* out = in / its root mean square × weight. `weight` may be NULL, and `out` may be `in`. */
void KERNEL(rms_norm)(const float *in, const float *weight, int count, float epsilon, float *out);
