/* How a product is cut among blocks and warps, so that it fills the GPU at any shape. */
#pragma once

#include "kernels/cuda/product_kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    PRODUCT_WARPS = 8, /* the most in a block */
    TILED_PANELS = 2,  /* for each warp, so that a read of the input serves two products */
    MOST_STAGES = 4,
    STATIC_SHARED_BYTES = 1024, /* the most that the tiled kernel has beside its stages */
    SUMS_PADDING = 4,           /* floats after a token's sums in shared memory, against bank conflicts */
    SPLITS_AT_ONCE = 4,         /* whose sums a thread loads together, for each of: */
    TOKENS_AT_ONCE = 4,
};

/* A block takes some tokens, some rows of the matrix, and a run of steps along them. */
typedef struct {
    int warps;
    int turns;      /* warps that share their rows, and each take a part of a step */
    int steps;      /* along a whole row */
    int splits;     /* blocks that share those. The last to finish adds up their sums */
    int block_rows; /* of both sides together */
    int row_blocks, token_blocks;
    int stages, shared_bytes; /* of the tiled kernel */
} ProductCut;

/* What a kernel does for one turn, in a matrix's format. */
typedef struct {
    int tokens, columns;
    int weight_bytes; /* that a warp of the tiled kernel keeps in shared memory */
} TurnSizes;

ProductCut cut_narrow_product(const Queue *, const Product *, TurnSizes);

/* It has no warps if the GPU has too little shared memory. */
ProductCut cut_tiled_product(const Queue *, const Product *, TurnSizes);

size_t product_scratch_bytes(const Queue *);

#ifdef __cplusplus
}
#endif
