/* Codes that the integer kernel cannot take, times fp32 activations: nf4, fp4, and groups that are
 * scattered. Each weight becomes a float in a register, so the product is that of the dequantized matrix. */
#include "kernels/cpu/isa/isa.h"
#include "kernels/cpu/isa/matmul.h"

/* Wide registers look a level up in one instruction, so there it takes more rows to pay. */
enum { WIDEN_ROWS = (DEQUANTIZE_TILE_PANELS(MAX_TILE_ROWS) > 1 ? 2 : 1) * MAX_TILE_ROWS + 1 };

/* The weights of a segment's `i`th column. */
INLINE Lanes dequantize(const Matrix *matrix, const Segment *segment, const char *panel, int i,
                        bool scattered, bool prefetch) {
    int bits = scattered ? dtype_bits(matrix->shape.dtype) : 4;
    const char *word = panel + segment->offset + word_offset(i, bits);
    const char *scales =
        scattered ? panel + (size_t)matrix->column_groups[segment->begin + i] * (SCALE_BYTES + ZERO_BYTES)
                  : panel + segment->offset - SCALE_BYTES;
    if (prefetch)
        prefetch_once(word + PREFETCH_BYTES(2));
    Ints codes = ints_shift_right(ints_load(word), code_shift(i, bits));
    Lanes level = scattered ? lanes_subtract(ints_to_lanes(ints_and(codes, (1 << bits) - 1)),
                                             lanes_load_fp16(scales + SCALE_BYTES))
                            : lanes_look_up(lanes_load(matrix->shape.levels), codes);
    return lanes_multiply(level, lanes_load((const float *)scales));
}

/* The same for four columns from a multiple of four, where the matrix has levels. */
INLINE void dequantize_quad(const Segment *segment, const char *panel, int i, const Levels *levels,
                            Lanes *out) {
    const char *codes = panel + segment->offset, *word = codes + word_offset(i, 4);
    prefetch_once(word + PREFETCH_BYTES(2));
    levels_look_up_quad(levels, ints_shift_right(ints_load(word), i & 4), out);
    Lanes scale = lanes_load((const float *)(codes - SCALE_BYTES));
    FOR_QUAD(c) out[c] = lanes_multiply(out[c], scale);
}

static void widen(const Matrix *matrix, const Segment *segment, const char *panel, float *out) {
    Levels levels = levels_prepare(matrix->shape.levels);
    Segment own = *segment; /* which the stores cannot change */
    bool scattered = matrix->shape.scattered_groups;
    int i = 0;
    for (; !scattered && i + QUAD <= own.count; i += QUAD, out += QUAD * LANES) {
        Lanes quad[QUAD];
        dequantize_quad(&own, panel, i, &levels, quad);
        FOR_QUAD(c) lanes_store(out + c * LANES, quad[c]);
    }
    for (; i < own.count; i++, out += LANES)
        lanes_store(out, dequantize(matrix, &own, panel, i, scattered, true));
}

INLINE void add_segment(TileSums sums, const Matrix *matrix, const Segment *segment, const Levels *levels,
                        const char *const *weights, const float *const *inputs, int panels, int rows,
                        bool scattered) {
    int i = 0, column = segment->begin;
    for (; !scattered && i + QUAD <= segment->count; i += QUAD, column += QUAD) {
        FOR_PANELS(p) {
            Lanes quad[QUAD];
            dequantize_quad(segment, weights[p], i, levels, quad);
            FOR_QUAD(c)
            FOR_ROWS(r) sums[p][r] = lanes_fma(quad[c], lanes_set(inputs[r][column + c]), sums[p][r]);
        }
    }
    for (; i < segment->count; i++, column++) {
        Lanes loaded[MAX_TILE_PANELS];
        FOR_PANELS(p) loaded[p] = dequantize(matrix, segment, weights[p], i, scattered, rows <= 2);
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
    Levels levels = levels_prepare(matrix->shape.levels);
    TileSums sums;
    Units units;
    tile_clear(sums, panels, rows);
    units_begin(&units, tile);
    for (int s = 0; s < matrix->segment_count; s++) {
        const Segment *segment = &matrix->segments[s];
        if (matrix->shape.scattered_groups)
            add_segment(sums, matrix, segment, &levels, weights, inputs, panels, rows, true);
        else
            add_segment(sums, matrix, segment, &levels, weights, inputs, panels, rows, false);
        if (segment->ends_unit) {
            units_add(&units, sums, tile, panels, rows);
            tile_clear(sums, panels, rows);
        }
    }
    if (matrix->shape.unit)
        units_end(&units, tile, panels, rows);
    else
        tile_store(sums, tile, op->bias, panels, rows);
}

INLINE void multiply_rows(const MatmulJob *job, Range task, int first_row, int rows) {
    Tile tile = tile_first(job, first_row, rows, task);
    do
        multiply_tile(&tile, DEQUANTIZE_TILE_PANELS(rows), rows);
    while (tile_next(&tile, task, DEQUANTIZE_TILE_PANELS(rows)));
}

void KERNEL(matmul_dequantize)(const MatmulJob *job, Range task) {
#define MULTIPLY_ROWS(rows) multiply_rows(job, task, share.begin, rows)
    if (job->op->rows >= WIDEN_ROWS && KERNEL(can_widen)(job->op->matrix)) {
        KERNEL(matmul_widened)(job, task, widen);
        return;
    }
    for (int tile = 0; tile < CEIL_DIV(job->op->rows, MAX_TILE_ROWS); tile++) {
        Range share = tile_share(job->op->rows, MAX_TILE_ROWS, tile);
        WITH_CONSTANT_ROWS(share.count, MULTIPLY_ROWS);
    }
}
