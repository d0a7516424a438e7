/* lanes.h in plain C, which also says what each operation means. */
#pragma once

#include "common/tensor/half.h"

#define FLOAT_TILE_PANELS(rows) 1
#define INTEGER_TILE_PANELS(rows) 1
#define INTEGER_TILE_ROWS 4
#define DEQUANTIZE_TILE_PANELS(rows) 1
#define PREFETCH_BYTES(streams) \
    ((void)(streams), (size_t)1024) /* how far ahead, in each of so many that a thread reads */
#define QUADS_BIAS 128              /* that is still in the weights after quads_load */

typedef struct {
    float at[LANES];
} Lanes;

typedef struct {
    int32_t at[LANES];
} Ints;

typedef struct {
    uint8_t at[LEVELS];
} ByteTable;

typedef const uint8_t *Quads; /* [16 rows][4 columns] */

#define RETURN_EACH(Type, value)    \
    Type result;                    \
    for (int i = 0; i < LANES; i++) \
        result.at[i] = (value);     \
    return result

static inline Lanes lanes_add(Lanes a, Lanes b) {
    RETURN_EACH(Lanes, a.at[i] + b.at[i]);
}

static inline Lanes lanes_subtract(Lanes a, Lanes b) {
    RETURN_EACH(Lanes, a.at[i] - b.at[i]);
}

static inline Lanes lanes_multiply(Lanes a, Lanes b) {
    RETURN_EACH(Lanes, a.at[i] * b.at[i]);
}

static inline Lanes lanes_divide(Lanes a, Lanes b) {
    RETURN_EACH(Lanes, a.at[i] / b.at[i]);
}

/* `b` where either is NaN. */
static inline Lanes lanes_max(Lanes a, Lanes b) {
    RETURN_EACH(Lanes, a.at[i] > b.at[i] ? a.at[i] : b.at[i]);
}

static inline Lanes lanes_set(float value) {
    RETURN_EACH(Lanes, value);
}

static inline Lanes lanes_load(const float *from) {
    RETURN_EACH(Lanes, from[i]);
}

static inline Lanes lanes_load_fp16(const void *from) {
    RETURN_EACH(Lanes, fp16_to_float(((const uint16_t *)from)[i]));
}

static inline Lanes lanes_load_bf16(const void *from) {
    RETURN_EACH(Lanes, bf16_to_float(((const uint16_t *)from)[i]));
}

static inline Lanes lanes_load_int8(const void *from) {
    RETURN_EACH(Lanes, ((const int8_t *)from)[i]);
}

/* Each is E4M3_OVER_FP16 times too small. */
static inline Lanes lanes_load_e4m3(const void *from) {
    RETURN_EACH(Lanes, e4m3_to_float(((const uint8_t *)from)[i]) / E4M3_OVER_FP16);
}

/* The same for the first or the second of each of 16 pairs. */
static inline Lanes lanes_load_paired_e4m3(const void *from, int which) {
    RETURN_EACH(Lanes, e4m3_to_float(((const uint8_t *)from)[2 * i + which]) / E4M3_OVER_FP16);
}

/* A byte of 0 gives 0, and not the subnormal 2^-127 that it stands for. */
static inline Lanes lanes_load_e8m0(const void *from) {
    RETURN_EACH(Lanes, float_of_bits((uint32_t)((const uint8_t *)from)[i] << 23));
}

static inline void lanes_store(float *to, Lanes a) {
    memcpy(to, a.at, sizeof a.at);
}

static inline void lanes_store_fp16(void *to, Lanes a) {
    for (int i = 0; i < LANES; i++)
        ((uint16_t *)to)[i] = fp16_from_float(a.at[i]);
}

/* Of whole numbers from -127 to 127. */
static inline void lanes_store_bytes(int8_t *to, Lanes whole) {
    for (int i = 0; i < LANES; i++)
        to[i] = (int8_t)whole.at[i];
}

static inline Lanes lanes_swap_pairs(Lanes a) {
    RETURN_EACH(Lanes, a.at[i ^ 1]);
}

static inline Lanes lanes_fma(Lanes a, Lanes b, Lanes c) {
    RETURN_EACH(Lanes, fmaf(a.at[i], b.at[i], c.at[i]));
}

static inline Lanes lanes_round(Lanes a) {
    RETURN_EACH(Lanes, rintf(a.at[i]));
}

static inline Lanes lanes_if_less(Lanes a, Lanes b, Lanes yes, Lanes no) {
    RETURN_EACH(Lanes, a.at[i] < b.at[i] ? yes.at[i] : no.at[i]);
}

/* Of whole numbers from -126 to 127; anything for others. The sum's low bits are the biased exponent. */
static inline Lanes lanes_power_of_two(Lanes whole) {
    RETURN_EACH(Lanes, float_of_bits(float_bits(whole.at[i] + (0x1p23f + 127)) << 23));
}

static inline float lanes_sum(Lanes a) {
    for (int half = LANES / 2; half > 0; half /= 2)
        for (int i = 0; i < half; i++)
            a.at[i] += a.at[i + half];
    return a.at[0];
}

/* NaN if any lane is. */
static inline float lanes_largest_magnitude(Lanes a, Lanes b) {
    uint32_t largest = 0;
    for (int i = 0; i < LANES; i++) {
        uint32_t first = float_bits(a.at[i]) & INT32_MAX, second = float_bits(b.at[i]) & INT32_MAX;
        largest = MAX(largest, MAX(first, second));
    }
    return float_of_bits(largest);
}

static inline void lanes_add_to_doubles(double *sums, Lanes a) {
    for (int i = 0; i < LANES; i++)
        sums[i] += a.at[i];
}

static inline Ints ints_set(int32_t value) {
    RETURN_EACH(Ints, value);
}

static inline Lanes ints_to_lanes(Ints a) {
    RETURN_EACH(Lanes, (float)a.at[i]);
}

static inline Quads quads_load(const void *from) {
    return from;
}

/* Codes 0 and 1 must sum to within 128, and so must codes 2 and 3. */
static inline Ints ints_add_dot(Ints sums, Quads weights, const int8_t *codes) {
    for (int i = 0; i < LANES; i++)
        for (int column = 0; column < QUAD; column++)
            sums.at[i] += weights[i * QUAD + column] * codes[column];
    return sums;
}

static inline Ints ints_load(const void *from) {
    RETURN_EACH(Ints, ((const int32_t *)from)[i]);
}

/* The bits that come in at the top may be anything. */
static inline Ints ints_shift_right(Ints a, int bits) {
    RETURN_EACH(Ints, a.at[i] >> bits);
}

static inline Ints ints_and(Ints a, int32_t mask) {
    RETURN_EACH(Ints, a.at[i] & mask);
}

static inline Ints ints_shift_left(Ints a, int bits) {
    RETURN_EACH(Ints, (int32_t)((uint32_t)a.at[i] << bits));
}

static inline Ints ints_or(Ints a, Ints b) {
    RETURN_EACH(Ints, a.at[i] | b.at[i]);
}

static inline ByteTable byte_table_load(const uint8_t *bytes) {
    RETURN_EACH(ByteTable, bytes[i]);
}

/* Replaces each byte, which must be below 16. */
static inline Ints ints_look_up_bytes(ByteTable table, Ints indices) {
    uint8_t *bytes = (uint8_t *)indices.at;
    for (size_t i = 0; i < sizeof indices.at; i++)
        bytes[i] = table.at[bytes[i]];
    return indices;
}

/* As ints_add_dot, for bytes that are below 128 or else have QUADS_BIAS in them. */
static inline Ints byte_dot_add(Ints sums, Ints weights, const int8_t *codes) {
    return ints_add_dot(sums, quads_load(weights.at), codes);
}

/* By the low four bits. */
static inline Lanes lanes_look_up(Lanes table, Ints indices) {
    RETURN_EACH(Lanes, table.at[indices.at[i] & 15]);
}

/* The offset plus up to eight products of four bytes below 16 with four codes, or four products of bytes
 * below 32. Between its beginning and its end, the sum may have any form. */
static inline Ints nibble_dot_begin(int32_t offset) {
    return ints_set(offset);
}

static inline Ints nibble_dot_add(Ints sums, Ints weights, const int8_t *codes) {
    return ints_add_dot(sums, quads_load(weights.at), codes);
}

static inline Ints nibble_dot_end(Ints sums, int32_t offset) {
    (void)offset;
    return sums;
}
