/* int8 or int4 weights times activations quantized to 8 bits in groups. Within a group the sum is an exact
 * integer; groups are added in fp32 with their scales, and then segments with theirs. */
#include "kernels/cpu/isa/isa.h"
#include "kernels/cpu/isa/matmul.h"

#include <float.h>

/* The groups of one tile's rows lie together, as [group][row]. */
INLINE Group *tile_groups(const MatmulJob *job, int first_row) {
    return (Group *)job->groups + (size_t)first_row * (size_t)job->op->matrix->group_count;
}

/* AVX2 sums two adjacent products in 16 bits, which weights of up to 255 overflow unless the two codes' sum
 * is within 128. So a group's scale covers such sums too, on every instruction set. */
INLINE Lanes pair_magnitudes(Lanes values) {
    return lanes_max(lanes_magnitude(values), lanes_magnitude(lanes_add(values, lanes_swap_pairs(values))));
}

/* `total` is that of the segment's earlier groups. Returns the new one. */
INLINE float quantize_group(const float *values, int count, Dtype dtype, float total, Group *out) {
    Lanes low = lanes_load_first(values, count);
    Lanes high = count > LANES ? lanes_load_first(values + LANES, count - LANES) : lanes_set(0);
    float largest = dtype == DTYPE_INT8 ? lanes_largest_magnitude(pair_magnitudes(low), pair_magnitudes(high))
                                        : lanes_largest_magnitude(low, high);
    if (largest > 1e-30f && largest <= FLT_MAX) {
        Lanes inverse = lanes_set(127 / largest);
        low = lanes_round(lanes_multiply(low, inverse));
        high = lanes_round(lanes_multiply(high, inverse));
    } else {
        low = high = lanes_set(0); /* a scale that is not finite still makes the product NaN */
    }
    float sum = lanes_sum(lanes_add(low, high));
    out->scale = largest / 127;
    out->offset = -(dtype == DTYPE_INT8 ? QUADS_BIAS : code_bias(dtype)) * (int32_t)sum;
    lanes_store_bytes(out->codes, low);
    lanes_store_bytes(out->codes + LANES, high);
    return out->total = total - out->scale * sum;
}

void KERNEL(quantize)(const MatmulJob *job, int first_row) {
    const MatmulOp *op = job->op;
    int rows = MIN(op->rows - first_row, INTEGER_TILE_ROWS);
    for (int r = 0; r < rows; r++) {
        const float *input = buffer_floats(op->input, op->first_row + first_row + r);
        Group *group = tile_groups(job, first_row) + r;
        for (int s = 0; s < op->matrix->segment_count; s++) {
            Segment segment = op->matrix->segments[s];
            float total = 0;
            for (int done = 0; done < segment.count; done += GROUP_COLUMNS, group += rows)
                total = quantize_group(input + segment.begin + done, segment.count - done,
                                       op->matrix->shape.dtype, total, group);
        }
    }
}

void KERNEL(gather)(const void *quantized, int groups_a_row, const int32_t *rows, int count, void *out) {
    for (int first = 0; first < count; first += INTEGER_TILE_ROWS) {
        int tile_rows = MIN(count - first, INTEGER_TILE_ROWS);
        Group *tile = (Group *)out + (size_t)first * (size_t)groups_a_row;
        for (int r = 0; r < tile_rows; r++) {
            const Group *from = (const Group *)quantized + (size_t)rows[first + r] * (size_t)groups_a_row;
            for (int group = 0; group < groups_a_row; group++)
                tile[group * tile_rows + r] = from[group];
        }
    }
}

typedef Ints TileDots[MAX_TILE_PANELS][MAX_TILE_ROWS];

INLINE void dot_int8(TileDots dots, const char *const *weights, size_t offset, const Group *groups, int words,
                     int panels, int rows) {
    FOR_ROWS(r) FOR_PANELS(p) dots[p][r] = ints_set(groups[r].offset);
    UNROLLED for (int word = 0; word < words; word++) {
        Quads loaded[MAX_TILE_PANELS];
        FOR_PANELS(p) {
            const char *from = weights[p] + offset + word * WORD_BYTES;
            if (rows <= 3)
                prefetch_stream(from, panels);
            loaded[p] = quads_load(from);
        }
        FOR_ROWS(r)
        FOR_PANELS(p) dots[p][r] = ints_add_dot(dots[p][r], loaded[p], groups[r].codes + word * QUAD);
    }
}

INLINE void dot_int4(TileDots dots, const char *const *weights, size_t offset, const Group *groups, int words,
                     int panels, int rows) {
    FOR_ROWS(r) FOR_PANELS(p) dots[p][r] = nibble_dot_begin(groups[r].offset);
    UNROLLED for (int quad = 0; quad < 2 * words; quad++) {
        FOR_PANELS(p) {
            const char *from = weights[p] + offset + quad / 2 * WORD_BYTES;
            if (rows <= 3 && quad % 2 == 0)
                prefetch_stream(from, panels);
            Ints loaded = ints_and(ints_shift_right(ints_load(from), quad % 2 * 4), 0x0f0f0f0f);
            FOR_ROWS(r) dots[p][r] = nibble_dot_add(dots[p][r], loaded, groups[r].codes + quad * QUAD);
        }
    }
    FOR_ROWS(r) FOR_PANELS(p) dots[p][r] = nibble_dot_end(dots[p][r], groups[r].offset);
}

INLINE void add_group(TileSums sums, const char *const *weights, size_t offset, const Group *groups,
                      int words, int panels, int rows, int bits) {
    TileDots dots;
    if (bits == 8)
        dot_int8(dots, weights, offset, groups, words, panels, rows);
    else
        dot_int4(dots, weights, offset, groups, words, panels, rows);
    FOR_ROWS(r) {
        Lanes scale = lanes_set(groups[r].scale);
        FOR_PANELS(p) sums[p][r] = lanes_fma(ints_to_lanes(dots[p][r]), scale, sums[p][r]);
    }
}

/* Returns the next segment's groups. */
INLINE const Group *add_segment(TileSums unit, const Tile *tile, const Segment *segment,
                                const char *const *weights, const Group *groups, int panels, int rows,
                                int bits) {
    const Matrix *matrix = tile->op->matrix;
    int group_words = GROUP_COLUMNS * bits / 32, words = CEIL_DIV(segment->count * bits, 32);
    size_t offset = segment->offset, scales = offset - matrix->scale_bytes;
    TileSums sums;
    tile_clear(sums, panels, rows);
    for (; words >= group_words; words -= group_words, groups += rows) {
        if (rows > 3)
            tile_prefetch(tile, weights, offset, (size_t)group_words * WORD_BYTES, panels);
        add_group(sums, weights, offset, groups, group_words, panels, rows, bits);
        offset += (size_t)group_words * WORD_BYTES;
    }
    if (words > 0) {
        add_group(sums, weights, offset, groups, words, panels, rows, bits);
        groups += rows;
    }
    if (matrix->shape.zero_points)
        FOR_PANELS(p) {
            Lanes zero = lanes_load_fp16(weights[p] + scales + SCALE_BYTES);
            FOR_ROWS(r) sums[p][r] = lanes_fma(zero, lanes_set(groups[r - rows].total), sums[p][r]);
        }
    FOR_PANELS(p) {
        if (rows <= 3)
            prefetch_stream(weights[p] + scales, panels);
        Lanes scale = lanes_load((const float *)(weights[p] + scales));
        FOR_ROWS(r) unit[p][r] = lanes_fma(sums[p][r], scale, unit[p][r]);
    }
    return groups;
}

INLINE void multiply_tile(const Tile *tile, const Group *groups, int panels, int rows, int bits) {
    const Matrix *matrix = tile->op->matrix;
    const char *weights[MAX_TILE_PANELS];
    FOR_PANELS(p) weights[p] = tile_weights(tile, p);
    tile_prefetch_output(tile, panels, rows);
    bool in_units = matrix->shape.unit > 0;
    TileSums unit;
    Units units;
    tile_clear(unit, panels, rows);
    units_begin(&units, tile);
    for (int s = 0; s < matrix->segment_count; s++) {
        const Segment *segment = &matrix->segments[s];
        groups = add_segment(unit, tile, segment, weights, groups, panels, rows, bits);
        if (in_units && segment->ends_unit) {
            units_add(&units, unit, tile, panels, rows);
            tile_clear(unit, panels, rows);
        }
    }
    if (in_units)
        units_end(&units, tile, panels, rows);
    else
        tile_store(unit, tile, tile->op->bias, panels, rows);
}

INLINE void multiply_rows(const MatmulJob *job, Range task, int first_row, int rows, int bits) {
    if (rows > INTEGER_TILE_ROWS)
        return; /* never called, so not compiled */
    Tile tile = tile_first(job, first_row, INTEGER_TILE_ROWS, task);
    do
        multiply_tile(&tile, tile_groups(job, first_row), INTEGER_TILE_PANELS(rows), rows, bits);
    while (tile_next(&tile, task, INTEGER_TILE_PANELS(rows)));
}

INLINE void multiply(const MatmulJob *job, Range task, int bits) {
#define MULTIPLY_ROWS(rows) multiply_rows(job, task, row, rows, bits)
    for (int row = 0; row < job->op->rows; row += INTEGER_TILE_ROWS) {
        int count = MIN(job->op->rows - row, INTEGER_TILE_ROWS);
        WITH_CONSTANT_ROWS(count, MULTIPLY_ROWS);
    }
}

void KERNEL(matmul_integer)(const MatmulJob *job, Range task) {
    if (job->op->matrix->shape.dtype == DTYPE_INT8)
        multiply(job, task, 8);
    else
        multiply(job, task, 4);
}
