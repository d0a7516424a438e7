/* The kernels in device/, as C calls them: what all share, and those that work on plain rows. The others have
 * headers beside this one. Each call queues one launch, of a size that is not 0. Pointers are the GPU's.
 *
 * Rows are padded with zeros to a multiple of PANEL_ROWS elements. Kernels read the padding, and keep it
 * zero in any row that is finite. */
#pragma once

#include "common/tensor/maths.h"
#include "kernels/batch.h"
#include "kernels/buffer.h"
#include "kernels/cuda/sizes.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { RUN_ROWS = 64 }; /* of a prompt, that one block takes */

/* A Buffer. `data` is NULL for one that is absent. */
typedef struct {
    void *data;
    Dtype dtype;
    int columns, stride;
} Rows;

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
    const int32_t *first_padding; /* the row where Batch.padding begins, or INT32_MAX */
    const BatchOutput *outputs;
    const int32_t *histories;
    const uint32_t *masks;
    const TokenBias *biases;
} StepView;

typedef struct {
    cudaStream_t stream;
    int multiprocessors;
    int shared_bytes;   /* the most that a block may ask for */
    void *scratch;      /* of use within one operation */
    unsigned *arrivals; /* counters, which are 0 between kernels */
} Queue;

/* Kernels cut a sum across blocks until there are about this many blocks for each multiprocessor. A Queue
 * has as many counters. */
enum { BLOCKS_WANTED = 4 };

/* ---- rows.cu ---- */

/* An AddOp if there is a partial, then a NormOp if there is a weight. */
typedef struct {
    Rows residual, partial, biases[2], positions;
    bool overwrite;
    float multiplier;
    Rows weight, bias, output;
    Rows second_output; /* gets the same, in its own type; may be absent */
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

cudaError_t launch_activate(const Queue *, int rows, Activation, bool gated, float limit, Rows input,
                            Rows output);
cudaError_t launch_gate(const Queue *, int rows, Rows values, Rows logits);
cudaError_t launch_keep_outputs(const Queue *, StepView, int outputs, Rows buffer);

/* Copies the input's columns, which are floats. With a stride of 0, every row gets the same. */
cudaError_t launch_copy(const Queue *, int rows, Rows input, Rows output);

/* Each of the output's columns gets the input's that is `lead` to its left, or 0 if there is none. Neither
 * needs to be aligned. */
cudaError_t launch_shift(const Queue *, int rows, Rows input, int lead, Rows output);

/* ---- sample.cu ---- */

/* Needs as much scratch as the logits fill. */
cudaError_t launch_sample(const Queue *, StepView, Range outputs, Rows logits, TokenLogprob *results);

#ifdef __cplusplus
}
#endif
