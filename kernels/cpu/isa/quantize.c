/* Rounds activations to 8 bits in groups, for the kernels that multiply integers. */
#include "kernels/cpu/isa/isa.h"

#include <float.h>

/* AVX2 sums two adjacent products in 16 bits, which weights of up to 255 overflow unless the two codes' sum
 * is within 128. So a group's scale covers such sums too, on every instruction set. */
INLINE Lanes pair_magnitudes(Lanes values) {
    return lanes_max(lanes_magnitude(values), lanes_magnitude(lanes_add(values, lanes_swap_pairs(values))));
}

/* Sets the group's scale and codes, and gives the codes' two halves. `for_bytes` says that the weights which
 * they meet take all of a byte. */
INLINE void round_group(const float *values, int count, bool for_bytes, Group *out, Lanes *halves) {
    Lanes low = lanes_load_first(values, count);
    Lanes high = count > LANES ? lanes_load_first(values + LANES, count - LANES) : lanes_set(0);
    float largest = for_bytes ? lanes_largest_magnitude(pair_magnitudes(low), pair_magnitudes(high))
                              : lanes_largest_magnitude(low, high);
    if (largest > 1e-30f && largest <= FLT_MAX) {
        Lanes inverse = lanes_set(127 / largest);
        low = lanes_round(lanes_multiply(low, inverse));
        high = lanes_round(lanes_multiply(high, inverse));
    } else {
        low = high = lanes_set(0); /* a scale that is not finite still makes the product NaN */
    }
    out->scale = largest / 127;
    lanes_store_bytes(out->codes, low);
    lanes_store_bytes(out->codes + LANES, high);
    halves[0] = low, halves[1] = high;
}

/* `total` is that of the segment's earlier groups. Returns the new one. */
INLINE float quantize_group(const float *values, int count, Dtype dtype, float total, Group *out) {
    Lanes halves[2];
    round_group(values, count, dtype == DTYPE_INT8, out, halves);
    float sum = lanes_sum(lanes_add(halves[0], halves[1]));
    out->offset = -(dtype == DTYPE_INT8 ? QUADS_BIAS : code_bias(dtype)) * (int32_t)sum;
    return out->total = total - out->scale * sum;
}

INLINE void quantize_fine_group(const float *values, int count, const MatrixShape *shape, Group *out) {
    Dtype dtype = shape->dtype;
    Lanes halves[2];
    round_group(values, count, fine_fills_bytes(dtype), out, halves);
    int groups = GROUP_COLUMNS / fine_columns(dtype), bias = fine_operand_bias(dtype, shape->fine);
    if (groups == 1)
        halves[0] = lanes_add(halves[0], halves[1]);
    for (int g = 0; g < groups; g++) {
        float sum = lanes_sum(halves[g]);
        if (shape->fine.minimums)
            out->fine_totals[g] = -out->scale * sum;
        else
            out->fine_offsets[g] = -bias * (int32_t)sum;
    }
    out->scale /= fine_level_factor(dtype);
}

void KERNEL(quantize)(const MatmulJob *job, int tile) {
    const MatmulOp *op = job->op;
    const MatrixShape *shape = &op->matrix->shape;
    Range rows = tile_share(op->rows, INTEGER_TILE_ROWS, tile);
    for (int r = 0; r < rows.count; r++) {
        const float *input = buffer_floats(op->input, op->first_row + rows.begin + r);
        Group *group = tile_groups(job, rows.begin) + r;
        for (int s = 0; s < op->matrix->segment_count; s++) {
            Segment segment = op->matrix->segments[s];
            float total = 0;
            for (int done = 0; done < segment.count; done += GROUP_COLUMNS, group += rows.count) {
                const float *values = input + segment.begin + done;
                if (shape->fine.type)
                    quantize_fine_group(values, segment.count - done, shape, group);
                else
                    total = quantize_group(values, segment.count - done, shape->dtype, total, group);
            }
        }
    }
}

void KERNEL(gather)(const void *quantized, int groups_a_row, const int32_t *rows, int count, void *out) {
    for (int tile = 0; tile < CEIL_DIV(count, INTEGER_TILE_ROWS); tile++) {
        Range share = tile_share(count, INTEGER_TILE_ROWS, tile);
        Group *to = (Group *)out + (size_t)share.begin * (size_t)groups_a_row;
        for (int r = 0; r < share.count; r++) {
            const Group *from =
                (const Group *)quantized + (size_t)rows[share.begin + r] * (size_t)groups_a_row;
            for (int group = 0; group < groups_a_row; group++)
                to[group * share.count + r] = from[group];
        }
    }
}
