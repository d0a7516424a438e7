/* Floats of one byte. Inline and free of branches, as half.h is. */
#pragma once

#include "common/tensor/half.h"

#define E4M3_LARGEST 448.0f

/* An E4M3's bits, moved to their places in an fp16, make a number this many times smaller. */
#define E4M3_OVER_FP16 256.0f

/* E4M3 has a sign, four bits of exponent and three of fraction. It has no infinity. */
static inline int e4m3_is_nan(uint8_t byte) {
    return (byte & 0x7f) == 0x7f;
}

/* `byte` must not be NaN. */
static inline float e4m3_to_float(uint8_t byte) {
    return fp16_to_float((uint16_t)((byte & 0x80) << 8 | (byte & 0x7f) << 7)) * E4M3_OVER_FP16;
}

/* Rounds a finite value to the nearest, with ties to even, and to ±448 from beyond. */
static inline uint8_t e4m3_from_float(float value) {
    uint32_t magnitude = float_bits(value) & 0x7fffffff;
    magnitude = bits_choose(magnitude > float_bits(E4M3_LARGEST), float_bits(E4M3_LARGEST), magnitude);
    uint32_t normal = (magnitude - (120u << 23) + 0x7ffff + (magnitude >> 20 & 1)) >> 20;
    /* Floats near 2^14 are 2^-9 apart, as E4M3's subnormals are, so the addition rounds. */
    uint32_t subnormal = float_bits(float_of_bits(magnitude) + 0x1p14f) - float_bits(0x1p14f);
    uint32_t byte = bits_choose(magnitude < float_bits(0x1p-6f), subnormal, normal);
    return (uint8_t)(byte | (float_bits(value) >> 24 & 0x80));
}

/* E8M0 is an exponent alone, and stands for 2^(byte - 127). */
static inline int e8m0_is_nan(uint8_t byte) {
    return byte == 0xff;
}

/* `byte` must not be NaN. */
static inline float e8m0_to_float(uint8_t byte) {
    return float_of_bits(bits_choose(byte == 0, 1u << 22, (uint32_t)byte << 23));
}

/* For a value that e8m0_to_float gave. */
static inline uint8_t e8m0_from_float(float value) {
    return (uint8_t)(float_bits(value) >> 23);
}
