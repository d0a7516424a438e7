#include "checkpoint/encodings/rounding.h"

#include "common/tensor/minifloat.h"

#include <string.h>

enum { INT4_CENTRE = 8 };

/* Floats of one sign are in the order of their bits, and loops over integers are vectorized. */
float rounding_largest_magnitude(const float *values, size_t count) {
    int32_t largest = 0; /* without their signs, floats are in the order of their bits, and NaN is last */
    for (size_t i = 0; i < count; i++) {
        int32_t bits = (int32_t)(float_bits(values[i]) & INT32_MAX);
        largest = MAX(largest, bits);
    }
    return float_of_bits((uint32_t)largest);
}

Extent rounding_extent(const float *values, size_t count) {
    int32_t high = 0, low = 0;
    for (size_t i = 0; i < count; i++) {
        int32_t bits = (int32_t)float_bits(values[i]), negated = bits ^ INT32_MIN;
        high = MAX(high, bits);
        low = MAX(low, negated);
    }
    return (Extent){-float_of_bits((uint32_t)low), float_of_bits((uint32_t)high)};
}

/* 0 where the quotient might not be finite. */
static float divide(float top, float bottom) {
    return bottom > 1e-30f ? top / bottom : 0;
}

Grid rounding_grid(float low, float scale) {
    Grid grid = {.scale = scale, .inverse = divide(1, scale)};
    grid.zero = rounding_step(grid, -low);
    return grid;
}

static float round_int8(const float *restrict values, size_t count, int8_t *restrict codes) {
    float largest = rounding_largest_magnitude(values, count), inverse = divide(127, largest);
    for (size_t i = 0; i < count; i++)
        codes[i] = (int8_t)rounding_nearest(values[i] * inverse);
    return largest / 127;
}

static float round_int4(const float *restrict values, size_t count, int8_t *restrict codes, int8_t *zero) {
    Extent extent = rounding_extent(values, count);
    Grid grid = rounding_grid(extent.low, rounding_int4_scale(extent));
    for (size_t i = 0; i < count; i++)
        codes[i] = (int8_t)(rounding_step(grid, values[i]) - INT4_CENTRE);
    *zero = (int8_t)(grid.zero - INT4_CENTRE);
    return grid.scale;
}

static float round_fp8(const float *restrict values, size_t count, uint8_t *restrict codes) {
    float largest = rounding_largest_magnitude(values, count), inverse = divide(E4M3_LARGEST, largest);
    for (size_t i = 0; i < count; i++)
        codes[i] = e4m3_from_float(values[i] * inverse);
    return largest / E4M3_LARGEST;
}

/* A weight's code is the number of borders between levels that it lies above. */
static float round_to_levels(const float *restrict values, size_t count, const float *restrict borders,
                             int8_t *restrict codes) {
    float largest = rounding_largest_magnitude(values, count), inverse = divide(1, largest);
    for (size_t i = 0; i < count; i++) {
        int code = 0;
        for (int border = 0; border < LEVELS - 1; border++)
            code += values[i] * inverse > borders[border];
        codes[i] = (int8_t)code;
    }
    return largest;
}

static void quantize(const float *values, const MatrixShape *shape, WeightBlock *out) {
    float borders[LEVELS - 1];
    for (int i = 0; i < LEVELS - 1; i++)
        borders[i] = (shape->levels[i] + shape->levels[i + 1]) / 2;
    int8_t *codes = out->values;
    size_t group = 0;
    for (int row = 0; row < out->rows.count; row++) {
        for (int begin = 0, end; begin < shape->columns; begin = end, group++) {
            end = matrix_segment_end(shape, begin);
            size_t count = (size_t)(end - begin);
            if (shape->dtype == DTYPE_INT8)
                out->scales[group] = round_int8(values, count, codes);
            else if (shape->dtype == DTYPE_INT4)
                out->scales[group] = round_int4(values, count, codes, &out->zeros[group]);
            else if (shape->dtype == DTYPE_FP8)
                out->scales[group] = round_fp8(values, count, (uint8_t *)codes);
            else
                out->scales[group] = round_to_levels(values, count, borders, codes);
            values += count;
            codes += count;
        }
    }
}

void rounding_encode(const float *values, const MatrixShape *shape, WeightBlock *out) {
    size_t count = (size_t)out->rows.count * (size_t)shape->columns;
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
        quantize(values, shape, out);
    }
}
