/* Where a quantized piece's codes, scales and zero points are stored. This one description fits every
 * encoding, and quantized.h reads any rectangle through it. */
#pragma once

#include "checkpoint/store.h"
#include "common/tensor/weights.h"

/* Which numbers share one stored element. */
typedef enum {
    PACKED_COLUMNS,            /* adjacent ones of a row, from the lowest bits up; in bytes, of any width */
    PACKED_COLUMNS_HIGH_FIRST, /* the same, but a byte's high half comes first */
    PACKED_ROWS,               /* adjacent ones of a column, in 32 bits */
    PACKED_ROWS_EVEN_FIRST,    /* the same, in the order 0, 2, 4, 6, 1, 3, 5, 7 */
} Packing;

/* A matrix of floats or of small integers. An integer stands for ((its bits + addend) mod 2^bits) - centre.
 */
typedef struct {
    const StoredTensor *stored;               /* NULL for none */
    int64_t first, row_stride, column_stride; /* in stored elements */
    bool interleaved;                         /* as in Piece */
    Packing packing;
    int bits, addend, centre;
    bool exponents; /* its floats are E8M0 bytes */
} Table;

/* Which scale and zero point belong to the code in row r and column c. */
typedef enum {
    GROUPS_OF_COLUMNS,  /* [r / group_rows][c / group] */
    GROUPS_OF_RUNS,     /* [0][(r × the piece's width + c) / group]: a run goes on into the next row */
    GROUPS_OF_SEGMENTS, /* [r][c's segment, in a matrix with this `unit` and `scale_columns`] */
    GROUPS_SCATTERED,   /* [r][map[c]] */
} Grouping;

/* For scales that are themselves 8-bit codes: scale i is levels[its code] × scales[i / group] + offset. */
typedef struct {
    const StoredTensor *levels, *scales;
    int group;
    float offset;
} NestedScales;

/* Rows count from `first_row` at the piece's corner, and columns from 0. */
typedef struct {
    Dtype dtype; /* DTYPE_AUTO in a piece of floats */
    int first_row;
    Table values, scales, zeros;
    Grouping grouping;
    int64_t group;
    int group_rows;          /* 0 means 1 */
    const StoredTensor *map; /* of 32-bit integers */
    uint64_t map_hash;       /* differs between pieces that put one column in different groups */
    int unit, scale_columns, scattered_groups; /* as in MatrixShape */
    float scale_divisor;                       /* if it is not 0 */
    NestedScales nested;
    float levels[LEVELS];

    /* A form with fine scales has no grouping and no zero points. If `values` is in GGUF's blocks, it has no
     * other table either. Otherwise `scales`, which may be absent, has a column for each COARSE_COLUMNS. With
     * minimums, each column of both tables is followed by the minimum's. */
    FineForm fine;
    Table fine_scales;  /* [r][c's fine group], in elements of fine_size bytes */
    bool scales_divide; /* `scales` holds their reciprocals */
    int row_step;       /* from one of the piece's rows to the next, among the stored ones; 0 means 1 */

    /* For GGUF's blocks. */
    int column_shift;    /* from a column of the logical tensor to the stored one */
    bool transposed;     /* the piece's columns are stored rows, from `first_row` on */
    bool only_as_floats; /* no matrix can keep its scales where they are */
} Codes;
