/* lanes.h for AVX2 with FMA and F16C: two registers a vector. */
#pragma once

#include "kernels/cpu/isa/lanes_x86.h"

#define FLOAT_TILE_PANELS(rows) ((rows) == 1 ? 4 : (rows) == 2 ? 2 : 1)
#define INTEGER_TILE_PANELS(rows) ((rows) == 1 ? 4 : (rows) == 2 ? 2 : 1)
#define INTEGER_TILE_ROWS 4
#define DEQUANTIZE_TILE_PANELS(rows) ((rows) == 1 ? 2 : 1)
#define PREFETCH_BYTES(streams) (1536 / (streams))
#define QUADS_BIAS 128

typedef struct {
    __m256 low, high;
} Lanes;

typedef struct {
    __m256i low, high;
} Ints;

typedef Ints Quads;
typedef __m256i ByteTable;

#define LANES_BINARY(name, intrinsic)                                                                   \
    INLINE Lanes lanes_##name(Lanes a, Lanes b) {                                                       \
        return (Lanes){_mm256_##intrinsic##_ps(a.low, b.low), _mm256_##intrinsic##_ps(a.high, b.high)}; \
    }
LANES_BINARY(add, add)
LANES_BINARY(subtract, sub)
LANES_BINARY(multiply, mul)
LANES_BINARY(divide, div)
LANES_BINARY(max, max)

INLINE Lanes lanes_set(float value) {
    return (Lanes){_mm256_set1_ps(value), _mm256_set1_ps(value)};
}

INLINE Lanes lanes_load(const float *from) {
    return (Lanes){_mm256_loadu_ps(from), _mm256_loadu_ps(from + 8)};
}

INLINE Lanes lanes_load_fp16(const void *from) {
    const __m128i *halves = from;
    return (Lanes){_mm256_cvtph_ps(_mm_loadu_si128(halves)), _mm256_cvtph_ps(_mm_loadu_si128(halves + 1))};
}

INLINE __m256 eight_load_bf16(const __m128i *from) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(from)), 16));
}

INLINE Lanes lanes_load_bf16(const void *from) {
    return (Lanes){eight_load_bf16(from), eight_load_bf16((const __m128i *)from + 1)};
}

INLINE __m256i eight_load_int8(const int8_t *from) {
    return _mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)from));
}

INLINE Lanes lanes_load_int8(const void *from) {
    return (Lanes){_mm256_cvtepi32_ps(eight_load_int8(from)),
                   _mm256_cvtepi32_ps(eight_load_int8((const int8_t *)from + 8))};
}

INLINE Lanes lanes_of_fp16(__m256i halves) {
    return (Lanes){_mm256_cvtph_ps(_mm256_castsi256_si128(halves)),
                   _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1))};
}

INLINE Lanes lanes_load_e4m3(const void *from) {
    return lanes_of_fp16(e4m3_as_fp16(from));
}

INLINE Lanes lanes_load_paired_e4m3(const void *from, int which) {
    return lanes_of_fp16(paired_e4m3_as_fp16(from, which));
}

INLINE __m256 eight_load_e8m0(const uint8_t *from) {
    return _mm256_castsi256_ps(
        _mm256_slli_epi32(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)from)), 23));
}

INLINE Lanes lanes_load_e8m0(const void *from) {
    return (Lanes){eight_load_e8m0(from), eight_load_e8m0((const uint8_t *)from + 8)};
}

INLINE void lanes_store(float *to, Lanes a) {
    _mm256_storeu_ps(to, a.low);
    _mm256_storeu_ps(to + 8, a.high);
}

INLINE void lanes_store_fp16(void *to, Lanes a) {
    _mm_storeu_si128(to, _mm256_cvtps_ph(a.low, ROUND_NEAREST));
    _mm_storeu_si128((__m128i *)to + 1, _mm256_cvtps_ph(a.high, ROUND_NEAREST));
}

INLINE void lanes_store_bytes(int8_t *to, Lanes whole) {
    __m256i packed = _mm256_packs_epi32(_mm256_cvtps_epi32(whole.low), _mm256_cvtps_epi32(whole.high));
    __m256i shorts = _mm256_permute4x64_epi64(packed, _MM_SHUFFLE(3, 1, 2, 0));
    _mm_storeu_si128((void *)to,
                     _mm_packs_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256(shorts, 1)));
}

INLINE Lanes lanes_swap_pairs(Lanes a) {
    return (Lanes){_mm256_permute_ps(a.low, _MM_SHUFFLE(2, 3, 0, 1)),
                   _mm256_permute_ps(a.high, _MM_SHUFFLE(2, 3, 0, 1))};
}

INLINE Lanes lanes_fma(Lanes a, Lanes b, Lanes c) {
    return (Lanes){_mm256_fmadd_ps(a.low, b.low, c.low), _mm256_fmadd_ps(a.high, b.high, c.high)};
}

INLINE Lanes lanes_round(Lanes a) {
    return (Lanes){_mm256_round_ps(a.low, ROUND_NEAREST), _mm256_round_ps(a.high, ROUND_NEAREST)};
}

INLINE Lanes lanes_if_less(Lanes a, Lanes b, Lanes yes, Lanes no) {
    return (Lanes){_mm256_blendv_ps(no.low, yes.low, _mm256_cmp_ps(a.low, b.low, _CMP_LT_OQ)),
                   _mm256_blendv_ps(no.high, yes.high, _mm256_cmp_ps(a.high, b.high, _CMP_LT_OQ))};
}

INLINE __m256 eight_power_of_two(__m256 whole) {
    __m256i exponent = _mm256_add_epi32(_mm256_cvtps_epi32(whole), _mm256_set1_epi32(127));
    return _mm256_castsi256_ps(_mm256_slli_epi32(exponent, 23));
}

INLINE Lanes lanes_power_of_two(Lanes whole) {
    return (Lanes){eight_power_of_two(whole.low), eight_power_of_two(whole.high)};
}

INLINE float lanes_sum(Lanes a) {
    return eight_sum(_mm256_add_ps(a.low, a.high));
}

INLINE __m256i eight_larger_magnitude(Lanes a) {
    __m256i no_sign = _mm256_set1_epi32(INT32_MAX);
    return _mm256_max_epi32(_mm256_and_si256(_mm256_castps_si256(a.low), no_sign),
                            _mm256_and_si256(_mm256_castps_si256(a.high), no_sign));
}

INLINE float lanes_largest_magnitude(Lanes a, Lanes b) {
    return eight_largest(_mm256_max_epi32(eight_larger_magnitude(a), eight_larger_magnitude(b)));
}

INLINE void four_add_to_doubles(double *sums, __m128 four) {
    _mm256_storeu_pd(sums, _mm256_add_pd(_mm256_loadu_pd(sums), _mm256_cvtps_pd(four)));
}

INLINE void lanes_add_to_doubles(double *sums, Lanes a) {
    four_add_to_doubles(sums, _mm256_castps256_ps128(a.low));
    four_add_to_doubles(sums + 4, _mm256_extractf128_ps(a.low, 1));
    four_add_to_doubles(sums + 8, _mm256_castps256_ps128(a.high));
    four_add_to_doubles(sums + 12, _mm256_extractf128_ps(a.high, 1));
}

INLINE Ints ints_set(int32_t value) {
    return (Ints){_mm256_set1_epi32(value), _mm256_set1_epi32(value)};
}

INLINE Lanes ints_to_lanes(Ints a) {
    return (Lanes){_mm256_cvtepi32_ps(a.low), _mm256_cvtepi32_ps(a.high)};
}

INLINE Ints ints_load(const void *from) {
    return (Ints){_mm256_loadu_si256(from), _mm256_loadu_si256((const __m256i *)from + 1)};
}

INLINE Quads quads_load(const void *from) {
    return ints_load(from);
}

/* Each pair of products, summed in 16 bits. */
INLINE Ints multiply_pairs(Ints weights, const int8_t *codes) {
    int32_t four;
    memcpy(&four, codes, sizeof four);
    __m256i quad = _mm256_set1_epi32(four);
    return (Ints){_mm256_maddubs_epi16(weights.low, quad), _mm256_maddubs_epi16(weights.high, quad)};
}

/* With the intrinsics for these two, GCC puts off the additions and spills the products meanwhile, or copies
 * each sum to another register. */
INLINE __m256i eight_add_int32(__m256i a, __m256i b) {
    __m256i sum;
    __asm__ volatile("vpaddd %2, %1, %0" : "=x"(sum) : "x"(a), "x"(b));
    return sum;
}

INLINE __m256i sixteen_add_int16(__m256i a, __m256i b) {
    __v16hu sum = (__v16hu)a + (__v16hu)b;
    __asm__("" : "+x"(sum));
    return (__m256i)sum;
}

INLINE Ints add_widened(Ints sums, Ints pairs) {
    __m256i ones = _mm256_set1_epi16(1);
    return (Ints){eight_add_int32(sums.low, _mm256_madd_epi16(pairs.low, ones)),
                  eight_add_int32(sums.high, _mm256_madd_epi16(pairs.high, ones))};
}

INLINE Ints ints_add_dot(Ints sums, Quads weights, const int8_t *codes) {
    return add_widened(sums, multiply_pairs(weights, codes));
}

INLINE Ints ints_shift_right(Ints a, int bits) {
    if (__builtin_constant_p(bits))
        return bits ? (Ints){_mm256_srli_epi32(a.low, bits), _mm256_srli_epi32(a.high, bits)} : a;
    __m256i counts = _mm256_set1_epi32(bits);
    return (Ints){_mm256_srlv_epi32(a.low, counts), _mm256_srlv_epi32(a.high, counts)};
}

INLINE Ints ints_and(Ints a, int32_t mask) {
    __m256i masks = _mm256_set1_epi32(mask);
    return (Ints){_mm256_and_si256(a.low, masks), _mm256_and_si256(a.high, masks)};
}

INLINE Ints ints_shift_left(Ints a, int bits) {
    return (Ints){_mm256_slli_epi32(a.low, bits), _mm256_slli_epi32(a.high, bits)};
}

INLINE Ints ints_or(Ints a, Ints b) {
    return (Ints){_mm256_or_si256(a.low, b.low), _mm256_or_si256(a.high, b.high)};
}

INLINE ByteTable byte_table_load(const uint8_t *bytes) {
    return _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)bytes));
}

INLINE Ints ints_look_up_bytes(ByteTable table, Ints indices) {
    return (Ints){_mm256_shuffle_epi8(table, indices.low), _mm256_shuffle_epi8(table, indices.high)};
}

INLINE Ints byte_dot_add(Ints sums, Ints weights, const int8_t *codes) {
    return ints_add_dot(sums, weights, codes);
}

INLINE __m256 eight_look_up(Lanes table, __m256i indices) {
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(table.low, indices),
                            _mm256_permutevar8x32_ps(table.high, indices),
                            _mm256_castsi256_ps(_mm256_slli_epi32(indices, 28)));
}

INLINE Lanes lanes_look_up(Lanes table, Ints indices) {
    return (Lanes){eight_look_up(table, indices.low), eight_look_up(table, indices.high)};
}

/* Permuting floats across a register is slow on AMD, so a level's four bytes are looked up one by one. */
typedef struct {
    __m256i bytes[sizeof(float)];
} Levels;

INLINE Levels levels_prepare(const float *table) {
    uint8_t planes[sizeof(float)][LANES];
    for (size_t i = 0; i < sizeof planes; i++)
        planes[i % sizeof(float)][i / sizeof(float)] = ((const uint8_t *)table)[i];
    Levels levels;
    FOR_QUAD(b) levels.bytes[b] = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)planes[b]));
    return levels;
}

INLINE void eight_look_up_quad(const Levels *levels, __m256i codes, __m256 *out) {
    __m128i transposed = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    __m256i by_column = _mm256_shuffle_epi8(codes, _mm256_broadcastsi128_si256(transposed)),
            bytes[sizeof(float)];
    FOR_QUAD(b) bytes[b] = _mm256_shuffle_epi8(levels->bytes[b], by_column);
    __m256i low = _mm256_unpacklo_epi8(bytes[0], bytes[1]), high = _mm256_unpacklo_epi8(bytes[2], bytes[3]);
    out[0] = _mm256_castsi256_ps(_mm256_unpacklo_epi16(low, high));
    out[1] = _mm256_castsi256_ps(_mm256_unpackhi_epi16(low, high));
    low = _mm256_unpackhi_epi8(bytes[0], bytes[1]), high = _mm256_unpackhi_epi8(bytes[2], bytes[3]);
    out[2] = _mm256_castsi256_ps(_mm256_unpacklo_epi16(low, high));
    out[3] = _mm256_castsi256_ps(_mm256_unpackhi_epi16(low, high));
}

INLINE void levels_look_up_quad(const Levels *levels, Ints codes, Lanes *out) {
    __m256 low[QUAD], high[QUAD];
    codes = ints_and(codes, 0x0f0f0f0f);
    eight_look_up_quad(levels, codes.low, low);
    eight_look_up_quad(levels, codes.high, high);
    FOR_QUAD(c) out[c] = (Lanes){low[c], high[c]};
}

/* Sums in 16 bits, which 16 products of 15 and 127, or 8 of 31 and 127, do not overflow. */
INLINE Ints nibble_dot_begin(int32_t offset) {
    (void)offset;
    return ints_set(0);
}

INLINE Ints nibble_dot_add(Ints sums, Ints weights, const int8_t *codes) {
    Ints pairs = multiply_pairs(weights, codes);
    return (Ints){sixteen_add_int16(sums.low, pairs.low), sixteen_add_int16(sums.high, pairs.high)};
}

INLINE Ints nibble_dot_end(Ints sums, int32_t offset) {
    return add_widened(ints_set(offset), sums);
}
