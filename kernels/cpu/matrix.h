/* Packing matrices into the panels that kernels.h describes. */
#pragma once

#include "kernels/cpu/kernels.h"

/* Fills in all of `matrix` but its data. `segments` has room for matrix_segments(shape), and
 * `column_groups` for the columns, if the groups are scattered. */
void matrix_lay_out(Matrix *matrix, const MatrixShape *shape, Segment *segments, int32_t *column_groups);

void matrix_pack(Matrix *matrix, const WeightBlock *block);

/* One row's weights. */
void matrix_unpack_row(const Matrix *matrix, int row, double *out);
