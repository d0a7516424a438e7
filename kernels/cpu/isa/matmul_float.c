/* fp32, fp16 or bf16 weights times fp32 activations. */
#include "kernels/cpu/isa/isa.h"
#include "kernels/cpu/isa/matmul.h"

enum { WIDEN_ROWS = 6 * MAX_TILE_ROWS };

static bool widening_pays(const MatmulOp *op) {
#ifdef ISA_AVX2
    if (__builtin_cpu_is("amdfam19h")) /* Zen 3 converts and multiplies in different units */
        return false;
#endif
    return op->rows >= WIDEN_ROWS && op->matrix->shape.dtype != DTYPE_FP32 && KERNEL(can_widen)(op->matrix);
}

INLINE void add_columns(TileSums sums, const Tile *tile, const char *const *weights,
                        const float *const *inputs, Range columns, int panels, int rows, Dtype dtype) {
    size_t bytes = column_bytes(dtype);
    int at = columns.begin, end = at + columns.count, line_columns = (int)(CACHE_LINE / bytes);
    tile_clear(sums, panels, rows);
    if (rows == 1) {
        const char *ahead[MAX_TILE_PANELS];
        FOR_PANELS(p) ahead[p] = weights[p] + PREFETCH_BYTES(panels);
        tile_accumulate(sums, weights, ahead, inputs, at, end, panels, rows, dtype);
        return;
    }
    Prefetcher prefetcher = tile_prefetcher(tile, (size_t)at * bytes);
    for (; at + line_columns <= end; at += line_columns) {
        tile_prefetch(&prefetcher, weights, (size_t)at * bytes, panels, rows);
        UNROLLED for (int c = 0; c < line_columns; c++) {
            __asm__ volatile("" ::: "memory"); /* keeps GCC from loading both columns first */
            tile_add_column(sums, weights, NULL, inputs, (size_t)at + (size_t)c, panels, rows, dtype);
        }
    }
    if (at < end) /* a line has at most two columns */
        tile_add_column(sums, weights, NULL, inputs, (size_t)at, panels, rows, dtype);
}

INLINE void multiply_tile(const Tile *tile, int panels, int rows, Dtype dtype) {
    const MatmulOp *op = tile->op;
    const char *weights[MAX_TILE_PANELS];
    const float *inputs[MAX_TILE_ROWS];
    FOR_PANELS(p) weights[p] = tile_weights(tile, p);
    tile_prefetch_output(tile, panels, rows);
    FOR_ROWS(r) inputs[r] = buffer_floats(op->input, op->first_row + tile->first_row + r);

    int columns = op->matrix->shape.columns, unit = op->matrix->shape.unit;
    TileSums sums;
    if (unit == 0) {
        add_columns(sums, tile, weights, inputs, (Range){0, columns}, panels, rows, dtype);
        tile_store(sums, tile, op->bias, panels, rows);
        return;
    }
    Units units;
    units_begin(&units, tile);
    for (int begin = 0; begin < columns; begin += unit) {
        add_columns(sums, tile, weights, inputs, (Range){begin, MIN(unit, columns - begin)}, panels, rows,
                    dtype);
        units_add(&units, sums, tile, panels, rows);
    }
    units_end(&units, tile, panels, rows);
}

INLINE void multiply_rows(const MatmulJob *job, Range task, int first_row, int rows, Dtype dtype) {
    Tile tile = tile_first(job, first_row, rows, task);
    do
        multiply_tile(&tile, FLOAT_TILE_PANELS(rows), rows, dtype);
    while (tile_next(&tile, task, FLOAT_TILE_PANELS(rows)));
}

INLINE void multiply(const MatmulJob *job, Range task, Dtype dtype) {
#define MULTIPLY_ROWS(rows) multiply_rows(job, task, share.begin, rows, dtype)
    for (int tile = 0; tile < CEIL_DIV(job->op->rows, MAX_TILE_ROWS); tile++) {
        Range share = tile_share(job->op->rows, MAX_TILE_ROWS, tile);
        WITH_CONSTANT_ROWS(share.count, MULTIPLY_ROWS);
    }
}

static void widen(const Matrix *matrix, const Segment *segment, const char *panel, float *out) {
    Dtype dtype = matrix->shape.dtype;
    const char *from = panel + (size_t)segment->begin * column_bytes(dtype);
    for (int left = segment->count; left > 0; left--, from += column_bytes(dtype), out += LANES) {
        prefetch_stream(from, 1);
        lanes_store(out, column_load(from, dtype));
    }
}

void KERNEL(matmul_float)(const MatmulJob *job, Range task) {
    Dtype dtype = job->op->matrix->shape.dtype;
    if (widening_pays(job->op))
        KERNEL(matmul_widened)(job, task, widen);
    else if (dtype == DTYPE_FP16)
        multiply(job, task, DTYPE_FP16);
    else if (dtype == DTYPE_BF16)
        multiply(job, task, DTYPE_BF16);
    else
        multiply(job, task, DTYPE_FP32);
}
