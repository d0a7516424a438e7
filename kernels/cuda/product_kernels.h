/* The kernels that multiply by matrices, on the terms of kernels.h. */
#pragma once

#include "kernels/cuda/route_kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    TILE_TOKENS = 8, /* that a tensor core takes at once */
    /* That a block takes through one read of its weights. More would spill registers. */
    USUAL_BLOCK_TOKENS = 64,
    MOST_BLOCK_TOKENS = 96,
};

/* What becomes of a product's sums. Where it is gated, there are two sides to the product: gate, and up. */
typedef struct {
    bool applies, gated;
    Activation function;
    float limit;
} Activating;

/* output (+)= activate(input × matrixᵀ + bias), for one matrix or for the members of a group. Where a matrix
 * has fewer rows than the `width`, zeros follow. */
typedef struct {
    PackedMatrix matrix; /* of a group: the form of its members, and the widest stride */
    Rows input, output;
    Rows biases[2]; /* of each side, with a row for each member; may be absent */
    int rows;       /* of the input; in a group, the most that one of the `tiles` has */
    int width;      /* columns that it writes, which may include padding */
    bool accumulate;
    Activating activating;
    int up_row; /* where up begins in a lone matrix that has both sides. A multiple of PANEL_ROWS */

    /* The rest is for a group. */
    const PackedExpert *members[2]; /* of each side */
    int tile_count;
    /* As in Routes, and the output has a row for each pair. Without them, every row goes through every
     * member, each of which has its own columns of the input and the output, a step apart. */
    const PairTile *tiles;
    const int32_t *sorted;
    int row_pairs; /* that share a row of the input */
    int input_step, output_step;
} Product;

/* For a matrix whose product is in that type. A group's leaves the scratch alone. */
cudaError_t launch_fp16_product(const Queue *, const Product *);
cudaError_t launch_bf16_product(const Queue *, const Product *);

/* For a router: a lone matrix, with no activation. */
cudaError_t launch_fp32_product(const Queue *, const Product *);

static inline cudaError_t launch_product(const Queue *queue, const Product *op) {
    return op->matrix.product == DTYPE_FP32   ? launch_fp32_product(queue, op)
           : op->matrix.product == DTYPE_BF16 ? launch_bf16_product(queue, op)
                                              : launch_fp16_product(queue, op);
}

#ifdef __cplusplus
}
#endif
