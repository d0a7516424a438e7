/* fp32, fp16 or bf16 weights times fp32 activations. */
#include "kernels/cpu/isa/isa.h"
#include "kernels/cpu/isa/matmul.h"

enum { WIDEN_ROWS = 5 * MAX_TILE_ROWS };

INLINE void add_columns(TileSums sums, const Tile *tile, const char *const *weights,
                        const float *const *inputs, Range columns, int panels, int rows, Dtype dtype) {
    enum { STRIDE = 16 }; /* columns between prefetches */
    size_t bytes = column_bytes(dtype);
    const char *ahead[MAX_TILE_PANELS];
    FOR_PANELS(p) ahead[p] = weights[p] + PREFETCH_BYTES;
    tile_clear(sums, panels, rows);
    for (int at = columns.begin, end = at + columns.count; at < end; at += STRIDE) {
        if (rows > 2)
            tile_prefetch(tile, weights, (size_t)at * bytes, STRIDE * bytes, panels);
        tile_accumulate(sums, weights, rows > 2 ? NULL : ahead, inputs, at, MIN(at + STRIDE, end), panels,
                        rows, dtype);
    }
}

INLINE void multiply_tile(const Tile *tile, const float *widened, int panels, int rows, Dtype dtype) {
    const MatmulOp *op = tile->op;
    const char *weights[MAX_TILE_PANELS];
    const float *inputs[MAX_TILE_ROWS];
    FOR_PANELS(p) weights[p] = widened ? (const char *)widened : tile_weights(tile, p);
    tile_prefetch_output(tile, panels, rows);
    FOR_ROWS(r) inputs[r] = buffer_floats(op->input, op->first_row + tile->first_row + r);

    int columns = op->matrix->shape.columns, unit = op->matrix->shape.unit;
    TileSums sums;
    if (unit == 0) {
        add_columns(sums, tile, weights, inputs, (Range){0, columns}, panels, rows, dtype);
        tile_store(sums, tile, panels, rows);
        return;
    }
    ExactSums exact;
    exact_clear(exact, panels, rows);
    for (int begin = 0; begin < columns; begin += unit) {
        add_columns(sums, tile, weights, inputs, (Range){begin, MIN(unit, columns - begin)}, panels, rows,
                    dtype);
        exact_add(exact, sums, tile, panels, rows);
    }
    exact_store(exact, tile, panels, rows);
}

INLINE void multiply_rows(const MatmulOp *op, Range task, int first_row, int rows, Dtype dtype) {
    Tile tile = tile_first(op, first_row, MAX_TILE_ROWS, task);
    do
        multiply_tile(&tile, NULL, FLOAT_TILE_PANELS(rows), rows, dtype);
    while (tile_next(&tile, task, FLOAT_TILE_PANELS(rows)));
}

INLINE void multiply(const MatmulOp *op, Range task, Dtype dtype) {
#define MULTIPLY_ROWS(rows) multiply_rows(op, task, row, rows, dtype)
    for (int row = 0; row < op->rows; row += MAX_TILE_ROWS)
        WITH_CONSTANT_ROWS(op->rows - row, MULTIPLY_ROWS);
}

static void widen(const char *panel, int columns, Dtype dtype, float *out) {
    for (size_t column = 0; column < (size_t)columns; column++) {
        const char *from = panel + column * column_bytes(dtype);
        __builtin_prefetch(from + PREFETCH_BYTES);
        lanes_store(out + column * LANES, column_load(from, dtype));
    }
}

/* Converting weights takes the units that would multiply them, so for many rows each panel is converted once.
 */
static void multiply_widened(const MatmulJob *job, Range task) {
#define MULTIPLY_WIDENED(rows) multiply_tile(&tile, job->widened, 1, rows, DTYPE_FP32)
    const MatmulOp *op = job->op;
    Tile tile = tile_first(op, 0, MAX_TILE_ROWS, task);
    tile.pace = 0;
    do {
        widen(tile_weights(&tile, 0), op->matrix->shape.columns, op->matrix->shape.dtype, job->widened);
        for (tile.first_row = 0; tile.first_row < op->rows; tile.first_row += MAX_TILE_ROWS)
            WITH_CONSTANT_ROWS(op->rows - tile.first_row, MULTIPLY_WIDENED);
    } while (tile_next(&tile, task, 1));
}

void KERNEL(matmul_float)(const MatmulJob *job, Range task) {
    Dtype dtype = job->op->matrix->shape.dtype;
    /* Several panels in fp32 would not stay in cache. */
    if (dtype != DTYPE_FP32 && FLOAT_TILE_PANELS(MAX_TILE_ROWS) == 1 && job->op->rows >= WIDEN_ROWS)
        multiply_widened(job, task);
    else if (dtype == DTYPE_FP16)
        multiply(job->op, task, DTYPE_FP16);
    else if (dtype == DTYPE_BF16)
        multiply(job->op, task, DTYPE_BF16);
    else
        multiply(job->op, task, DTYPE_FP32);
}
