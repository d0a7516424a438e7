/* A piece: a rectangle of a logical tensor, and where a file holds it. */
#pragma once

#include "checkpoint/encodings/codes.h"
#include "model/tensor.h"

/* Element (r, c) of `rect` is element first + r × row_stride + c × column_stride of the stored tensor,
 * counting r and c from the rectangle's corner. No stride is negative. A quantized piece is found through
 * its codes instead, and `stored` is the tensor that holds them. */
typedef struct {
    Rect rect;
    const StoredTensor *stored;
    int64_t first, row_stride, column_stride;
    bool interleaved; /* its rows alternate with others, which are quicker to read than to skip */
    Codes codes;
    const StoredTensor *divisors; /* if not NULL, a float for each column, which divides its weights */
    bool has_one_added;           /* it is part of a vector, whose file holds 1 + each weight */
    bool is_negated_exp;          /* the same, but it holds -exp(each weight) */
    int id_count;                 /* if not 0, its file holds integers below this, which are read as floats */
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
