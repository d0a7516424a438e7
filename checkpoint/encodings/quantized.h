/* Reads quantized pieces, of any encoding. A scale that is not finite is an input error. */
#pragma once

#include "checkpoint/piece.h"
#include "model/model.h"

/* The form that holds the piece exactly. */
Storage quantized_storage(const Codes *codes);

/* Fills what the piece holds of `wanted`, a block of a matrix of `shape`, with the stored codes, scales and
 * zero points. The shape must be able to hold them: no scale may change inside one of its segments. */
bool quantized_copy(const Piece *piece, Rect wanted, const MatrixShape *shape, WeightBlock *out, Error *err);

/* The weights of `rect`, which lies inside the piece. The rows of `out` are `pitch` elements apart. */
bool quantized_read(const Piece *piece, Rect rect, float *out, size_t pitch, Error *err);

/* The groups of some of the columns of a piece whose groups are scattered. */
bool quantized_read_map(const Piece *piece, Range columns, int32_t *out, Error *err);
