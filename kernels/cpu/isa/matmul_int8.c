/* int8 weights times activations quantized to 8 bits in groups. Within a group the sum is an exact integer;
 * groups are added in fp32 with their scales, and then segments with theirs. */
#include "kernels/cpu/isa/isa.h"
#include "kernels/cpu/isa/matmul.h"

#include <float.h>

enum { QUAD_BYTES = LANES * QUAD, SCALE_BYTES = LANES * sizeof(float), GROUP_QUADS = GROUP_COLUMNS / QUAD };

/* The groups of one tile's rows lie together, as [group][row]. */
INLINE Group *tile_groups(const MatmulJob *job, int first_row) {
    return (Group *)job->groups + (size_t)first_row * (size_t)job->op->matrix->group_count;
}

INLINE void quantize_group(const float *values, int count, Group *out) {
    Lanes low = lanes_load_first(values, count);
    Lanes high = count > LANES ? lanes_load_first(values + LANES, count - LANES) : lanes_set(0);
    float largest = lanes_largest_magnitude(low, high);
    if (largest > 1e-30f && largest <= FLT_MAX) {
        Lanes inverse = lanes_set(127 / largest);
        low = lanes_round(lanes_multiply(low, inverse));
        high = lanes_round(lanes_multiply(high, inverse));
    } else {
        low = high = lanes_set(0); /* a scale that is not finite still makes the product NaN */
    }
    out->scale = largest / 127;
    out->offset = -128 * (int32_t)lanes_sum(lanes_add(low, high));
    lanes_store_codes(out->codes, low);
    lanes_store_codes(out->codes + LANES, high);
}

void KERNEL(quantize)(const MatmulJob *job, int first_row) {
    const MatmulOp *op = job->op;
    int rows = MIN(op->rows - first_row, INT8_TILE_ROWS);
    for (int r = 0; r < rows; r++) {
        const float *input = buffer_floats(op->input, op->first_row + first_row + r);
        Group *group = tile_groups(job, first_row) + r;
        for (int s = 0; s < op->matrix->segment_count; s++) {
            Segment segment = op->matrix->segments[s];
            for (int done = 0; done < segment.count; done += GROUP_COLUMNS, group += rows)
                quantize_group(input + segment.begin + done, segment.count - done, group);
        }
    }
}

INLINE void add_group(TileSums sums, const char *const *weights, size_t offset, const Group *groups,
                      int quads, int panels, int rows) {
    Ints dots[MAX_TILE_PANELS][MAX_TILE_ROWS];
    FOR_ROWS(r) FOR_PANELS(p) dots[p][r] = ints_set(groups[r].offset);
    UNROLLED for (int quad = 0; quad < quads; quad++) {
        FOR_PANELS(p) {
            const char *from = weights[p] + offset + quad * QUAD_BYTES;
            if (rows <= 3)
                __builtin_prefetch(from + PREFETCH_BYTES);
            Quads loaded = quads_load(from);
            FOR_ROWS(r) dots[p][r] = ints_add_dot(dots[p][r], loaded, groups[r].codes + quad * QUAD);
        }
    }
    FOR_ROWS(r) {
        Lanes scale = lanes_set(groups[r].scale);
        FOR_PANELS(p) sums[p][r] = lanes_fma(ints_to_lanes(dots[p][r]), scale, sums[p][r]);
    }
}

INLINE void multiply_tile(const Tile *tile, const Group *groups, int panels, int rows) {
    const Matrix *matrix = tile->op->matrix;
    const char *weights[MAX_TILE_PANELS];
    FOR_PANELS(p) weights[p] = tile_weights(tile, p);
    bool in_units = matrix->shape.unit > 0;
    TileSums unit;
    ExactSums exact;
    tile_clear(unit, panels, rows);
    if (in_units)
        exact_clear(exact, panels, rows);

    size_t offset = 0;
    for (const Segment *segment = matrix->segments; offset < matrix->panel_bytes; segment++) {
        size_t scales = offset;
        offset += SCALE_BYTES;
        TileSums sums;
        tile_clear(sums, panels, rows);
        int quads = CEIL_DIV(segment->count, QUAD);
        for (; quads >= GROUP_QUADS; quads -= GROUP_QUADS, offset += GROUP_QUADS * QUAD_BYTES, groups += rows)
            add_group(sums, weights, offset, groups, GROUP_QUADS, panels, rows);
        if (quads > 0) {
            add_group(sums, weights, offset, groups, quads, panels, rows);
            offset += (size_t)quads * QUAD_BYTES;
            groups += rows;
        }
        FOR_PANELS(p) {
            Lanes scale = lanes_load((const float *)(weights[p] + scales));
            FOR_ROWS(r) unit[p][r] = lanes_fma(sums[p][r], scale, unit[p][r]);
        }
        if (in_units && segment->ends_unit) {
            exact_add(exact, unit, tile, panels, rows);
            tile_clear(unit, panels, rows);
        }
    }
    if (in_units)
        exact_store(exact, tile, panels, rows);
    else
        tile_store(unit, tile, panels, rows);
}

INLINE void multiply_rows(const MatmulJob *job, Range task, int first_row, int rows) {
    if (rows > INT8_TILE_ROWS)
        return; /* never called, so not compiled */
    Tile tile = tile_first(job->op, first_row, task, INT8_TILE_PANELS(rows));
    for (; tile.panel < task.begin + tile.run; tile.panel++)
        multiply_tile(&tile, tile_groups(job, first_row), INT8_TILE_PANELS(rows), rows);
}

void KERNEL(matmul_int8)(const MatmulJob *job, Range task) {
#define MULTIPLY_ROWS(rows) multiply_rows(job, task, row, rows)
    for (int row = 0; row < job->op->rows; row += INT8_TILE_ROWS) {
        int count = MIN(job->op->rows - row, INT8_TILE_ROWS);
        WITH_CONSTANT_ROWS(count, MULTIPLY_ROWS);
    }
}
