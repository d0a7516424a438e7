/* Stored int8: a weight is its code times a scale. */
#pragma once

#include "checkpoint/piece.h"
#include "common/weights.h"

/* Fills what the piece holds of `wanted`, a block of a matrix of `shape`, with the stored codes and scales.
 * The piece's scales must not change inside the shape's segments. A scale that is not finite is an input
 * error. */
bool int8_read(const Piece *piece, Rect wanted, const MatrixShape *shape, WeightBlock *out, Error *err);

/* The weights of `rect`, which lies inside the piece. The rows of `out` are `pitch` elements apart. */
bool int8_read_floats(const Piece *piece, Rect rect, float *out, size_t pitch, Error *err);
