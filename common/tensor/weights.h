/* Weights on their way from a checkpoint to a backend. */
#pragma once

#include "common/base.h"
#include "common/tensor/dtype.h"

enum {
    SEGMENT_COLUMNS = 128, /* that share a scale, at most */
    LEVELS = 16,           /* of nf4 and fp4 */
    PANEL_ROWS = 16,       /* a backend pads a matrix's rows to a multiple of this */
};

/* A rank's part of a matrix. A matrix that ranks cut by columns is summed in units, which no cut divides.
 * Segments restart at each unit, so no rank needs another's columns to quantize its own. They also end
 * wherever a stored scale may change, which may be after any number of columns.
 *
 * Every quantized encoding maps onto one of these forms without loss. A row has a scale for each group.
 *   int8, int4: weight = (code - zero point) × scale, with codes from -128 to 127, or from -8 to 7
 *   nf4, fp4:   weight = levels[code] × scale, with codes from 0 to 15
 * The groups are the segments, unless they are scattered: then each column names its own. */
typedef struct {
    Dtype dtype;
    int rows, columns;
    int unit;             /* columns in each, but perhaps the last; 0 if the matrix is cut by rows */
    int first_column;     /* of the whole matrix, where this part begins */
    int scale_columns;    /* a scale may change at each multiple of this, in the whole matrix; or 0 */
    bool zero_points;     /* int8 and int4: without them, each is 0 */
    int scattered_groups; /* int8 and int4 with zero points: how many a row of the whole matrix has; or 0 */
    float levels[LEVELS];
} MatrixShape;

/* Some whole rows of a matrix. */
typedef struct {
    Range rows;
    void *values;  /* [rows][columns] of the matrix's float type, or of int8_t for codes of any size */
    float *scales; /* [rows][groups] */
    int8_t *zeros; /* [rows][groups], if the shape has zero points */
    int32_t *column_groups; /* [columns], if the groups are scattered. Alike in every block of a matrix */
    float *scratch;         /* [rows][columns], which whoever fills the block may use */
} WeightBlock;

/* Of one of a WeightBlock's values. */
size_t dtype_size(Dtype dtype);

/* Where the unit or the segment that starts at column `begin` ends. */
int matrix_unit_end(const MatrixShape *shape, int begin);
int matrix_segment_end(const MatrixShape *shape, int begin);

int matrix_segments(const MatrixShape *shape);

/* The scales in a row: 0 for floats. */
int matrix_groups(const MatrixShape *shape);

/* What a backend needs to hold the matrix. */
uint64_t matrix_bytes(const MatrixShape *shape);
