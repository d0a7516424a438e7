/* Weights on their way from a checkpoint to a backend. */
#pragma once

#include "common/base.h"
#include "common/tensor/dtype.h"
#include "common/tensor/fine.h"

enum {
    SEGMENT_COLUMNS = 128, /* that share a scale, at most */
    LEVELS = 16,           /* of a type that has them */
    PANEL_ROWS = 16,       /* a backend pads a matrix's rows to a multiple of this */
};

/* A rank's part of a matrix. A matrix that ranks cut by columns is summed in units, which no cut divides.
 * Segments restart at each unit, so no rank needs another's columns to quantize its own. They also end
 * wherever a stored scale may change, which may be after any number of columns.
 *
 * Every quantized encoding maps onto one of these forms without loss. A row has a scale for each group.
 *   int8, int4: weight = (code - zero point) × scale, with codes from -128 to 127, or from -8 to 7
 *   nf4, fp4:   weight = levels[code] × scale, with codes from 0 to 15
 *   fp8:        weight = the code as an E4M3 × scale, and no code is NaN
 * The groups are the segments, unless they are scattered: then each column names its own.
 *
 * A form with fine scales has those in place of groups: see fine.h. Each of its segments keeps within
 * COARSE_COLUMNS, and either starts with a fine group or is the rest of one. */
typedef struct {
    Dtype dtype;
    int rows, columns;
    int unit;             /* columns in each, but perhaps the last; 0 if the matrix is cut by rows */
    int first_column;     /* of the whole matrix, where this part begins */
    int scale_columns;    /* a scale may change at each multiple of this, in the whole matrix; or 0 */
    bool zero_points;     /* int8 and int4: without them, each is 0 */
    int scattered_groups; /* int8 and int4 with zero points: how many a row of the whole matrix has; or 0 */
    FineForm fine;        /* with it, the three above are 0 */
    float levels[LEVELS];
} MatrixShape;

/* Some whole rows of a matrix. */
typedef struct {
    Range rows;
    void *values;  /* [rows][columns] of the matrix's float type, or of int8_t for codes of any size */
    float *scales; /* [rows][groups] */
    int8_t *zeros; /* [rows][groups], if the shape has zero points */
    int32_t *column_groups; /* [columns], if the groups are scattered. Alike in every block of a matrix */
    FineScale *fine;        /* [rows][fine groups], if the shape has them */
    float *scratch;         /* [rows][columns], which whoever fills the block may use */
} WeightBlock;

/* Of one of a WeightBlock's values. */
size_t dtype_size(Dtype dtype);

/* Where the unit or the segment that starts at column `begin` ends. */
int matrix_unit_end(const MatrixShape *shape, int begin);
int matrix_segment_end(const MatrixShape *shape, int begin);

int matrix_segments(const MatrixShape *shape);

/* The scales in a row: 0 for floats, and for a form with fine scales. */
int matrix_groups(const MatrixShape *shape);

/* The fine groups that a row has some columns of, or 0. */
int matrix_fine_groups(const MatrixShape *shape);

/* Which of those a column is in. */
static inline int matrix_fine_group(const MatrixShape *shape, int column) {
    int size = fine_columns(shape->dtype);
    return (shape->first_column + column) / size - shape->first_column / size;
}

/* What a backend needs to hold the matrix. */
uint64_t matrix_bytes(const MatrixShape *shape);
