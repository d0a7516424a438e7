/* The register tile that matmuls and attention share: a few panels of weights times a few rows of input.
 * `panels`, `rows` and `dtype` are constants where these are inlined, so the sums stay in registers. */
#pragma once

#include "kernels/cpu/isa/lanes.h"

/* To L1, in one of so many `streams`. */
INLINE void prefetch_near(const char *reading, int streams) {
#ifdef FAR_PREFETCH_BYTES
    (void)streams;
    __builtin_prefetch(reading + NEAR_PREFETCH_BYTES);
#else
    __builtin_prefetch(reading + PREFETCH_BYTES(streams));
#endif
}

/* For weights that are read once, as one of `streams`. A core can wait for many more lines on their way to L2
 * than to L1, so where that pays they are fetched in two steps. The barrier stops GCC from moving an unrolled
 * loop's prefetches to its start, where they would be more than the processor can queue. */
INLINE void prefetch_stream(const char *reading, int streams) {
    __asm__ volatile("" ::: "memory");
    prefetch_near(reading, streams);
#ifdef FAR_PREFETCH_BYTES
    __builtin_prefetch(reading + FAR_PREFETCH_BYTES, 0, 2);
#endif
}

/* The same in one step, for a line whose address the caller knows. */
INLINE void prefetch_once(const char *line) {
#ifdef FAR_PREFETCH_BYTES
    __builtin_prefetch(line, 0, 2);
#else
    __builtin_prefetch(line);
#endif
}

typedef Lanes TileSums[MAX_TILE_PANELS][MAX_TILE_ROWS];
typedef Ints TileDots[MAX_TILE_PANELS][MAX_TILE_ROWS];

#define FOR_PANELS(p) UNROLLED for (int p = 0; p < panels; p++) /* NOLINT(bugprone-macro-parentheses) */
#define FOR_ROWS(r) UNROLLED for (int r = 0; r < rows; r++)     /* NOLINT(bugprone-macro-parentheses) */

/* Expands to `call(n)` for the constant n that equals `count`. */
#define WITH_CONSTANT_ROWS(count, call) \
    ((count) == 1   ? call(1)           \
     : (count) == 2 ? call(2)           \
     : (count) == 3 ? call(3)           \
     : (count) == 4 ? call(4)           \
     : (count) == 5 ? call(5)           \
                    : call(6))

INLINE void tile_clear(TileSums sums, int panels, int rows) {
    FOR_PANELS(p) FOR_ROWS(r) sums[p][r] = lanes_set(0);
}

INLINE size_t column_bytes(Dtype dtype) {
    return dtype == DTYPE_FP32 ? LANES * sizeof(float) : LANES * sizeof(uint16_t);
}

INLINE Lanes column_load(const void *from, Dtype dtype) {
    return dtype == DTYPE_FP32   ? lanes_load(from)
           : dtype == DTYPE_FP16 ? lanes_load_fp16(from)
                                 : lanes_load_bf16(from);
}

/* sums[p][r] += weights[p][column] × inputs[r][column]. Prefetches the same column of `ahead`, unless that is
 * NULL. */
INLINE void tile_add_column(TileSums sums, const char *const *weights, const char *const *ahead,
                            const float *const *inputs, size_t column, int panels, int rows, Dtype dtype) {
    Lanes loaded[MAX_TILE_PANELS];
    FOR_PANELS(p) {
        if (ahead)
            prefetch_once(ahead[p] + column * column_bytes(dtype));
        loaded[p] = column_load(weights[p] + column * column_bytes(dtype), dtype);
    }
    FOR_ROWS(r) {
        Lanes input = lanes_set(inputs[r][column]);
        FOR_PANELS(p) sums[p][r] = lanes_fma(loaded[p], input, sums[p][r]);
    }
}

/* The same for each column from `begin` to `end` in order. */
INLINE void tile_accumulate(TileSums sums, const char *const *weights, const char *const *ahead,
                            const float *const *inputs, int begin, int end, int panels, int rows,
                            Dtype dtype) {
    for (size_t column = (size_t)begin; column < (size_t)end; column++)
        tile_add_column(sums, weights, ahead, inputs, column, panels, rows, dtype);
}
