/* 16-bit floats, rounded to nearest even as processors round them. Inline and free of branches, so that
 * loops over them are vectorized. */
#pragma once

#include <stdint.h>
#include <string.h>

static inline uint32_t float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_of_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t bits_choose(int condition, uint32_t yes, uint32_t no) {
    uint32_t mask = 0u - (uint32_t)(condition != 0);
    return (yes & mask) | (no & ~mask);
}

static inline float fp16_to_float(uint16_t half) {
    int32_t magnitude = half & 0x7fff;
    uint32_t normal = ((uint32_t)magnitude << 13) + bits_choose(magnitude >= 0x7c00, 224u << 23, 112u << 23);
    uint32_t subnormal = float_bits((float)magnitude * 0x1p-24f);
    return float_of_bits(bits_choose(magnitude < 0x400, subnormal, normal) | (uint32_t)(half & 0x8000) << 16);
}

static inline uint16_t fp16_from_float(float value) {
    uint32_t magnitude = float_bits(value) & 0x7fffffff;
    uint32_t normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    /* Floats near one half are 2^-24 apart, as fp16's subnormals are, so the addition rounds. */
    uint32_t subnormal = float_bits(float_of_bits(magnitude) + 0.5f) - float_bits(0.5f);
    uint32_t half = bits_choose(magnitude < float_bits(0x1p-14f), subnormal, normal);
    half = bits_choose(magnitude >= float_bits(0x1p16f), 0x7c00, half);
    half = bits_choose(magnitude > 0x7f800000, 0x7e00, half);
    return (uint16_t)(half | (float_bits(value) >> 16 & 0x8000));
}

static inline float bf16_to_float(uint16_t half) {
    return float_of_bits((uint32_t)half << 16);
}

/* `value` must not be NaN. */
static inline uint16_t bf16_from_float(float value) {
    uint32_t bits = float_bits(value);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}
