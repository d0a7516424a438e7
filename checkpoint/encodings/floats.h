/* Floats as files store them, and the types in which a replica holds them. */
#pragma once

#include "checkpoint/piece.h"
#include "common/tensor/weights.h"

/* Copies what a piece of fp32, fp16 or bf16 holds of `wanted` into `out`, which is all of `wanted` in that
 * type. A weight that is not finite is an input error. */
bool floats_copy(const Piece *piece, Rect wanted, void *out, Error *err);

/* The same, widened, for a `rect` that lies inside the piece. The rows of `out` are `pitch` elements apart.
 */
bool floats_read(const Piece *piece, Rect rect, float *out, size_t pitch, Error *err);
