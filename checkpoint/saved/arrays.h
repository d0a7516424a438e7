/* Turns a block of weights into the bytes of saved arrays. */
#pragma once

#include "checkpoint/saved/format.h"

/* The block's rows of an array that pieces of this shape have. They may be in the block's scratch, and so
 * last only until the next call. */
void *saved_array_rows(const MatrixShape *shape, const WeightBlock *block, ArrayKind kind);
