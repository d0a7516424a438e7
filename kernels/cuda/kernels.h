/* The kernels in device/, as C calls them. Each call queues one launch, of a size that is not 0. Pointers are
 * the GPU's.
 *
 * Rows are padded with zeros to a multiple of PANEL_ROWS elements. Kernels read the padding, and keep it
 * zero in any row that is finite. */
#pragma once

#include "kernels/cuda/plugin.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    MATMUL_MAX_ROWS = 64, /* of input, for our own kernels */
    LANE_BITS = 128,      /* of a row of weights, that a thread loads at once */
    RUN_ROWS = 64,        /* of a prompt, that one block attends for */
};

/* A Buffer. `data` is NULL for one that is absent. */
typedef struct {
    void *data;
    Dtype dtype;
    int columns, stride;
} Rows;

/* Two fp16: weight = (code / code_divisor - zero) × scale. The divisor makes the scale about as large as
 * its weights, so it is precise in fp16 wherever they are. An fp8 code has no zero. */
typedef struct {
    uint16_t scale, zero;
} PackedScale;

static inline int code_divisor(Dtype dtype) {
    return dtype == DTYPE_FP8 ? 256 : dtype == DTYPE_INT8 ? 128 : dtype == DTYPE_INT4 ? 16 : 1;
}

/* What a matrix with fine scales has besides its codes. device/fine_formats.cuh says how they lie. */
typedef struct {
    FineForm form;
    void *fines, *coarse;
    int lead;      /* columns of padding before the first, which make each run begin with a fine group */
    int first_run; /* where its first run is among those that share a coarse scale */
} PackedFine;

/* [rows][stride], both padded, as cuBLAS takes floats. Codes are unsigned, and a low nibble comes first.
 * With fine scales, `groups` counts a row's coarse scales, and the other fields about groups are not used. */
typedef struct {
    void *values;
    Dtype dtype;
    int rows, columns, stride;
    /* The rest is for codes: */
    PackedScale *scales; /* [panel][groups][8][2]: those of rows q and q + 8 are neighbours */
    int groups;
    int32_t *column_groups; /* [stride]; or NULL, and a column's group is column >> group_shift */
    int group_shift;
    bool mixed; /* a group may change within LANE_BITS */
    /* The low bytes of the levels in fp16, then the high ones. With fine scales, a level needs only one byte:
     * iq4's plus 128, or the high byte of an E2M1's over its divisor. */
    uint32_t level_bytes[2][LEVELS / 4];
    PackedFine fine;
} PackedMatrix;

/* [page][head][keys, values][PAGE_TOKENS][stride] of fp16. */
typedef struct {
    uint16_t *data;
    int heads, head_size, stride;
    StateKind kind;
} PagedCache;

typedef struct {
    int32_t token, position;
    int32_t pages, window_pages; /* where its sequence's page tables start in `page_tables` */
    int32_t sequence, save;      /* its place in `sequences`; and as in Batch.saves */
} StepRow;

typedef struct {
    Range rows;
    int32_t slot;            /* that it starts from; NO_SLOT at position 0 */
    int32_t overwriting_row; /* that saves to that slot, or -1 */
} StepSequence;

/* The batch. Where its arrays lie depends only on its counts of rows and outputs. */
typedef struct {
    const StepRow *rows;
    const StepSequence *sequences; /* as many as rows; those past the batch's are empty */
    const Range *runs; /* of rows: first each that decodes or is a draft, then the prompts cut to RUN_ROWS */
    const int32_t *output_rows, *page_tables;
    const BatchOutput *outputs;
    const int32_t *histories;
    const uint32_t *masks;
    const TokenBias *biases;
} StepView;

typedef struct {
    cudaStream_t stream;
    int multiprocessors;
    void *scratch;      /* of use within one operation */
    unsigned *arrivals; /* counters, which are 0 between kernels */
} Queue;

/* Kernels cut a sum across blocks until there are about this many blocks for each multiprocessor. A Queue
 * has as many counters. */
enum { BLOCKS_WANTED = 4 };

/* ---- rows.cu ---- */

cudaError_t launch_embed(const Queue *, StepView, int rows, PackedMatrix table, int first_token, Rows output);

/* An AddOp if there is a partial, then a NormOp if there is a weight. */
typedef struct {
    Rows residual, partial, biases[2], positions;
    bool overwrite;
    float multiplier;
    Rows weight, bias, output;
    NormKind kind;
    float epsilon;
} AddNorm;
cudaError_t launch_add_norm(const Queue *, StepView, int rows, const AddNorm *);

/* `by` may be absent. */
cudaError_t launch_scale(const Queue *, int rows, Rows values, float multiplier, Rows by, float cap);

cudaError_t launch_angles(const Queue *, StepView, int rows, Rows frequencies, float magnitude, int group,
                          Rows angles);

/* A WideNormOp. */
typedef struct {
    Rows qkv, squares, query_norm, key_norm;
    Range heads, kv_heads;
    int head_size, all_heads, all_kv_heads;
    bool copies_first_kv_head;
    float epsilon;
} WideNorm;
cudaError_t launch_square_heads(const Queue *, int rows, const WideNorm *);
cudaError_t launch_norm_heads(const Queue *, int rows, const WideNorm *);

typedef struct {
    Rows qkv, query_norm, key_norm, angles;
    PagedCache cache;
    int heads;
    float epsilon;
    RotaryPairing pairing;
    bool norms_values;
} RotateStore;
cudaError_t launch_rotate_store(const Queue *, StepView, int rows, const RotateStore *);

cudaError_t launch_activate(const Queue *, int rows, Activation, bool gated, float limit, Rows input,
                            Rows output);
cudaError_t launch_gate(const Queue *, int rows, Rows values, Rows logits);
cudaError_t launch_keep_outputs(const Queue *, StepView, int outputs, Rows buffer);

/* Copies the input's columns, which are floats. With a stride of 0, every row gets the same. */
cudaError_t launch_copy(const Queue *, int rows, Rows input, Rows output);

/* Each of the output's columns gets the input's that is `lead` to its left, or 0 if there is none. Neither
 * needs to be aligned. */
cudaError_t launch_shift(const Queue *, int rows, Rows input, int lead, Rows output);

/* Writes some rows of a quantized matrix to the scratch, as [rows][stride] of fp16. */
cudaError_t launch_dequantize(const Queue *, PackedMatrix, Range rows);

/* Puts scales in their places. They start at `first`, counting as in [rows][groups]. */
cudaError_t launch_place_scales(const Queue *, PackedMatrix, size_t first, int count,
                                const PackedScale *scales);

/* ---- fine_rows.cu ---- */

/* One row's run, on its way to the GPU. */
typedef struct {
    uint8_t codes[FINE_RUN_COLUMNS];
    uint8_t fines[4], coarse[4]; /* in each, the scales and then the minimums */
} StagedRun;

/* How much of a StagedRun a form uses. */
typedef struct {
    int bits;                                  /* of a code */
    bool levels;                               /* the codes choose among some */
    int fines, fine_size, coarse, coarse_size; /* how many numbers, and the bytes of one */
} RunSizes;

/* Packs runs into their places. They start at `first`, counting as in [rows][runs]. */
cudaError_t launch_place_runs(const Queue *, PackedMatrix, RunSizes, size_t first, int count,
                              const StagedRun *staged);

/* launch_embed and launch_dequantize call these for a matrix with fine scales. A table has no lead, and
 * `rows` are whole panels. */
cudaError_t launch_embed_fine(const Queue *, StepView, int rows, PackedMatrix table, int first_token,
                              Rows output);
cudaError_t launch_dequantize_fine(const Queue *, PackedMatrix, Range rows);

/* ---- matmul.cu ---- */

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

/* ---- route.cu and experts.cu ---- */

/* A pair is a row and an expert that it chose. Its number is row × chosen + the place of that choice. */
typedef struct {
    int32_t expert;
    float weight;
} PairChoice;

/* Some of the pairs of one expert. */
typedef struct {
    int32_t expert;
    Range places; /* in `sorted`; none in a tile that the step does not need */
} PairTile;

/* Where the rows go. It stays on the GPU, so that a graph can replay a step whatever the rows choose. */
typedef struct {
    int chosen;
    PairChoice *choices; /* by pair */
    int32_t *sorted;     /* the pairs of the experts that the rank has a part of, by expert */
    PairTile *tiles;
    int tile_count, tile_pairs; /* enough for any choices, and the most in one */
} Routes;

typedef struct {
    Routing routing;
    Rows logits, correction, scales, table;
} RouteWork;

/* The rank's part of an expert's matrix. */
typedef struct {
    PackedMatrix packed;
    bool begins; /* it has the matrix's first column */
} PackedExpert;

cudaError_t launch_route(const Queue *, StepView, int rows, const RouteWork *, Routes);
cudaError_t launch_sort_pairs(const Queue *, int rows, const PackedExpert *downs, int experts, Routes);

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

/* output[row] (+)= the weighted sum of its pairs' `products` and their experts' biases. */
typedef struct {
    const PackedExpert *downs;
    Rows products, bias, output;
    bool accumulate;
} Combination;
cudaError_t launch_combine(const Queue *, int rows, Routes, const Combination *);

/* ---- attention.cu and attention_wide.cu ---- */

enum { TENSOR_CORE_HEAD_SIZE = 256 }; /* a warp's registers hold the sums of no larger head */

typedef struct {
    Rows qkv, slopes, sinks, output;
    PagedCache cache;
    int heads, group, group_offset, window;
    float scale;
} Attention;
cudaError_t attention_prepare(void);
/* `context` is the longest that any step will have. */
cudaError_t launch_attend_decode(const Queue *, StepView, Range runs, int context, const Attention *);
cudaError_t launch_attend_prefill(const Queue *, StepView, Range runs, const Attention *);
/* For larger heads, in prefill and in decode. */
cudaError_t launch_attend_wide(const Queue *, StepView, int rows, const Attention *);
size_t attention_scratch_bytes(const Queue *);

/* ---- sample.cu ---- */

/* Needs as much scratch as the logits fill. */
cudaError_t launch_sample(const Queue *, StepView, Range outputs, Rows logits, TokenLogprob *results);

#ifdef __cplusplus
}
#endif
