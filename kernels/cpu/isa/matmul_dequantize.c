/* Codes that the integer kernel cannot take, times fp32 activations: nf4, fp4, and groups that are
 * scattered. Each weight becomes a float in a register, so the product is that of the dequantized matrix. */
#include "kernels/cpu/isa/isa.h"
#include "kernels/cpu/isa/matmul.h"

INLINE void add_segment(TileSums sums, const Matrix *matrix, const Segment *segment,
                        const char *const *weights, const float *const *inputs, int panels, int rows,
                        bool scattered) {
    int bits = scattered ? dtype_bits(matrix->shape.dtype) : 4;
    Lanes levels = lanes_load(matrix->shape.levels);
    for (int i = 0, column = segment->begin; i < segment->count; i++, column++) {
        size_t word = segment->offset + word_offset(i, bits);
        size_t scales = scattered ? (size_t)matrix->column_groups[column] * (SCALE_BYTES + ZERO_BYTES)
                                  : segment->offset - SCALE_BYTES;
        Lanes loaded[MAX_TILE_PANELS];
        FOR_PANELS(p) {
            if (rows <= 2)
                __builtin_prefetch(weights[p] + word + PREFETCH_BYTES);
            Ints codes = ints_shift_right(ints_load(weights[p] + word), code_shift(i, bits));
            Lanes level = scattered ? lanes_subtract(ints_to_lanes(ints_and(codes, (1 << bits) - 1)),
                                                     lanes_load_fp16(weights[p] + scales + SCALE_BYTES))
                                    : lanes_look_up(levels, codes);
            loaded[p] = lanes_multiply(level, lanes_load((const float *)(weights[p] + scales)));
        }
        FOR_ROWS(r) {
            Lanes input = lanes_set(inputs[r][column]);
            FOR_PANELS(p) sums[p][r] = lanes_fma(loaded[p], input, sums[p][r]);
        }
    }
}

INLINE void multiply_tile(const Tile *tile, int panels, int rows) {
    const MatmulOp *op = tile->op;
    const Matrix *matrix = op->matrix;
    const char *weights[MAX_TILE_PANELS];
    const float *inputs[MAX_TILE_ROWS];
    FOR_PANELS(p) weights[p] = tile_weights(tile, p);
    FOR_ROWS(r) inputs[r] = buffer_floats(op->input, op->first_row + tile->first_row + r);
    TileSums sums;
    ExactSums exact;
    tile_clear(sums, panels, rows);
    exact_clear(exact, panels, rows);
    for (int s = 0; s < matrix->segment_count; s++) {
        const Segment *segment = &matrix->segments[s];
        if (matrix->shape.scattered_groups)
            add_segment(sums, matrix, segment, weights, inputs, panels, rows, true);
        else
            add_segment(sums, matrix, segment, weights, inputs, panels, rows, false);
        if (segment->ends_unit) {
            exact_add(exact, sums, tile, panels, rows);
            tile_clear(sums, panels, rows);
        }
    }
    if (matrix->shape.unit)
        exact_store(exact, tile, panels, rows);
    else
        tile_store(sums, tile, panels, rows);
}

INLINE void multiply_rows(const MatmulOp *op, Range task, int first_row, int rows) {
    Tile tile = tile_first(op, first_row, MAX_TILE_ROWS, task);
    do
        multiply_tile(&tile, DEQUANTIZE_TILE_PANELS(rows), rows);
    while (tile_next(&tile, task, DEQUANTIZE_TILE_PANELS(rows)));
}

void KERNEL(matmul_dequantize)(const MatmulJob *job, Range task) {
#define MULTIPLY_ROWS(rows) multiply_rows(job->op, task, row, rows)
    for (int row = 0; row < job->op->rows; row += MAX_TILE_ROWS)
        WITH_CONSTANT_ROWS(job->op->rows - row, MULTIPLY_ROWS);
}
