/* Weights on their way from a checkpoint to a backend. */
#pragma once

#include "common/base.h"
#include "common/dtype.h"

enum {
    SEGMENT_COLUMNS = 128, /* that share an int8 scale, at most */
    PANEL_ROWS = 16,       /* a backend pads a matrix's rows to a multiple of this */
};

/* A rank's part of a matrix. A matrix that ranks cut by columns is summed in units, which no cut divides.
 * Segments restart at each unit, so no rank needs another's columns to quantize its own. They also end
 * wherever a stored scale may change, which may be after any number of columns. */
typedef struct {
    Dtype dtype;
    int rows, columns;
    int unit;          /* columns in each, but perhaps the last; 0 if the matrix is cut by rows */
    int first_column;  /* of the whole matrix, where this part begins */
    int scale_columns; /* a stored scale may change at each multiple of this, in the whole matrix; or 0 */
} MatrixShape;

/* Some whole rows of a matrix. */
typedef struct {
    Range rows;
    void *values;   /* [rows][columns] of the matrix's dtype */
    float *scales;  /* int8 only: [rows][segments]. A weight is its value, -128 included, times its scale */
    float *scratch; /* [rows][columns], which whoever fills the block may use */
} WeightBlock;

size_t dtype_size(Dtype dtype);

/* Where the unit or the segment that starts at column `begin` ends. */
int matrix_unit_end(const MatrixShape *shape, int begin);
int matrix_segment_end(const MatrixShape *shape, int begin);

int matrix_segments(const MatrixShape *shape);

/* What a backend needs to hold the matrix. */
uint64_t matrix_bytes(const MatrixShape *shape);
