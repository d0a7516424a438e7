/* fp8 weights times fp32 activations. Each code becomes a float in a register, and a segment's sum is added
 * with its scale. */
#include "kernels/cpu/isa/isa.h"
#include "kernels/cpu/isa/matmul.h"

INLINE void add_column(TileSums sums, const char *const *codes, const float *const *inputs, size_t pair,
                       int which, int panels, int rows) {
    Lanes loaded[MAX_TILE_PANELS];
    FOR_PANELS(p) loaded[p] = lanes_load_paired_e4m3(codes[p] + pair * FP8_PAIR_BYTES, which);
    FOR_ROWS(r) {
        Lanes input = lanes_set(inputs[r][2 * pair + (size_t)which]);
        FOR_PANELS(p) sums[p][r] = lanes_fma(loaded[p], input, sums[p][r]);
    }
}

INLINE void add_segment(TileSums unit, const Tile *tile, const Segment *segment, const char *const *weights,
                        const float *const *inputs, int panels, int rows) {
    const char *codes[MAX_TILE_PANELS];
    const float *own[MAX_TILE_ROWS];
    FOR_PANELS(p) codes[p] = weights[p] + segment->offset;
    FOR_ROWS(r) own[r] = inputs[r] + segment->begin;
    Prefetcher prefetcher = tile_prefetcher(tile, segment->offset - SCALE_BYTES);
    if (rows > 2)
        tile_prefetch(&prefetcher, weights, segment->offset - SCALE_BYTES, panels, rows);
    TileSums sums;
    tile_clear(sums, panels, rows);
    /* Few rows take a cache line at a time. With many, so long a loop would run out of registers. */
    int column = 0, count = segment->count, step = rows <= 2 ? QUAD : 2;
    for (; column + step <= count; column += step) {
        if (rows <= 2)
            FOR_PANELS(p) prefetch_stream(codes[p] + column * LANES, panels);
        else if (column % QUAD == 0)
            tile_prefetch(&prefetcher, weights, segment->offset + (size_t)column * LANES, panels, rows);
        UNROLLED for (int c = 0; c < step; c++) {
            if (rows > 2)
                __asm__ volatile("" ::: "memory"); /* keeps GCC from loading both columns first */
            add_column(sums, codes, own, (size_t)column / 2 + (size_t)c / 2, c % 2, panels, rows);
        }
    }
    for (; column < count; column++)
        add_column(sums, codes, own, (size_t)column / 2, column % 2, panels, rows);
    FOR_PANELS(p) {
        if (rows <= 2)
            prefetch_stream(codes[p] - SCALE_BYTES, panels);
        Lanes scale =
            lanes_multiply(lanes_load((const float *)(codes[p] - SCALE_BYTES)), lanes_set(E4M3_OVER_FP16));
        FOR_ROWS(r) unit[p][r] = lanes_fma(sums[p][r], scale, unit[p][r]);
    }
}

INLINE void multiply_tile(const Tile *tile, int panels, int rows) {
    const MatmulOp *op = tile->op;
    const Matrix *matrix = op->matrix;
    const char *weights[MAX_TILE_PANELS];
    const float *inputs[MAX_TILE_ROWS];
    FOR_PANELS(p) weights[p] = tile_weights(tile, p);
    FOR_ROWS(r) inputs[r] = buffer_floats(op->input, op->first_row + tile->first_row + r);
    tile_prefetch_output(tile, panels, rows);
    TileSums unit;
    Units units;
    tile_clear(unit, panels, rows);
    units_begin(&units, tile);
    for (int s = 0; s < matrix->segment_count; s++) {
        const Segment *segment = &matrix->segments[s];
        add_segment(unit, tile, segment, weights, inputs, panels, rows);
        if (segment->ends_unit) {
            units_add(&units, unit, tile, panels, rows);
            tile_clear(unit, panels, rows);
        }
    }
    if (matrix->shape.unit)
        units_end(&units, tile, panels, rows);
    else
        tile_store(unit, tile, op->bias, panels, rows);
}

INLINE void multiply_rows(const MatmulJob *job, Range task, int first_row, int rows) {
    Tile tile = tile_first(job, first_row, rows, task);
    do
        multiply_tile(&tile, FLOAT_TILE_PANELS(rows), rows);
    while (tile_next(&tile, task, FLOAT_TILE_PANELS(rows)));
}

void KERNEL(matmul_fp8)(const MatmulJob *job, Range task) {
#define MULTIPLY_ROWS(rows) multiply_rows(job, task, share.begin, rows)
    for (int tile = 0; tile < CEIL_DIV(job->op->rows, MAX_TILE_ROWS); tile++) {
        Range share = tile_share(job->op->rows, MAX_TILE_ROWS, tile);
        WITH_CONSTANT_ROWS(share.count, MULTIPLY_ROWS);
    }
}
