/* A checkpoint as an index of logical tensors. Each is a list of pieces, whatever wrote the files. */
#pragma once

#include "checkpoint/store.h"
#include "model/model.h"

/* Element (r, c) of `rect` is element first + r × row_stride + c × column_stride of the stored tensor,
 * counting r and c from the rectangle's corner. One of the strides is 1. */
typedef struct {
    Rect rect;
    const StoredTensor *stored;
    int64_t first, row_stride, column_stride;
} Piece;

typedef struct {
    Piece *pieces;
    size_t count, capacity;
} PieceList;

/* Starts as {0}. A layout fills the store first, and then adds pieces. */
typedef struct {
    Store store;
    PieceList *tensors; /* by model_tensor_slot */
    int slots;
} Index;

bool index_add(Index *index, const Model *model, TensorId tensor, const Piece *piece, Error *err);

/* Proves that the pieces cover every element of every tensor of the model exactly once. */
bool index_check(Index *index, const Model *model, Error *err);

/* The tensor's first piece. Only after index_check. */
const Piece *index_first_piece(const Index *index, TensorId tensor);

/* Copies `rect` of a logical tensor into `out` as row-major floats, whichever files hold it. Reads only the
 * bytes inside `rect`. Safe to call from several threads. */
bool index_read(const Index *index, TensorId tensor, Rect rect, float *out, Error *err);

void index_free(Index *index);
