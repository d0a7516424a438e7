/* Faster forms of the instructions that products spend their time in. They give the same bits as the portable
 * forms, which they hide where the build has AVX-512. */
#include "tests/gpusim/ptx/forms.h"
#include "tests/gpusim/ptx/numbers.h"

#ifdef __AVX512BW__

enum { HALVES = 2 }; /* of a row, each a vector */

#define UNROLLED _Pragma("GCC unroll 8") for

static ALWAYS_INLINE __m512i half_of(const Row *row, int half) {
    return _mm512_load_si512(row->of + half * LANES / HALVES);
}

static ALWAYS_INLINE void put_half(Row *row, int half, Mask mask, __m512i words) {
    __mmask16 active = (__mmask16)(mask >> half * LANES / HALVES);
    _mm512_store_si512(row->of + half * LANES / HALVES,
                       _mm512_mask_mov_epi32(half_of(row, half), active, words));
}

/* The low or the high 16 bits of each word. */
static ALWAYS_INLINE __m512 widen(__m512i words, bool high, bool is_bf16) {
    if (is_bf16)
        return _mm512_castsi512_ps(high ? _mm512_and_si512(words, _mm512_set1_epi32(-0x10000))
                                        : _mm512_slli_epi32(words, 16));
    return _mm512_cvtph_ps(_mm512_cvtepi32_epi16(high ? _mm512_srli_epi32(words, 16) : words));
}

/* ---- Tensor cores. collective.c gives the layout ---- */

/* Gives each lane the value of its quad's `member`. */
static ALWAYS_INLINE __m512 from_member(__m512 values, int member) {
    return _mm512_permutevar_ps(values, _mm512_set1_epi32(member));
}

/* A product of two 16-bit floats is exact within fp32's range, so fusing it with the sum changes nothing. */
static ALWAYS_INLINE void multiply_tiles(Warp *warp, const Instruction *in, bool is_bf16) {
    enum { D = 0, A = 4, B = 8, C = 10 };
    warp->block->products++;
    /* b[r][e][p][k][m] is B[2k + e + 8r][2m + p], which lane 8m + 4p + k has. */
    _Alignas(64) float b[2][2][2][4][4];
    __m512i lanes = _mm512_setr_epi32(0, 8, 16, 24, 1, 9, 17, 25, 2, 10, 18, 26, 3, 11, 19, 27);
    UNROLLED(int r = 0; r < 2; r++) UNROLLED(int e = 0; e < 2; e++) UNROLLED(int p = 0; p < 2; p++) {
        const Row *row = operand(warp, in, B + r);
        __m512i words = _mm512_permutex2var_epi32(
            half_of(row, 0), _mm512_add_epi32(lanes, _mm512_set1_epi32(4 * p)), half_of(row, 1));
        _mm512_store_ps(b[r][e][p], widen(words, e, is_bf16));
    }
    __asm__("" : "+m"(b)); /* a load repeats four floats for free, but the compiler would shuffle them */

    __m512 sums[4][HALVES] = {0};
    UNROLLED(int r = 0; r < 2; r++) {
        __m512 a[2][2][HALVES];
        UNROLLED(int i = 0; i < 2; i++)
        UNROLLED(int e = 0; e < 2; e++)
        UNROLLED(int h = 0; h < HALVES; h++)
        a[i][e][h] = widen(half_of(operand(warp, in, A + 2 * r + i), h), e, is_bf16);
        UNROLLED(int k = 0; k < 4; k++) UNROLLED(int e = 0; e < 2; e++) UNROLLED(int d = 0; d < 4; d++) {
            __m512 right = _mm512_broadcast_f32x4(_mm_load_ps(b[r][e][d % 2][k]));
            UNROLLED(int h = 0; h < HALVES; h++)
            sums[d][h] = _mm512_fmadd_ps(from_member(a[d / 2][e][h], k), right, sums[d][h]);
        }
    }
    UNROLLED(int d = 0; d < 4; d++)
    UNROLLED(int h = 0; h < HALVES; h++)
    sums[d][h] = _mm512_add_ps(sums[d][h], _mm512_castsi512_ps(half_of(operand(warp, in, C + d), h)));
    UNROLLED(int d = 0; d < 4; d++)
    UNROLLED(int h = 0; h < HALVES; h++)
    _mm512_store_ps(operand(warp, in, D + d)->of + h * LANES / HALVES, sums[d][h]);
}

static void multiply_fp16(Warp *warp, const Instruction *in, Mask mask) {
    (void)mask;
    multiply_tiles(warp, in, false);
}

static void multiply_bf16(Warp *warp, const Instruction *in, Mask mask) {
    (void)mask;
    multiply_tiles(warp, in, true);
}

/* ---- Pairs of 16-bit floats ---- */

/* Of the two floats around the exact result, the odd one: rounding that to 16 bits rounds only once. */
static ALWAYS_INLINE __m512 fuse_to_odd(__m512 a, __m512 b, __m512 c) {
    __m512 below = _mm512_fmadd_round_ps(a, b, c, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    __m512 above = _mm512_fmadd_round_ps(a, b, c, _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC);
    return _mm512_mask_mov_ps(above, _mm512_test_epi32_mask(_mm512_castps_si512(below), _mm512_set1_epi32(1)),
                              below);
}

/* Into the low 16 bits of each word. */
static ALWAYS_INLINE __m512i narrow(__m512 values, bool is_bf16) {
    __m512i bits = _mm512_castps_si512(values);
    __m512i odd = _mm512_and_si512(_mm512_srli_epi32(bits, 16), _mm512_set1_epi32(1));
    __m512i shorts =
        is_bf16
            ? _mm512_srli_epi32(_mm512_add_epi32(_mm512_add_epi32(bits, odd), _mm512_set1_epi32(0x7fff)), 16)
            : _mm512_cvtepu16_epi32(_mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
    return _mm512_mask_mov_epi32(shorts, _mm512_cmp_ps_mask(values, values, _CMP_UNORD_Q),
                                 _mm512_set1_epi32(SHORT_NAN));
}

typedef enum { PAIR_SUM, PAIR_DIFFERENCE, PAIR_PRODUCT, PAIR_FUSED } PairOp;

static ALWAYS_INLINE void on_pairs(Warp *warp, const Instruction *in, Mask mask, PairOp op, bool is_bf16) {
    UNROLLED(int h = 0; h < HALVES; h++) {
        __m512i results[2];
        UNROLLED(int e = 0; e < 2; e++) {
            __m512 a = widen(half_of(operand(warp, in, 1), h), e, is_bf16);
            __m512 b = widen(half_of(operand(warp, in, 2), h), e, is_bf16);
            __m512 c = widen(half_of(operand(warp, in, 3), h), e, is_bf16);
            __m512 value = op == PAIR_SUM ? a + b : op == PAIR_DIFFERENCE ? a - b : a * b;
            if (op == PAIR_FUSED)
                value = fuse_to_odd(a, b, c);
            results[e] = narrow(value, is_bf16);
        }
        put_half(operand(warp, in, 0), h, mask,
                 _mm512_or_si512(results[0], _mm512_slli_epi32(results[1], 16)));
    }
}

#define PAIR_ACTION(name, op, is_bf16)                               \
    static void name(Warp *warp, const Instruction *in, Mask mask) { \
        on_pairs(warp, in, mask, op, is_bf16);                       \
    }
PAIR_ACTION(add_pairs, PAIR_SUM, false)
PAIR_ACTION(subtract_pairs, PAIR_DIFFERENCE, false)
PAIR_ACTION(multiply_pairs, PAIR_PRODUCT, false)
PAIR_ACTION(fuse_pairs, PAIR_FUSED, false)
PAIR_ACTION(fuse_bf16_pairs, PAIR_FUSED, true)

/* ---- Bytes ---- */

/* Gives each of a word's four low nibbles a byte. */
static ALWAYS_INLINE __m512i spread_nibbles(__m512i words) {
    words &= _mm512_set1_epi32(0xffff);
    words = (words | _mm512_slli_epi32(words, 8)) & _mm512_set1_epi32(0x00ff00ff);
    return (words | _mm512_slli_epi32(words, 4)) & _mm512_set1_epi32(0x0f0f0f0f);
}

static void permute(Warp *warp, const Instruction *in, Mask mask) {
    __m512i word_starts = _mm512_set4_epi32(0x0c0c0c0c, 0x08080808, 0x04040404, 0);
    UNROLLED(int h = 0; h < HALVES; h++) {
        __m512i selectors = spread_nibbles(half_of(operand(warp, in, 3), h));
        __m512i places = (selectors & _mm512_set1_epi8(3)) | word_starts;
        __mmask64 from_second = _mm512_test_epi8_mask(selectors, _mm512_set1_epi8(4));
        __mmask64 wants_sign = _mm512_test_epi8_mask(selectors, _mm512_set1_epi8(8));
        __m512i bytes =
            _mm512_mask_shuffle_epi8(_mm512_shuffle_epi8(half_of(operand(warp, in, 1), h), places),
                                     from_second, half_of(operand(warp, in, 2), h), places);
        __m512i signs = _mm512_movm_epi8(_mm512_movepi8_mask(bytes));
        put_half(operand(warp, in, 0), h, mask, _mm512_mask_mov_epi8(bytes, wants_sign, signs));
    }
}
#endif

const Form AVX512_FORMS[] = {
#ifdef __AVX512BW__
    {"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", "4424", multiply_fp16, NULL, FLOW_WHOLE_WARP},
    {"mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", "4424", multiply_bf16, NULL, FLOW_WHOLE_WARP},
    {"add(|.rn).f16(|x2)", "sss", add_pairs, NULL, FLOW_NEXT},
    {"sub(|.rn).f16(|x2)", "sss", subtract_pairs, NULL, FLOW_NEXT},
    {"mul(|.rn).f16(|x2)", "sss", multiply_pairs, NULL, FLOW_NEXT},
    {"fma.rn.f16(|x2)", "ssss", fuse_pairs, NULL, FLOW_NEXT},
    {"fma.rn.bf16(|x2)", "ssss", fuse_bf16_pairs, NULL, FLOW_NEXT},
    {"prmt.b32", "ssss", permute, NULL, FLOW_NEXT},
#endif
    {0},
};
