/* What PTX's arithmetic does to one lane, where C has no operator for it. */
#pragma once

#include "common/tensor/half.h"
#include "tests/gpusim/ptx/warp.h"

#include <math.h>

static ALWAYS_INLINE double double_of_bits(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static ALWAYS_INLINE uint64_t double_bits(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* ---- Integers ---- */

/* PTX leaves the result of a division by 0 open. */
#define QUOTIENT(a, b) ((b) == 0 ? ~(uint64_t)0 : (uint64_t)((a) / (b)))
#define REMAINDER(a, b) ((b) == 0 ? ~(uint64_t)0 : (uint64_t)((a) % (b)))
#define SIGNED_QUOTIENT(a, b) ((b) == -1 ? 0 - (uint64_t)(a) : QUOTIENT(a, b))
#define SIGNED_REMAINDER(a, b) ((b) == -1 ? 0 : REMAINDER(a, b))

static ALWAYS_INLINE uint64_t low_bits(uint32_t count) {
    return count >= 64 ? ~(uint64_t)0 : ((uint64_t)1 << count) - 1;
}

/* `value` is extended to 64 bits. A signed field that passes the top takes the sign from there. */
static ALWAYS_INLINE uint64_t extract_field(uint64_t value, uint32_t start, uint32_t length, bool is_signed) {
    start &= 0xff;
    length &= 0xff;
    uint64_t shifted = is_signed    ? (uint64_t)((int64_t)value >> MIN(start, 63))
                       : start < 64 ? value >> start
                                    : 0;
    bool negative = is_signed && length && shifted >> (MIN(length, 64) - 1) & 1;
    return negative ? shifted | ~low_bits(length) : shifted & low_bits(length);
}

static ALWAYS_INLINE uint64_t insert_field(uint64_t field, uint64_t into, uint32_t start, uint32_t length) {
    start &= 0xff;
    uint64_t place = start < 64 ? low_bits(length & 0xff) << start : 0;
    return (into & ~place) | (field << start % 64 & place);
}

static ALWAYS_INLINE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selectors) {
    uint32_t result = 0;
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        uint32_t selector = selectors >> 4 * i;
        uint32_t byte = bits_choose((selector & 4) != 0, high, low) >> (selector & 3) * 8 & 0xff;
        result |= bits_choose((selector & 8) != 0, (byte >> 7) * 0xff, byte) << 8 * i;
    }
    return result;
}

static ALWAYS_INLINE uint32_t look_up_bits(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
    uint32_t result = 0;
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++)
        result |= (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c) & (0 - (table >> i & 1));
    return result;
}

static ALWAYS_INLINE uint32_t reverse_bits(uint32_t value) {
    value = (value & 0x55555555) << 1 | (value >> 1 & 0x55555555);
    value = (value & 0x33333333) << 2 | (value >> 2 & 0x33333333);
    return __builtin_bswap32((value & 0x0f0f0f0f) << 4 | (value >> 4 & 0x0f0f0f0f));
}

static ALWAYS_INLINE uint32_t leading_zeros(uint64_t value) {
    return value ? (uint32_t)__builtin_clzll(value) : 64;
}

static ALWAYS_INLINE uint32_t dot_bytes(uint32_t a, bool a_signed, uint32_t b, bool b_signed) {
    int sum = 0;
#pragma GCC unroll 4
    for (int shift = 0; shift < 32; shift += 8)
        sum += (a_signed ? (int8_t)(a >> shift) : (uint8_t)(a >> shift)) *
               (b_signed ? (int8_t)(b >> shift) : (uint8_t)(b >> shift));
    return (uint32_t)sum;
}

/* ---- Comparisons ---- */

/* A relation is the set of outcomes for which it holds. */
enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

#define OUTCOME(a, b) \
    ((uint32_t)((a) < (b)) * LESS | (uint32_t)((a) == (b)) * EQUAL | (uint32_t)((a) > (b)) * GREATER)
#define FLOAT_OUTCOME(a, b) (OUTCOME(a, b) | (uint32_t)(OUTCOME(a, b) == 0) * UNORDERED)

/* A NaN loses to a number, and -0 is below 0. */
#define FLOAT_MIN(a, b) (isnan(b) || (a) < (b) || ((a) == (b) && signbit(a)) ? (a) : (b))
#define FLOAT_MAX(a, b) (isnan(b) || (a) > (b) || ((a) == (b) && signbit(b)) ? (a) : (b))

/* ---- Conversions ---- */

/* These round in the current mode and clamp. */
static ALWAYS_INLINE int64_t to_integer(double value, int64_t least, int64_t most) {
    return isnan(value)             ? 0
           : value <= (double)least ? least
           : value >= (double)most  ? most
                                    : (int64_t)rint(value);
}

/* As the hardware does, a conversion to 64 bits makes this of a NaN. */
#define WIDE_NAN ((uint64_t)1 << 63)

static ALWAYS_INLINE uint64_t to_unsigned(double value) {
    return isnan(value) ? WIDE_NAN : value <= 0 ? 0 : value >= 0x1p64 ? UINT64_MAX : (uint64_t)rint(value);
}

/* `value + error` as a float that is odd unless exact, so that rounding it to 16 bits rounds only once. */
static ALWAYS_INLINE float round_to_odd(double value, double error) {
    float near = (float)value;
    double rest = (value - near) + error;
    uint32_t bits = float_bits(near);
    bool moves = (rest < 0 || rest > 0) && !(bits & 1);
    return float_of_bits(bits + bits_choose(moves, (rest < 0) == bits >> 31 ? 1 : ~0u, 0));
}

/* For 16-bit floats, whose product is exact. */
static ALWAYS_INLINE float short_fma(float a, float b, float c) {
    double product = (double)a * b, sum = product + c, part = sum - product;
    return round_to_odd(sum, (product - (sum - part)) + (c - part));
}

#define SHORT_NAN 0x7fffu

static ALWAYS_INLINE uint32_t to_fp16(float value) {
    return bits_choose(isnan(value), SHORT_NAN, fp16_from_float(value));
}

static ALWAYS_INLINE uint32_t to_bf16(float value) {
    return bits_choose(isnan(value), SHORT_NAN, bf16_from_float(value));
}

#define from_fp16(bits) fp16_to_float((uint16_t)(bits))
#define from_bf16(bits) bf16_to_float((uint16_t)(bits))

/* Applies a macro of three floats to both halves of three words. */
#define ON_HALF(type, f, a, b, c) to_##type(f(from_##type(a), from_##type(b), from_##type(c)))
#define ON_HALVES(type, f, a, b, c) \
    (ON_HALF(type, f, a, b, c) | ON_HALF(type, f, (a) >> 16, (b) >> 16, (c) >> 16) << 16)
#define SUM(a, b, c) ((a) + (b))
#define DIFFERENCE(a, b, c) ((a) - (b))
#define PRODUCT(a, b, c) ((a) * (b))
#define SMALLER(a, b, c) FLOAT_MIN(a, b)
#define LARGER(a, b, c) FLOAT_MAX(a, b)
