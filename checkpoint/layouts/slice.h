/* A slice: a stored tensor that holds a rectangle of a logical one, perhaps among the rows of others. */
#pragma once

#include "checkpoint/index.h"
#include "model/families/family.h"

typedef enum {
    ROWS_PLAIN,
    ROWS_ADJACENT_PAIRS,      /* a head's rows i and i + half are its rows 2i and 2i + 1 */
    ROWS_GATE_UP,             /* [gate, up][row] */
    ROWS_GATE_UP_INTERLEAVED, /* [row][gate, up] */
    ROWS_FUSED,               /* as one of the family's Fusions says */
    ROWS_RECURRENT_QKV,       /* [q, k, v][head][channel], of a recurrent mixer */
    ROWS_QKV_STACKED,         /* [q, k, v][head][channel] */
    ROWS_QKV_GROUPED,         /* [KV head][its q heads, k, v][channel] */
    ROWS_QKV_INTERLEAVED,     /* [head][channel][q, k, v] */
    ROWS_QKV_FOUR_BLOCKS,     /* [4][q, v, k][a quarter of the channels] */
} RowOrder;

/* The order in which Hugging Face stores a part. */
RowOrder slice_family_order(const Model *model, Part part);
RowOrder slice_gate_up_order(GateUpOrder order);

/* Of the `stored` rows, a part has runs of `length`. Row i of run k is row first + k × period + i × step. */
typedef struct {
    int64_t stored, first, length, period, step;
} RowRuns;

/* For `rows` of the part, in any order but ROWS_ADJACENT_PAIRS. Those of Q, K and V are whole KV heads'
 * worth. */
RowRuns slice_runs(const Model *model, TensorId tensor, RowOrder order, int rows);

static inline int64_t slice_stored_row(RowRuns runs, int row) {
    return runs.first + row / runs.length * runs.period + row % runs.length * runs.step;
}

typedef struct {
    Piece piece; /* give its rectangle and its stored tensor, and its codes if it is quantized */
    RowOrder order;
    bool transposed;    /* a matrix is stored [inputs][outputs] */
    bool stacked;       /* the stored tensor has a first dimension more, for the experts */
    const char *config; /* the file that the model's sizes came from, for messages */
} Slice;

/* Checks the stored tensor's type and shape, and adds its pieces. Rows past the tensor's last are padding. */
bool slice_add(Index *index, const Model *model, TensorId tensor, const Slice *slice, Error *err);

/* The same without the check, for codes that have had their own. */
bool slice_place(Index *index, const Model *model, TensorId tensor, const Slice *slice, Error *err);

/* The piece that would begin at stored row `row`, for a layout that places the rows itself. */
Piece slice_piece(const Model *model, TensorId tensor, const Slice *slice, int64_t row);

/* The check alone. */
bool slice_check(const Model *model, TensorId tensor, const Slice *slice, Error *err);

/* The shape alone, of a stored tensor of any type. */
bool slice_check_shape(const StoredTensor *stored, const int64_t *shape, int dimensions, const char *config,
                       Error *err);
