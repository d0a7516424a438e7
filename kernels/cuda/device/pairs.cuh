/* Two 16-bit floats in a word, and the ways in which codes become such a pair without a conversion. */
#pragma once

#include "kernels/cuda/device/numbers.cuh"

/* ---- Bits ---- */

/* bits & mask | set, which the compiler would do in two steps. */
DEVICE uint32_t mask_and_set(uint32_t bits, uint32_t mask, uint32_t set) {
    asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(bits) : "r"(mask), "r"(set));
    return bits;
}

/* As __byte_perm, but a selector's fourth bit is not masked away: it fills the byte with its sign. */
DEVICE uint32_t permute(uint32_t low, uint32_t high, uint32_t selectors) {
    uint32_t bytes;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(selectors));
    return bytes;
}

DEVICE __half2 halves(uint32_t bits) {
    return bit_cast<__half2>(bits);
}

/* One of a pair, in both places. The arithmetic that takes it can do this for nothing. */
DEVICE uint32_t twice(uint32_t pair, int second) {
    return bit_cast<uint32_t>(second ? __high2half2(halves(pair)) : __low2half2(halves(pair)));
}

/* ---- Arithmetic ---- */

constexpr uint32_t SIGNS = 0x80008000;

/* Both are 2^exponent. */
template <Dtype TYPE> DEVICE constexpr uint32_t powers_of_two(int exponent) {
    return TYPE == DTYPE_BF16 ? (uint32_t)(127 + exponent) * 0x00800080
                              : (uint32_t)(15 + exponent) * 0x04000400;
}

/* a × b + c, rounded once. */
template <Dtype TYPE> DEVICE uint32_t fused(uint32_t a, uint32_t b, uint32_t c) {
    if constexpr (TYPE == DTYPE_FP16)
        return bit_cast<uint32_t>(__hfma2(halves(a), halves(b), halves(c)));
    uint32_t result;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    return result;
}

/* Ampere has no other arithmetic in bf16 than the fused kind, to which -0 adds nothing. */
template <Dtype TYPE> DEVICE uint32_t times(uint32_t a, uint32_t b) {
    return TYPE == DTYPE_FP16 ? bit_cast<uint32_t>(halves(a) * halves(b)) : fused<TYPE>(a, b, SIGNS);
}

DEVICE uint32_t fp16_difference(uint32_t a, uint32_t b) {
    return bit_cast<uint32_t>(halves(a) - halves(b));
}

/* In bf16, levels × (scale + remainder). A bf16 scale alone has 8 bits, and its error would be that of every
 * weight in its group. The small product is far more exact than it need be, so in effect this rounds once. */
DEVICE uint32_t times_both(uint32_t levels, uint32_t scale, uint32_t remainder, uint32_t offset = SIGNS) {
    return fused<DTYPE_BF16>(levels, scale, fused<DTYPE_BF16>(levels, remainder, offset));
}

/* ---- Codes ----
 *
 * In fp16 a code goes into the mantissa of a power of two, which is then subtracted. A bf16's mantissa is too
 * short for a byte. But any byte n under a high byte of 0 is the bf16 n × 2^-133, since the subnormals and
 * the first normals are evenly spaced, and the arithmetic keeps subnormals. The largest power of two makes
 * that n / 64, exactly. */

enum { BYTE_EXPONENT = -133, LARGEST_EXPONENT = 127 };

/* Bytes 2 × pair and the next, each under a byte of 0. */
DEVICE uint32_t spread_bytes(uint32_t bytes, int pair) {
    return __byte_perm(bytes, 0, pair ? 0x4342 : 0x4140);
}

/* In bf16, (code - 2^(bits - 1)) × 2^exponent, for codes that lie `at` bits up in such bytes. */
DEVICE uint32_t centre_in_bf16(uint32_t codes, int bits, int at, int exponent) {
    return fused<DTYPE_BF16>(codes, powers_of_two<DTYPE_BF16>(exponent - BYTE_EXPONENT - at),
                             powers_of_two<DTYPE_BF16>(exponent + bits - 1) | SIGNS);
}

/* Bytes 2 × pair and the next, each as (byte - 128) × 2^exponent. */
template <Dtype TYPE> DEVICE uint32_t centred_bytes(uint32_t bytes, int pair, int exponent) {
    if constexpr (TYPE == DTYPE_BF16)
        return centre_in_bf16(spread_bytes(bytes, pair), 8, 0, exponent);
    uint32_t base = powers_of_two<TYPE>(10 + exponent);
    return fp16_difference(__byte_perm(bytes, base, pair ? 0x5352 : 0x5150), base | 0x00800080);
}

/* Bytes 2 × pair and the next, as E4M3s that are too small: by 2^8 in fp16, and by 2^120 in bf16. Their bits
 * need only move, and their subnormals become the type's. */
template <Dtype TYPE> DEVICE uint32_t shrunk_e4m3(uint32_t bytes, int pair) {
    constexpr int SHIFT = TYPE == DTYPE_BF16 ? 4 : 7;
    return permute(bytes, 0, pair ? 0xb3a2 : 0x9180) << SHIFT & (0x007f007fu << SHIFT | SIGNS);
}

/* The bytes of a table of 16 that four of a word's nibbles choose: its low four, or its `upper` four. One
 * permutation chooses among only 8 bytes. */
DEVICE uint32_t look_up(const uint32_t (&table)[4], uint32_t codes, int upper) {
    uint32_t within = (codes & 0x77777777) >> 16 * upper;
    uint32_t which = mask_and_set(codes >> 1, 0x44444444, 0x32103210) >> 16 * upper;
    return permute(permute(table[0], table[1], within), permute(table[2], table[3], within), which);
}

/* Numbers 2 × pair and the next of four, whose low bytes are in one word and whose high ones in another. */
DEVICE uint32_t join_bytes(uint32_t low, uint32_t high, int pair) {
    return __byte_perm(low, high, pair ? 0x7362 : 0x5140);
}
