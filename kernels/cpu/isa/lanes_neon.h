/* lanes.h for 64-bit Arm with the dot-product extension: four registers a vector. */
#pragma once

#include <arm_neon.h>

#define FLOAT_TILE_PANELS(rows) ((rows) == 1 ? 4 : (rows) == 2 ? 2 : 1)
#define INTEGER_TILE_PANELS(rows) ((rows) == 1 ? 2 : 1)
#define INTEGER_TILE_ROWS 4
#define DEQUANTIZE_TILE_PANELS(rows) ((rows) == 1 ? 2 : 1)
#define PREFETCH_BYTES(streams) ((void)(streams), (size_t)1024)
#define QUADS_BIAS 0 /* the instruction wants both operands signed */

typedef struct {
    float32x4_t at[4];
} Lanes;

typedef struct {
    int32x4_t at[4];
} Ints;

typedef Ints Quads;
typedef uint8x16_t ByteTable;

#define FOR_QUARTERS UNROLLED for (int i = 0; i < 4; i++)
#define RETURN_EACH(Type, value)         \
    Type result;                         \
    FOR_QUARTERS result.at[i] = (value); \
    return result

#define LANES_BINARY(name, intrinsic)                    \
    INLINE Lanes lanes_##name(Lanes a, Lanes b) {        \
        RETURN_EACH(Lanes, intrinsic(a.at[i], b.at[i])); \
    }
LANES_BINARY(add, vaddq_f32)
LANES_BINARY(subtract, vsubq_f32)
LANES_BINARY(multiply, vmulq_f32)
LANES_BINARY(divide, vdivq_f32)

INLINE Lanes lanes_if_less(Lanes a, Lanes b, Lanes yes, Lanes no) {
    RETURN_EACH(Lanes, vbslq_f32(vcltq_f32(a.at[i], b.at[i]), yes.at[i], no.at[i]));
}

/* Arm's own maximum treats NaN and -0 otherwise. */
INLINE Lanes lanes_max(Lanes a, Lanes b) {
    return lanes_if_less(b, a, a, b);
}

INLINE Lanes lanes_set(float value) {
    RETURN_EACH(Lanes, vdupq_n_f32(value));
}

INLINE Lanes lanes_load(const float *from) {
    RETURN_EACH(Lanes, vld1q_f32(from + 4 * i));
}

INLINE Lanes lanes_load_fp16(const void *from) {
    RETURN_EACH(Lanes, vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16((const uint16_t *)from + 4 * i))));
}

INLINE Lanes lanes_load_bf16(const void *from) {
    RETURN_EACH(Lanes, vreinterpretq_f32_u32(vshll_n_u16(vld1_u16((const uint16_t *)from + 4 * i), 16)));
}

/* Quarter `i` of 16 bytes, widened with their signs. */
INLINE int16x4_t four_load_int8(const void *from, int i) {
    int16x8_t eight = vmovl_s8(vld1_s8((const int8_t *)from + i / 2 * 8));
    return i % 2 ? vget_high_s16(eight) : vget_low_s16(eight);
}

INLINE Lanes lanes_load_int8(const void *from) {
    RETURN_EACH(Lanes, vcvtq_f32_s32(vmovl_s16(four_load_int8(from, i))));
}

/* The shift leaves the sign in bits 15 and 14 of an fp16, and the mask clears the second. */
INLINE Lanes lanes_load_e4m3(const void *from) {
    RETURN_EACH(Lanes, vcvt_f32_f16(vreinterpret_f16_s16(
                           vbic_s16(vshl_n_s16(four_load_int8(from, i), 7), vdup_n_s16(0x4000)))));
}

INLINE Lanes lanes_load_paired_e4m3(const void *from, int which) {
    int8_t chosen[LANES];
    vst1q_s8(chosen, vld2q_s8(from).val[which]);
    return lanes_load_e4m3(chosen);
}

INLINE Lanes lanes_load_e8m0(const void *from) {
    RETURN_EACH(Lanes, vabsq_f32(vreinterpretq_f32_s32(vshlq_n_s32(vmovl_s16(four_load_int8(from, i)), 23))));
}

INLINE void lanes_store(float *to, Lanes a) {
    FOR_QUARTERS vst1q_f32(to + 4 * i, a.at[i]);
}

INLINE void lanes_store_fp16(void *to, Lanes a) {
    FOR_QUARTERS vst1_u16((uint16_t *)to + 4 * i, vreinterpret_u16_f16(vcvt_f16_f32(a.at[i])));
}

INLINE int8x8_t eight_to_bytes(const float32x4_t *two) {
    return vmovn_s16(vcombine_s16(vmovn_s32(vcvtq_s32_f32(two[0])), vmovn_s32(vcvtq_s32_f32(two[1]))));
}

INLINE void lanes_store_bytes(int8_t *to, Lanes whole) {
    vst1q_s8(to, vcombine_s8(eight_to_bytes(whole.at), eight_to_bytes(whole.at + 2)));
}

INLINE Lanes lanes_swap_pairs(Lanes a) {
    RETURN_EACH(Lanes, vrev64q_f32(a.at[i]));
}

INLINE Lanes lanes_fma(Lanes a, Lanes b, Lanes c) {
    RETURN_EACH(Lanes, vfmaq_f32(c.at[i], a.at[i], b.at[i]));
}

INLINE Lanes lanes_round(Lanes a) {
    RETURN_EACH(Lanes, vrndnq_f32(a.at[i]));
}

INLINE Lanes lanes_power_of_two(Lanes whole) {
    RETURN_EACH(Lanes, vreinterpretq_f32_s32(
                           vshlq_n_s32(vaddq_s32(vcvtq_s32_f32(whole.at[i]), vdupq_n_s32(127)), 23)));
}

INLINE float lanes_sum(Lanes a) {
    float32x4_t four = vaddq_f32(vaddq_f32(a.at[0], a.at[2]), vaddq_f32(a.at[1], a.at[3]));
    return vpadds_f32(vadd_f32(vget_low_f32(four), vget_high_f32(four)));
}

INLINE float lanes_largest_magnitude(Lanes a, Lanes b) {
    uint32x4_t bits = vdupq_n_u32(0);
    FOR_QUARTERS bits = vmaxq_u32(bits, vmaxq_u32(vreinterpretq_u32_f32(vabsq_f32(a.at[i])),
                                                  vreinterpretq_u32_f32(vabsq_f32(b.at[i]))));
    return vget_lane_f32(vreinterpret_f32_u32(vdup_n_u32(vmaxvq_u32(bits))), 0);
}

INLINE void lanes_add_to_doubles(double *sums, Lanes a) {
    FOR_QUARTERS {
        double *four = sums + 4 * i;
        vst1q_f64(four, vaddq_f64(vld1q_f64(four), vcvt_f64_f32(vget_low_f32(a.at[i]))));
        vst1q_f64(four + 2, vaddq_f64(vld1q_f64(four + 2), vcvt_high_f64_f32(a.at[i])));
    }
}

INLINE Ints ints_set(int32_t value) {
    RETURN_EACH(Ints, vdupq_n_s32(value));
}

INLINE Lanes ints_to_lanes(Ints a) {
    RETURN_EACH(Lanes, vcvtq_f32_s32(a.at[i]));
}

INLINE Ints ints_load(const void *from) {
    RETURN_EACH(Ints, vreinterpretq_s32_s8(vld1q_s8((const int8_t *)from + 16 * i)));
}

INLINE Quads quads_load(const void *from) {
    Ints biased = ints_load(from);
    RETURN_EACH(Quads, veorq_s32(biased.at[i], vreinterpretq_s32_u8(vdupq_n_u8(128))));
}

INLINE Ints ints_add_dot(Ints sums, Quads weights, const int8_t *codes) {
    int32_t four;
    memcpy(&four, codes, sizeof four);
    int8x16_t quad = vreinterpretq_s8_s32(vdupq_n_s32(four));
    RETURN_EACH(Ints, vdotq_s32(sums.at[i], vreinterpretq_s8_s32(weights.at[i]), quad));
}

INLINE Ints ints_shift_right(Ints a, int bits) {
    RETURN_EACH(Ints, vshlq_s32(a.at[i], vdupq_n_s32(-bits)));
}

INLINE Ints ints_and(Ints a, int32_t mask) {
    RETURN_EACH(Ints, vandq_s32(a.at[i], vdupq_n_s32(mask)));
}

INLINE Ints ints_shift_left(Ints a, int bits) {
    RETURN_EACH(Ints, vshlq_s32(a.at[i], vdupq_n_s32(bits)));
}

INLINE Ints ints_or(Ints a, Ints b) {
    RETURN_EACH(Ints, vorrq_s32(a.at[i], b.at[i]));
}

INLINE ByteTable byte_table_load(const uint8_t *bytes) {
    return vld1q_u8(bytes);
}

INLINE Ints ints_look_up_bytes(ByteTable table, Ints indices) {
    RETURN_EACH(Ints, vreinterpretq_s32_u8(vqtbl1q_u8(table, vreinterpretq_u8_s32(indices.at[i]))));
}

INLINE Ints byte_dot_add(Ints sums, Ints weights, const int8_t *codes) {
    return ints_add_dot(sums, weights, codes);
}

/* The instruction looks up bytes, so an index becomes those of its float's four. */
INLINE Lanes lanes_look_up(Lanes table, Ints indices) {
    uint8x16x4_t bytes;
    FOR_QUARTERS bytes.val[i] = vreinterpretq_u8_f32(table.at[i]);
    Ints low = ints_and(indices, 15);
    RETURN_EACH(
        Lanes, vreinterpretq_f32_u8(vqtbl4q_u8(bytes, vreinterpretq_u8_s32(vmlaq_n_s32(
                                                          vdupq_n_s32(0x03020100), low.at[i], 0x04040404)))));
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
