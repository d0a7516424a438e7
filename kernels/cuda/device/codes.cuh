/* Codes with a PackedScale become weights, two at a time. Every step but the last is exact, so a weight is
 * rounded once. DTYPE_NF4 stands for any table of levels, which the host has rounded. */
#pragma once

#include "kernels/cuda/device/pairs.cuh"
#include "kernels/cuda/matrix_kernels.h"

/* What two PackedScales hold, as pairs. Each form uses some of them. */
struct Factors {
    uint32_t scale;
    uint32_t zero[2];       /* for a code at the bottom of its byte, and for a high nibble */
    uint32_t multiplier[2]; /* of the code, likewise */
    uint32_t remainder;
};

DEVICE Factors twice(const Factors &both, int second) {
    auto own = [&](uint32_t pair) { return twice(pair, second); };
    return {own(both.scale),
            {own(both.zero[0]), own(both.zero[1])},
            {own(both.multiplier[0]), own(both.multiplier[1])},
            own(both.remainder)};
}

/* In fp16, a code in the mantissa of its base makes the number base + code / code_divisor. */
template <Dtype DTYPE> DEVICE constexpr uint32_t bases(int high_nibble) {
    return powers_of_two<DTYPE_FP16>(DTYPE == DTYPE_INT8 ? 3 : high_nibble ? 2 : 6);
}

template <Dtype DTYPE, Dtype PRODUCT> DEVICE Factors read_factors(uint32_t first, uint32_t second) {
    Factors factors = {__byte_perm(first, second, 0x5410)};
    uint32_t rest = __byte_perm(first, second, 0x7632);
    if constexpr (PRODUCT == DTYPE_FP16) {
        UNROLLED(high, 2) factors.zero[high] = bit_cast<uint32_t>(halves(bases<DTYPE>(high)) + halves(rest));
        return factors;
    }
    /* The zero is negated, and counts as the unsigned codes do. */
    constexpr uint32_t LARGEST = powers_of_two<DTYPE_BF16>(LARGEST_EXPONENT),
                       OF_INT4 = 0x3ff03ff0; /* 120/64 */
    uint32_t zero =
        fused<PRODUCT>(__byte_perm(rest, 0, 0x4341), LARGEST | SIGNS, DTYPE == DTYPE_INT4 ? OF_INT4 : SIGNS);
    if constexpr (DTYPE == DTYPE_INT4 || DTYPE == DTYPE_FP8) {
        constexpr int EXPONENT = DTYPE == DTYPE_FP8 ? 120 : LARGEST_EXPONENT;
        uint32_t factor = mask_and_set(rest, 0x00ff00ff, powers_of_two<DTYPE_BF16>(0));
        UNROLLED(high, 2) {
            factors.multiplier[high] = times<PRODUCT>(factor, powers_of_two<DTYPE_BF16>(EXPONENT - 4 * high));
            factors.zero[high] = times<PRODUCT>(factor, zero);
        }
    } else {
        factors.multiplier[0] = LARGEST, factors.zero[0] = zero;
        factors.remainder =
            times<PRODUCT>(factors.scale, centre_in_bf16(rest & 0x00ff00ff, 8, 0, REMAINDER_EXPONENT));
    }
    return factors;
}

/* Columns 2 × pair and the next, of the eight that `codes` has. */
template <Dtype DTYPE, Dtype PRODUCT>
DEVICE uint32_t dequantize(const PackedMatrix &matrix, uint2 codes, int pair, const Factors &factors) {
    constexpr bool IS_BF16 = PRODUCT == DTYPE_BF16;
    int odd = pair % 2;
    uint32_t bytes = pair < 2 ? codes.x : codes.y, levels;
    if constexpr (DTYPE == DTYPE_NF4) {
        levels = join_bytes(look_up(matrix.level_bytes[0], codes.x, pair / 2),
                            look_up(matrix.level_bytes[1], codes.x, pair / 2), odd);
    } else if constexpr (DTYPE == DTYPE_FP8) {
        levels = shrunk_e4m3<PRODUCT>(bytes, odd);
        levels = IS_BF16 ? times<PRODUCT>(levels, factors.multiplier[0]) : levels;
    } else if constexpr (DTYPE == DTYPE_INT8) {
        levels = IS_BF16 ? fused<PRODUCT>(spread_bytes(bytes, odd), factors.multiplier[0], factors.zero[0])
                         : fp16_difference(__byte_perm(bytes, bases<DTYPE>(0), odd ? 0x5352 : 0x5150),
                                           factors.zero[0]);
    } else {
        uint32_t nibbles = codes.x >> pair / 2 * 8, mask = 0x000f000f << 4 * odd;
        levels = IS_BF16 ? fused<PRODUCT>(nibbles & mask, factors.multiplier[odd], factors.zero[odd])
                         : fp16_difference(mask_and_set(nibbles, mask, bases<DTYPE>(odd)), factors.zero[odd]);
    }
    constexpr bool HAS_REMAINDER = IS_BF16 && (DTYPE == DTYPE_INT8 || DTYPE == DTYPE_NF4);
    return HAS_REMAINDER ? times_both(levels, factors.scale, factors.remainder)
                         : times<PRODUCT>(levels, factors.scale);
}

/* Eight weights of one group. */
template <Dtype DTYPE, Dtype PRODUCT>
DEVICE uint4 dequantize_alike(const PackedMatrix &matrix, uint2 codes, const Factors &factors) {
    auto two = [&](int pair) { return dequantize<DTYPE, PRODUCT>(matrix, codes, pair, factors); };
    return make_uint4(two(0), two(1), two(2), two(3));
}

/* Eight weights, each with a PackedScale of its own. */
template <Dtype DTYPE, Dtype PRODUCT>
DEVICE uint4 dequantize_mixed(const PackedMatrix &matrix, uint2 codes, const uint32_t (&scales)[8]) {
    auto two = [&](int pair) {
        Factors factors = read_factors<DTYPE, PRODUCT>(scales[2 * pair], scales[2 * pair + 1]);
        return dequantize<DTYPE, PRODUCT>(matrix, codes, pair, factors);
    };
    return make_uint4(two(0), two(1), two(2), two(3));
}
