/* What AVX2 and AVX-512 share: reductions of eight lanes. */
#pragma once

#include <immintrin.h>

#define ROUND_NEAREST (_MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)

/* The 16 E4M3s as fp16s that are E4M3_OVER_FP16 times smaller. Widening copies the sign to bits 15 and 14 of
 * the result, and the mask clears the second. */
INLINE __m256i e4m3_as_fp16(const void *from) {
    __m256i shifted = _mm256_slli_epi16(_mm256_cvtepi8_epi16(_mm_loadu_si128(from)), 7);
    return _mm256_and_si256(shifted, _mm256_set1_epi16(~0x4000));
}

/* The same for the first or the second of each of 16 pairs. It takes no shuffle, which would compete with the
 * conversion that follows. */
INLINE __m256i paired_e4m3_as_fp16(const void *from, int which) {
    __m256i pairs = _mm256_loadu_si256(from);
    __m256i shifted =
        which ? _mm256_srai_epi16(pairs, 1) : _mm256_maddubs_epi16(_mm256_set1_epi16(1 << 7), pairs);
    return _mm256_and_si256(shifted, _mm256_set1_epi16(~0x407f));
}

INLINE float eight_sum(__m256 eight) {
    __m128 four = _mm_add_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
    __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

/* Of the bits of floats that have no sign. */
INLINE float eight_largest(__m256i eight) {
    __m128i four = _mm_max_epi32(_mm256_castsi256_si128(eight), _mm256_extracti128_si256(eight, 1));
    __m128i two = _mm_max_epi32(four, _mm_unpackhi_epi64(four, four));
    return _mm_cvtss_f32(_mm_castsi128_ps(_mm_max_epi32(two, _mm_srli_epi64(two, 32))));
}
