/* lanes.h for AVX-512 with VNNI. */
#pragma once

#include "kernels/cpu/isa/lanes_x86.h"

#define FLOAT_TILE_PANELS(rows) 4
#define INTEGER_TILE_PANELS(rows) ((rows) <= 3 ? 4 : 2)
#define INTEGER_TILE_ROWS 6
#define DEQUANTIZE_TILE_PANELS(rows) 4
#define PREFETCH_BYTES(streams) ((void)(streams), (size_t)1024)
#define NEAR_PREFETCH_BYTES 768
#define FAR_PREFETCH_BYTES 4096
#define QUADS_BIAS 128

typedef __m512 Lanes;
typedef __m512i Ints;
typedef __m512i Quads;
typedef __m512i ByteTable;

#define LANES_BINARY(name, intrinsic)             \
    INLINE Lanes lanes_##name(Lanes a, Lanes b) { \
        return _mm512_##intrinsic##_ps(a, b);     \
    }
LANES_BINARY(add, add)
LANES_BINARY(subtract, sub)
LANES_BINARY(multiply, mul)
LANES_BINARY(divide, div)
LANES_BINARY(max, max)

INLINE Lanes lanes_set(float value) {
    return _mm512_set1_ps(value);
}

INLINE Lanes lanes_load(const float *from) {
    return _mm512_loadu_ps(from);
}

INLINE Lanes lanes_load_fp16(const void *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

INLINE Lanes lanes_load_bf16(const void *from) {
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from)), 16));
}

INLINE Lanes lanes_load_int8(const void *from) {
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(from)));
}

INLINE Lanes lanes_load_e4m3(const void *from) {
    return _mm512_cvtph_ps(e4m3_as_fp16(from));
}

INLINE Lanes lanes_load_paired_e4m3(const void *from, int which) {
    return _mm512_cvtph_ps(paired_e4m3_as_fp16(from, which));
}

INLINE Lanes lanes_load_e8m0(const void *from) {
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu8_epi32(_mm_loadu_si128(from)), 23));
}

INLINE void lanes_store(float *to, Lanes a) {
    _mm512_storeu_ps(to, a);
}

INLINE void lanes_store_fp16(void *to, Lanes a) {
    _mm256_storeu_si256(to, _mm512_cvtps_ph(a, ROUND_NEAREST));
}

INLINE void lanes_store_bytes(int8_t *to, Lanes whole) {
    _mm_storeu_si128((void *)to, _mm512_cvtepi32_epi8(_mm512_cvtps_epi32(whole)));
}

INLINE Lanes lanes_swap_pairs(Lanes a) {
    return _mm512_permute_ps(a, _MM_SHUFFLE(2, 3, 0, 1));
}

INLINE Lanes lanes_fma(Lanes a, Lanes b, Lanes c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE Lanes lanes_round(Lanes a) {
    return _mm512_roundscale_ps(a, ROUND_NEAREST);
}

INLINE Lanes lanes_if_less(Lanes a, Lanes b, Lanes yes, Lanes no) {
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), no, yes);
}

INLINE Lanes lanes_power_of_two(Lanes whole) {
    __m512i exponent = _mm512_add_epi32(_mm512_cvtps_epi32(whole), _mm512_set1_epi32(127));
    return _mm512_castsi512_ps(_mm512_slli_epi32(exponent, 23));
}

INLINE float lanes_sum(Lanes a) {
    return eight_sum(_mm256_add_ps(_mm512_castps512_ps256(a), _mm512_extractf32x8_ps(a, 1)));
}

INLINE float lanes_largest_magnitude(Lanes a, Lanes b) {
    __m512i bits =
        _mm512_max_epi32(_mm512_castps_si512(_mm512_abs_ps(a)), _mm512_castps_si512(_mm512_abs_ps(b)));
    return eight_largest(_mm256_max_epi32(_mm512_castsi512_si256(bits), _mm512_extracti32x8_epi32(bits, 1)));
}

INLINE void lanes_add_to_doubles(double *sums, Lanes a) {
    __m512d low = _mm512_cvtps_pd(_mm512_castps512_ps256(a)),
            high = _mm512_cvtps_pd(_mm512_extractf32x8_ps(a, 1));
    _mm512_storeu_pd(sums, _mm512_add_pd(_mm512_loadu_pd(sums), low));
    _mm512_storeu_pd(sums + 8, _mm512_add_pd(_mm512_loadu_pd(sums + 8), high));
}

INLINE Ints ints_set(int32_t value) {
    return _mm512_set1_epi32(value);
}

INLINE Lanes ints_to_lanes(Ints a) {
    return _mm512_cvtepi32_ps(a);
}

INLINE Quads quads_load(const void *from) {
    return _mm512_loadu_si512(from);
}

INLINE Ints ints_add_dot(Ints sums, Quads weights, const int8_t *codes) {
    int32_t four;
    memcpy(&four, codes, sizeof four);
    /* With the intrinsic, GCC copies every sum to another register and back. */
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(_mm512_set1_epi32(four)));
    return sums;
}

INLINE Ints ints_load(const void *from) {
    return _mm512_loadu_si512(from);
}

INLINE Ints ints_shift_right(Ints a, int bits) {
    if (__builtin_constant_p(bits))
        return bits ? _mm512_srli_epi32(a, (unsigned)bits) : a;
    return _mm512_srlv_epi32(a, ints_set(bits));
}

INLINE Ints ints_and(Ints a, int32_t mask) {
    return _mm512_and_si512(a, ints_set(mask));
}

INLINE Ints ints_shift_left(Ints a, int bits) {
    return _mm512_slli_epi32(a, (unsigned)bits);
}

INLINE Ints ints_or(Ints a, Ints b) {
    return _mm512_or_si512(a, b);
}

INLINE ByteTable byte_table_load(const uint8_t *bytes) {
    return _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)bytes));
}

INLINE Ints ints_look_up_bytes(ByteTable table, Ints indices) {
    return _mm512_shuffle_epi8(table, indices);
}

INLINE Ints byte_dot_add(Ints sums, Ints weights, const int8_t *codes) {
    return ints_add_dot(sums, weights, codes);
}

INLINE Lanes lanes_look_up(Lanes table, Ints indices) {
    return _mm512_permutexvar_ps(indices, table);
}

INLINE Ints nibble_dot_begin(int32_t offset) {
    return ints_set(offset);
}

INLINE Ints nibble_dot_add(Ints sums, Ints weights, const int8_t *codes) {
    return ints_add_dot(sums, weights, codes);
}

INLINE Ints nibble_dot_end(Ints sums, int32_t offset) {
    (void)offset;
    return sums;
}
