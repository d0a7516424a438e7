/* Floats as files store them, and the types in which a replica holds them. */
#pragma once

#include "common/weights.h"

/* `stored` is little-endian fp32, fp16 or bf16, aligned to its element. */
void floats_decode(Dtype dtype, const void *stored, size_t count, float *out);

/* NaN if any value is. */
float floats_largest_magnitude(const float *values, size_t count);

/* Rounds finite [out->rows.count][shape->columns] to the shape's dtype. In int8, each segment of a row is
 * scaled so that its largest weight is 127 or -127. */
void floats_encode(const float *values, const MatrixShape *shape, WeightBlock *out);
