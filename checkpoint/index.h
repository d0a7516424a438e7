/* A checkpoint as an index of logical tensors. Each is a list of pieces, whatever wrote the files. */
#pragma once

#include "checkpoint/piece.h"
#include "common/tensor/weights.h"
#include "model/model.h"

typedef struct {
    Piece *pieces;
    size_t count, capacity;
    bool copies; /* each piece is all of a vector, which is their mean */
} PieceList;

/* Starts as {0}. A layout fills the store first, and then adds pieces. */
typedef struct {
    Store store;
    const Model *model; /* whose slots these are: */
    PieceList *tensors; /* by model_tensor_slot */
    int slots;
    int tp, pp; /* that the files were written for; 0 means 1 */
} Index;

bool index_add(Index *index, const Model *model, TensorId tensor, const Piece *piece, Error *err);

/* Adds one of several whole copies of a vector that training let drift apart. */
bool index_add_copy(Index *index, const Model *model, TensorId tensor, const Piece *piece, Error *err);

/* Proves that the pieces cover every element of every tensor of the model exactly once, and sets the
 * model's storage. */
bool index_check(Index *index, Model *model, Error *err);

/* The tensor's first piece. Only after index_check. */
const Piece *index_first_piece(const Index *index, TensorId tensor);

/* Copies `rect` of a logical tensor into `out` as row-major floats, whichever files hold it. Reads only the
 * bytes inside `rect`. A weight that is not finite is an input error. Safe to call from several threads. */
bool index_read(const Index *index, TensorId tensor, Rect rect, float *out, Error *err);

/* For a tied model whose files hold a head all the same, once the pieces of both are added. */
bool index_untie_if_different(const Index *index, Model *model, Error *err);

/* For a float type. */
bool index_is_stored_as(const Index *index, TensorId tensor, Dtype dtype);

/* The same as index_read for a tensor that is stored in the shape's float type, or whose storage is the
 * shape's form: its very bits, and any scales, as a block of a matrix of `shape`. */
bool index_copy(const Index *index, TensorId tensor, Rect rect, const MatrixShape *shape, WeightBlock *out,
                Error *err);

void index_free(Index *index);
