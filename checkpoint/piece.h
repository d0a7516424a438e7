/* A piece: a rectangle of a logical tensor, and where a file holds it. */
#pragma once

#include "checkpoint/store.h"
#include "model/tensor.h"

/* The scales of an int8 piece: adjacent fp32 values. None changes inside a segment of a matrix with this
 * `unit` and `scale_columns` (see MatrixShape). With r and c counted from the piece's corner, a code's scale
 * is if `group` is above 0:  number (first + r × the piece's width + c) / group otherwise: number first + r ×
 * the piece's segments + the segment that c is in */
typedef struct {
    const StoredTensor *stored;
    int64_t first, group;
    int unit, scale_columns;
} Scales;

/* Element (r, c) of `rect` is element first + r × row_stride + c × column_stride of the stored tensor,
 * counting r and c from the rectangle's corner. No stride is negative. */
typedef struct {
    Rect rect;
    const StoredTensor *stored;
    int64_t first, row_stride, column_stride;
    Scales scales; /* if the stored tensor is int8 */
} Piece;

/* The greatest common divisor, or the one that is not 0. */
int64_t greatest_divisor(int64_t a, int64_t b);

Range range_overlap(Range a, Range b);
Rect rect_overlap(Rect a, Rect b);
int64_t rect_area(Rect rect);

/* The elements of a row-major `whole` that come before the corner of `part`. */
size_t rect_offset(Rect whole, Rect part);

/* Copies `rect`, which lies inside the piece, as it is stored. The rows of `out` are `pitch` elements apart.
 */
bool piece_read(const Piece *piece, Rect rect, void *out, size_t pitch, Error *err);
