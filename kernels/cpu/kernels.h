/* The single-threaded kernels. The sources in isa/ are compiled once for each instruction set. */
#pragma once

#include "kernels/backend.h"

enum {
    LANES = 16,
    QUAD = 4,           /* adjacent int8 weights of one row, which one instruction multiplies and sums */
    GROUP_COLUMNS = 32, /* activations that share a scale, at most. Groups restart at each segment */
    MAX_TILE_PANELS = 4,
    MAX_TILE_ROWS = 6,
};
_Static_assert((int)LANES == (int)PANEL_ROWS && (int)LANES == (int)PAGE_TOKENS,
               "a panel or a page is a vector");

/* A unit's sum is rounded to a multiple of 2^-26. Doubles add such numbers exactly below 2^27. */
enum { UNIT_FRACTION_BITS = 26, UNIT_INTEGER_BITS = 27 };

typedef struct {
    int begin, count;
    bool ends_unit;
} Segment;

/* Rows are packed in panels of 16 that lie across a vector's lanes, so every output adds its terms in column
 * order, whatever the tile and however wide the registers.
 *   floats: [column][16 rows]
 *   int8:   for each segment, 16 fp32 scales and then [quad][16 rows][4 columns], as weight + 128 */
struct Matrix {
    MatrixShape shape;
    int panels;
    size_t panel_bytes;
    char *data;
    Segment *segments;
    int segment_count, group_count;
};

/* [page][head], each being the keys as [channel][16 positions], and then the values as
 * [run of 16 channels][16 positions][16 channels]. Both are thus panels to the float kernel. */
struct KvCache {
    KvShape shape;
    size_t key_bytes, head_bytes;
    char *data;
};

/* A MatmulOp, with its quantized input if the matrix is int8. */
typedef struct {
    const MatmulOp *op;
    void *groups;
} MatmulJob;

/* Some adjacent rows of one sequence. */
typedef struct {
    Range rows;
    int position; /* of the first */
    const int32_t *pages;
} RowRun;

typedef struct {
    const char *name;
    int int8_tile_rows;
    size_t group_bytes; /* of one row's quantized group */

    /* Quantizes the rows from `first_row`, a multiple of int8_tile_rows, that fill one tile. */
    void (*quantize)(const MatmulJob *, int first_row);
    void (*matmul_int8)(const MatmulJob *, Range panels);
    void (*matmul_float)(const MatmulJob *, Range panels);

    void (*store)(const StoreOp *, const RowRun *);
    /* `scores` has room for MAX_TILE_ROWS rows of attention_stride(the last position + 1). */
    void (*attend)(const AttendOp *, const RowRun *, int kv_head, float *scores);

    void (*add)(const AddOp *, int row, int position);
    void (*norm)(const NormOp *, int row);
    void (*activate)(const ActivateOp *, int row);

    /* Both arrays are padded to whole vectors. */
    float (*maximum)(const float *values, int count); /* NaN if any value is not finite */
    /* out = exp((values - shift) × scale), which must be at most 1. Returns the sum. */
    double (*exponentials)(const float *values, int count, float shift, float scale, float *out);
} CpuKernels;

extern const CpuKernels kernels_avx512, kernels_avx2, kernels_portable;

static inline float *buffer_floats(const Buffer *buffer, int row) {
    return (float *)buffer->data + (size_t)row * (size_t)buffer->stride;
}

static inline double *buffer_doubles(const Buffer *buffer, int row) {
    return (double *)buffer->data + (size_t)row * (size_t)buffer->stride;
}

static inline size_t attention_stride(int positions) {
    return (size_t)(CEIL_DIV(positions, LANES) + MAX_TILE_PANELS) * LANES;
}
