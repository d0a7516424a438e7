#include "checkpoint/encodings/floats.h"

#include "common/half.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "checkpoints are little-endian");

void floats_decode(Dtype dtype, const void *stored, size_t count, float *out) {
    const uint16_t *halves = stored;
    if (dtype == DTYPE_FP32)
        memcpy(out, stored, count * sizeof *out);
    else if (dtype == DTYPE_FP16)
        for (size_t i = 0; i < count; i++)
            out[i] = fp16_to_float(halves[i]);
    else
        for (size_t i = 0; i < count; i++)
            out[i] = bf16_to_float(halves[i]);
}

float floats_largest_magnitude(const float *values, size_t count) {
    int32_t largest = 0; /* without their signs, floats are in the order of their bits, and NaN is last */
    for (size_t i = 0; i < count; i++) {
        int32_t bits = (int32_t)(float_bits(values[i]) & INT32_MAX);
        largest = MAX(largest, bits);
    }
    return float_of_bits((uint32_t)largest);
}

static float quantize_segment(const float *restrict values, size_t count, int8_t *restrict codes) {
    float largest = floats_largest_magnitude(values, count);
    float inverse = largest > 1e-30f ? 127 / largest : 0;
    for (size_t i = 0; i < count; i++) /* adding 1.5 × 2^23 rounds to a whole number, in the low bits */
        codes[i] = (int8_t)float_bits(values[i] * inverse + 0x1.8p23f);
    return largest / 127;
}

void floats_encode(const float *values, const MatrixShape *shape, WeightBlock *out) {
    size_t columns = (size_t)shape->columns, count = (size_t)out->rows.count * columns;
    uint16_t *halves = out->values;
    if (shape->dtype == DTYPE_FP32) {
        memcpy(out->values, values, count * sizeof *values);
    } else if (shape->dtype == DTYPE_FP16) {
        for (size_t i = 0; i < count; i++)
            halves[i] = fp16_from_float(values[i]);
    } else if (shape->dtype == DTYPE_BF16) {
        for (size_t i = 0; i < count; i++)
            halves[i] = bf16_from_float(values[i]);
    } else {
        float *scale = out->scales;
        for (size_t row = 0; row < count; row += columns) {
            for (int begin = 0, end; begin < shape->columns; begin = end) {
                end = matrix_segment_end(shape, begin);
                size_t at = row + (size_t)begin;
                *scale++ = quantize_segment(values + at, (size_t)(end - begin), (int8_t *)out->values + at);
            }
        }
    }
}
