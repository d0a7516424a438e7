/* The kernels that multiply by matrices, on the terms of kernels.h. */
#pragma once

#include "kernels/cuda/route_kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { MATMUL_MAX_ROWS = 64 }; /* of input, for our own kernels */

typedef struct {
    PackedMatrix matrix;
    Rows input, bias, output;
    int rows;  /* at most MATMUL_MAX_ROWS, unless the matrix is fp32 */
    int width; /* columns that it writes: the matrix's rows, with as much of their padding as the output has
                */
    bool accumulate;
} Matmul;
cudaError_t launch_matmul(const Queue *, const Matmul *);
size_t matmul_scratch_bytes(const Queue *);

enum { FEW_TILE_PAIRS = 8, MANY_TILE_PAIRS = 32 };

/* For each pair, and each of one or two groups: output[pair][from group × width] = its expert's matrix × its
 * input + bias, and then zeros up to `width`. */
typedef struct {
    const PackedExpert *groups[2];
    Rows biases[2];
    int group_count, width;
    PackedMatrix form; /* its dtype, its fine form, whether it is mixed, and the widest stride */
    Rows input, output;
    bool input_by_pair; /* or else by row */
    /* Unless this is 0, there are no choices. So many rows go through every member, each of which has its own
     * columns of the input and the output, a step apart. Of the Routes, only the counts are read. */
    int unrouted_rows, input_step, output_step;
} GroupedMatmul;
cudaError_t launch_grouped_matmul(const Queue *, Routes, const GroupedMatmul *);

#ifdef __cplusplus
}
#endif
