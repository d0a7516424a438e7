#include "common/tensor/transpose.h"

#include "common/base.h"

#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { VECTOR_BYTES = 16 };

#define INLINE static inline __attribute__((always_inline)) /* so that `size` is a constant */

INLINE void transpose_plainly(const Transposition *shape, const char *in, char *out, size_t rows,
                              size_t columns, size_t size) {
    for (size_t column = 0; column < columns; column++)
        for (size_t row = 0; row < rows; row++)
            memcpy(out + column * shape->out_pitch + row * size, in + row * shape->in_pitch + column * size,
                   size);
}

/* A square whose side is one vector. Interleaving its two halves, once for each bit of the side, does it. */
INLINE void transpose_square(const Transposition *shape, const char *in, char *out, size_t size) {
    size_t side = VECTOR_BYTES / size;
#ifdef __SSE2__
    __m128i rows[VECTOR_BYTES], mixed[VECTOR_BYTES];
    for (size_t i = 0; i < side; i++)
        rows[i] = _mm_loadu_si128((const __m128i *)(in + i * shape->in_pitch));
    for (size_t bit = 1; bit < side; bit *= 2) {
        for (size_t i = 0; i < side / 2; i++) {
            __m128i a = rows[i], b = rows[i + side / 2];
            mixed[2 * i] = size == 1   ? _mm_unpacklo_epi8(a, b)
                           : size == 2 ? _mm_unpacklo_epi16(a, b)
                                       : _mm_unpacklo_epi32(a, b);
            mixed[2 * i + 1] = size == 1   ? _mm_unpackhi_epi8(a, b)
                               : size == 2 ? _mm_unpackhi_epi16(a, b)
                                           : _mm_unpackhi_epi32(a, b);
        }
        for (size_t i = 0; i < side; i++)
            rows[i] = mixed[i];
    }
    for (size_t i = 0; i < side; i++)
        _mm_storeu_si128((__m128i *)(out + i * shape->out_pitch), rows[i]);
#else
    transpose_plainly(shape, in, out, side, side, size);
#endif
}

/* Writes the output in order, a square's rows at a time. */
INLINE void transpose_sized(Transposition shape, const char *in, char *out, size_t size) {
    size_t side = VECTOR_BYTES / size;
    for (size_t column = 0; column < shape.columns; column += side) {
        size_t width = MIN(side, shape.columns - column), row = 0;
        const char *from = in + column * size;
        char *to = out + column * shape.out_pitch;
        for (; width == side && row + side <= shape.rows; row += side)
            transpose_square(&shape, from + row * shape.in_pitch, to + row * size, size);
        if (row < shape.rows)
            transpose_plainly(&shape, from + row * shape.in_pitch, to + row * size, shape.rows - row, width,
                              size);
    }
}

void transpose(const Transposition *shape, const void *in, void *out) {
    if (shape->size == 1)
        transpose_sized(*shape, in, out, 1);
    else if (shape->size == 2)
        transpose_sized(*shape, in, out, 2);
    else
        transpose_sized(*shape, in, out, 4);
}
