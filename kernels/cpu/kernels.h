/* The single-threaded kernels. The sources in isa/ are compiled once for each instruction set. */
#pragma once

#include "kernels/backend.h"

enum {
    CACHE_LINE = 64,
    LANES = 16,
    QUAD = 4,           /* adjacent int8 weights of one row, which one instruction multiplies and sums */
    GROUP_COLUMNS = 32, /* activations that share a scale, at most. Groups restart at each segment */
    WORD_BYTES = LANES * QUAD, /* 32 bits of codes for each row of a panel */
    SCALE_BYTES = LANES * sizeof(float),
    ZERO_BYTES = LANES * sizeof(uint16_t),
    FP8_PAIR_BYTES = 2 * LANES,
    MAX_TILE_PANELS = 4,
    MAX_TILE_ROWS = 6,
    WIDENED_FLOATS = 65536, /* weights that a thread holds in fp32 at a time */
};
_Static_assert((int)LANES == (int)PANEL_ROWS && (int)LANES == (int)PAGE_TOKENS,
               "a panel or a page is a vector");

/* A unit's sum is rounded to a multiple of 2^-26. Doubles add such numbers exactly below 2^27. */
enum { UNIT_FRACTION_BITS = 26, UNIT_INTEGER_BITS = 27 };

typedef struct {
    int begin, count;
    size_t offset; /* of its codes, in a panel */
    bool ends_unit;
} Segment;

typedef enum {
    MATMUL_FLOAT,
    MATMUL_INTEGER,
    MATMUL_DEQUANTIZE,
    MATMUL_FINE,
    MATMUL_FP8,
    MATMUL_KERNELS
} MatmulKernel;

/* Rows are packed in panels of 16 that lie across a vector's lanes, so every output adds its terms in column
 * order, whatever the tile and however wide the registers.
 *   floats: [column][16 rows]
 *   codes:  for each segment, 16 fp32 scales, 16 fp16 zero points if there are any, and [word][16 rows]
 *   fp8:    for each segment, 16 fp32 scales and [pair of columns][16 rows][2]
 *   with fine scales: see fine.h
 * Scattered groups have all their scales and zero points at the panel's start. Codes are held plus
 * code_bias, and so are scattered zero points. */
struct Matrix {
    MatrixShape shape;
    MatmulKernel kernel;
    int panels;
    size_t panel_bytes, scale_bytes; /* the latter of one group, zero points included */
    char *data;
    Segment *segments;
    int segment_count, group_count; /* the latter of activations */
    int32_t *column_groups;
};

/* Whether its kernel takes the input in groups of 8-bit integers. */
static inline bool matrix_quantizes_input(const Matrix *matrix) {
    return matrix->kernel == MATMUL_INTEGER || matrix->kernel == MATMUL_FINE;
}

static inline int code_bias(Dtype dtype) {
    return dtype == DTYPE_INT8 ? 128 : dtype == DTYPE_INT4 ? 8 : 0;
}

/* Where a segment's column lies among its words, and in its word. A word's four bytes hold four columns. With
 * 4-bit codes, their high halves hold the next four. */
static inline size_t word_offset(int column, int bits) {
    return (size_t)(column * bits) / 32 * WORD_BYTES;
}

static inline int code_shift(int column, int bits) {
    int byte = column & (QUAD - 1), high_half = bits == 4 ? column & QUAD : 0;
    return byte * 8 + high_half;
}

/* Where a group's scales lie in a panel. */
static inline size_t group_offset(const Matrix *matrix, int group) {
    return matrix->shape.scattered_groups ? (size_t)group * matrix->scale_bytes
                                          : matrix->segments[group].offset - matrix->scale_bytes;
}

/* [page][head], each being the keys as [channel][16 positions], and then the values as
 * [run of 16 channels][16 positions][16 channels]. Both are thus panels to the float kernel. */
struct KvCache {
    KvShape shape;
    size_t key_bytes, head_bytes;
    char *data;
};

/* A matrix's panels are cut into MAX_TILE_PANELS runs, and a task takes the same range of each. A thread that
 * does adjacent tasks thus reads a few long streams, which is faster than one, or than many short ones. */
static inline int matrix_run(const Matrix *matrix) {
    return CEIL_DIV(matrix->panels, MAX_TILE_PANELS);
}

/* Some rows of a matrix, from a multiple of LANES, as a matrix. */
static inline Matrix matrix_rows(const Matrix *matrix, Range rows) {
    Matrix view = *matrix;
    view.data += (size_t)(rows.begin / LANES) * matrix->panel_bytes;
    view.shape.rows = rows.count;
    view.panels = CEIL_DIV(rows.count, LANES);
    return view;
}

/* A MatmulOp, with its quantized input for the integer kernel. */
typedef struct {
    const MatmulOp *op;
    void *groups;
    float *widened; /* the thread's room for WIDENED_FLOATS */
    /* For an expert, whose rows are some of the step's, and whose task is followed by another matrix's: */
    const int32_t *partial_rows; /* where each row goes in a partial; NULL for its own place */
    ptrdiff_t next_weights; /* bytes from this task's weights to the next's; 0 if they follow in each run */
} MatmulJob;

/* The same numbers, from one row and one column on. */
static inline Buffer buffer_from(const Buffer *buffer, int row, int column) {
    Buffer view = *buffer;
    view.data =
        (char *)buffer->data + ((size_t)row * (size_t)buffer->stride + (size_t)column) * buffer->element_size;
    view.rows -= row;
    view.columns -= column;
    return view;
}

/* Some adjacent rows of one sequence. */
typedef struct {
    Range rows;
    int position; /* of the first */
    const int32_t *pages[STATE_KINDS];
} RowRun;

/* A sequence's part of a step, for a RecurOp. */
typedef struct {
    Range rows;
    int slot;             /* that it starts from; NO_SLOT for zeros */
    const int32_t *saves; /* the batch's */
} RecurrentRun;

/* The kernels that read entries widen a block of them at a time. An attention task has up to ENTRY_QUERIES
 * queries, which lie across the lanes. */
enum { ENTRY_BLOCK = 8 * MAX_TILE_ROWS, ENTRY_QUERIES = 2 * LANES };

static inline size_t entry_scratch_floats(int widest_entry) {
    return (size_t)(MAX_INDEX_HEADS + ENTRY_BLOCK) * (size_t)(ROUND_UP(widest_entry, LANES) + LANES);
}

/* A sum of weights from 0 to 1. Each is rounded to a multiple of 2^-59, and cut into pieces of 20 bits.
 * Doubles add 2^22 of those exactly, so the sum is the same however its terms are grouped. */
enum { WEIGHT_PIECES = 3 };

typedef struct {
    double pieces[WEIGHT_PIECES]; /* the coarsest first */
} WeightSum;

typedef struct {
    const char *name;
    int integer_tile_rows;
    size_t group_bytes; /* of one row's quantized group */

    /* Quantizes one tile's rows. There are as few tiles as hold the rows, at integer_tile_rows each. */
    void (*quantize)(const MatmulJob *, int tile);
    /* Lays out some rows that were each quantized alone, in `groups_a_row` groups, as `quantize` would have.
     */
    void (*gather)(const void *quantized, int groups_a_row, const int32_t *rows, int count, void *out);
    void (*matmul[MATMUL_KERNELS])(const MatmulJob *, Range of_each_run);

    void (*store)(const StoreOp *, const RowRun *);
    /* A KV head's queries go in tiles, and this takes one of `parts` even shares of those. `scores` has room
     * for MAX_TILE_ROWS rows of attention_stride(the last position + 1). */
    void (*attend)(const AttendOp *, const RowRun *, int kv_head, int part, int parts, float *scores);

    /* The three rounds of a RecurOp. A range of channels begins at a multiple of LANES. */
    void (*convolve)(const RecurOp *, const RecurrentRun *, Range channels);
    void (*scan)(const RecurOp *, const RecurrentRun *, int value_head);
    void (*gate_and_norm)(const RecurOp *, int row);

    /* In these, `at` is the run that has the row, and `scratch` has entry_scratch_floats. */
    void (*place)(const PlaceOp *, int row, const RowRun *at);
    void (*compress)(const CompressOp *, int row, const RowRun *at);
    /* Writes scores[key] for each of the keys. */
    void (*score_keys)(const ChooseOp *, int row, const RowRun *at, Range keys, float *scratch,
                       float *scores);
    /* The queries of a run are numbered by row and then by head. Those of a row that has a choice go alone.
     */
    void (*attend_entries)(const AttendEntriesOp *, const RowRun *, Range queries, float *scratch);

    void (*merge)(const MergeOp *, int row);
    void (*spread)(const SpreadOp *, int row);
    void (*gate)(const GateOp *, int row);
    void (*add)(const AddOp *, int row, int position);
    void (*scale)(const ScaleOp *, int row);
    void (*norm)(const NormOp *, int row);
    void (*square_heads)(const WideNormOp *, int row);
    void (*norm_heads)(const WideNormOp *, int row);
    void (*activate)(const ActivateOp *, int row);

    /* Both arrays are padded to whole vectors. */
    float (*maximum)(const float *values, int count); /* NaN if any value is not finite */
    /* out = exp((values - shift) × scale), which must be at most 1. Returns the sum. */
    double (*exponentials)(const float *values, int count, float shift, float scale, float *out);
    /* The same, with a sum that does not depend on the order of the values. */
    WeightSum (*weigh)(const float *values, int count, float shift, float scale, float *out);
    void (*sigmoids)(const float *values, int count, float scale, float *out);   /* of values × scale */
    void (*softpluses)(const float *values, int count, float scale, float *out); /* likewise */
    float (*sum_below)(const float *values, int count, float limit);             /* its padding must be 0 */
} CpuKernels;

extern const CpuKernels kernels_avx512, kernels_avx2, kernels_neon, kernels_portable;

static inline float *buffer_floats(const Buffer *buffer, int row) {
    return (float *)buffer->data + (size_t)row * (size_t)buffer->stride;
}

static inline double *buffer_doubles(const Buffer *buffer, int row) {
    return (double *)buffer->data + (size_t)row * (size_t)buffer->stride;
}

static inline float *head_floats(HeadColumns heads, int row, int head) {
    return buffer_floats(heads.buffer, row) + heads.first + head * heads.step;
}

static inline int run_position(const RowRun *run, int row) {
    return run->position + row - run->rows.begin;
}

/* The entries that exist at a position. */
static inline int entries_at(const EntryCache *cache, int position) {
    return cache->rows ? (position + 1) / cache->group : 0;
}

/* Whether a query at this position reads only some of the distant entries. */
static inline bool has_choice(const AttendEntriesOp *op, int position) {
    return op->chosen && entries_at(&op->distant, position) > op->chosen->columns;
}

/* A power of two that makes a unit's sum, in multiples of 2^-26, overflow a float if the total might not be
 * exact. */
static inline float unit_guard(int total_units) {
    _Static_assert(UNIT_FRACTION_BITS + UNIT_INTEGER_BITS + 75 == 128, "floats overflow at 2^128");
    int unit_bits = total_units > 1 ? 32 - __builtin_clz((unsigned)total_units - 1) : 0;
    return (float)(1u << unit_bits) * 0x1p75f;
}

static inline size_t attention_stride(int positions) {
    return (size_t)(CEIL_DIV(positions, LANES) + MAX_TILE_PANELS) * LANES;
}
