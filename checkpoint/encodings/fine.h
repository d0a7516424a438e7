/* Reads pieces that have fine scales, from tables or from GGUF's blocks. A scale that is not finite is an
 * input error. */
#pragma once

#include "checkpoint/piece.h"

/* As quantized_copy, for a shape in the piece's own form. */
bool fine_copy(const Piece *piece, Rect wanted, const MatrixShape *shape, WeightBlock *out, Error *err);

/* As quantized_read. */
bool fine_read(const Piece *piece, Rect rect, float *out, size_t pitch, Error *err);
