/* Vectors of 16 floats on every processor. Each instruction set gives the same operations with the same
 * roundings, so one kernel source gives the same bits on all. lanes_portable.h defines their meaning. */
#pragma once

#include "common/tensor/minifloat.h"
#include "kernels/cpu/kernels.h"

#include <math.h>
#include <string.h>

/* A copy of a tile for each of its shapes pays only where the tile then stays in registers. */
#if (defined(ISA_AVX512) || defined(ISA_AVX2) || defined(ISA_NEON)) && !defined(__SANITIZE_ADDRESS__) && \
    !defined(__SANITIZE_THREAD__)
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")
#define NOT_UNROLLED _Pragma("GCC unroll 1")
#else
#define INLINE static inline
#define UNROLLED
#define NOT_UNROLLED
#endif

#define FOR_QUAD(c) UNROLLED for (int c = 0; c < QUAD; c++) /* NOLINT(bugprone-macro-parentheses) */

#if defined(ISA_AVX512)
#define ISA_NAME "avx512"
#define KERNEL(name) name##_avx512
#include "kernels/cpu/isa/lanes_avx512.h"
#elif defined(ISA_AVX2)
#define ISA_NAME "avx2"
#define KERNEL(name) name##_avx2
#include "kernels/cpu/isa/lanes_avx2.h"
#elif defined(ISA_NEON)
#define ISA_NAME "neon"
#define KERNEL(name) name##_neon
#include "kernels/cpu/isa/lanes_neon.h"
#else
#define ISA_NAME "portable"
#define KERNEL(name) name##_portable
#include "kernels/cpu/isa/lanes_portable.h"
#endif

#ifndef ISA_AVX2
/* A table of 16 floats, in the form that is quickest to look up. */
typedef Lanes Levels;

INLINE Levels levels_prepare(const float *table) {
    return lanes_load(table);
}

/* out[c] has each lane's level for the low half of its byte c. */
INLINE void levels_look_up_quad(const Levels *levels, Ints codes, Lanes *out) {
    FOR_QUAD(c) out[c] = lanes_look_up(*levels, ints_shift_right(codes, 8 * c));
}
#endif

/* The first `count` values, or all 16 if there are more, and then zeros. */
INLINE Lanes lanes_load_first(const float *from, int count) {
    if (count >= LANES)
        return lanes_load(from);
    float padded[LANES] = {0};
    for (int i = 0; i < count; i++)
        padded[i] = from[i];
    return lanes_load(padded);
}

INLINE void lanes_store_first(float *to, Lanes a, int count) {
    if (count >= LANES) {
        lanes_store(to, a);
        return;
    }
    float padded[LANES];
    lanes_store(padded, a);
    memcpy(to, padded, (size_t)count * sizeof(float));
}

/* first, first + 1, ..., first + 15. */
INLINE Lanes lanes_count_from(int first) {
    static const float STEPS[LANES] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return lanes_add(lanes_set((float)first), lanes_load(STEPS));
}

INLINE float lanes_largest(Lanes a) {
    float values[LANES], largest = -INFINITY;
    lanes_store(values, a);
    for (int i = 0; i < LANES; i++)
        largest = values[i] > largest ? values[i] : largest;
    return largest;
}

INLINE Lanes lanes_negate(Lanes a) {
    return lanes_subtract(lanes_set(0), a);
}

INLINE Lanes lanes_magnitude(Lanes a) {
    return lanes_max(lanes_negate(a), a);
}

/* The polynomial with these coefficients, highest power first. */
INLINE Lanes lanes_polynomial(Lanes x, const float *coefficients, int count) {
    Lanes sum = lanes_set(coefficients[0]);
    UNROLLED for (int i = 1; i < count; i++) sum = lanes_fma(sum, x, lanes_set(coefficients[i]));
    return sum;
}

/* e^x for x up to 88, within about an ulp. Exactly 0 below -87, and NaN for NaN. */
INLINE Lanes lanes_exp(Lanes x) {
    static const float TAYLOR[] = {1.f / 5040, 1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1, 1};
    Lanes floor = lanes_set(-87), clamped = lanes_max(floor, x);
    /* x = n ln 2 + r, with ln 2 in two parts */
    Lanes n = lanes_round(lanes_multiply(clamped, lanes_set((float)M_LOG2E)));
    Lanes r = lanes_fma(n, lanes_set(-(float)M_LN2), clamped);
    r = lanes_fma(n, lanes_set((float)((double)(float)M_LN2 - M_LN2)), r);
    Lanes power = lanes_multiply(lanes_polynomial(r, TAYLOR, COUNT_OF(TAYLOR)), lanes_power_of_two(n));
    return lanes_if_less(x, floor, lanes_set(0), power);
}
