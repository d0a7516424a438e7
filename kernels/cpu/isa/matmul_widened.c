/* Many rows times weights that are not fp32. Converting a weight takes the units that would multiply it, so
 * a block of the tile's panels is converted once, and stays in L2 while all the rows go by. */
#include "kernels/cpu/isa/isa.h"
#include "kernels/cpu/isa/matmul.h"

enum { PANELS = FLOAT_TILE_PANELS(MAX_TILE_ROWS), BLOCK_COLUMNS = WIDENED_FLOATS / (PANELS * LANES) };

typedef struct {
    const Segment *end;
    Range columns;
    float *weights; /* [panel][column][16 rows] */
} Block;

bool KERNEL(can_widen)(const Matrix *matrix) {
    return matrix->shape.columns > 0 && matrix->shape.unit <= BLOCK_COLUMNS;
}

/* As many whole units as fit, or segments if there are no units. */
static Block block_from(const Matrix *matrix, const Segment *first, float *room) {
    Block block = {first, {first->begin, 0}, room};
    for (const Segment *segment = first; segment < matrix->segments + matrix->segment_count; segment++) {
        int columns = segment->begin + segment->count - first->begin;
        if (columns > BLOCK_COLUMNS)
            break;
        if (segment->ends_unit || !matrix->shape.unit)
            block.end = segment + 1, block.columns.count = columns;
    }
    return block;
}

static float *block_panel(const Block *block, int p) {
    return block->weights + (size_t)p * (size_t)block->columns.count * LANES;
}

/* Goes on from what the earlier blocks left in the output, so the blocks change no bit. */
INLINE void multiply_tile(const Tile *tile, const Block *block, int panels, int rows) {
    const MatmulOp *op = tile->op;
    int first = block->columns.begin, columns = block->columns.count, unit = op->matrix->shape.unit;
    const char *weights[MAX_TILE_PANELS];
    const float *inputs[MAX_TILE_ROWS];
    FOR_PANELS(p) weights[p] = (const char *)block_panel(block, p);
    FOR_ROWS(r) inputs[r] = buffer_floats(op->input, op->first_row + tile->first_row + r) + first;
    tile_prefetch_output(tile, panels, rows);
    TileSums sums;
    if (unit == 0) {
        tile_clear(sums, panels, rows);
        if (first > 0)
            tile_load(sums, tile, panels, rows);
        tile_accumulate(sums, weights, NULL, inputs, 0, columns, panels, rows, DTYPE_FP32);
        tile_store(sums, tile, first + columns == op->matrix->shape.columns ? op->bias : NULL, panels, rows);
        return;
    }
    Units units;
    units_begin(&units, tile);
    units.accumulate |= first > 0;
    for (int begin = 0; begin < columns; begin += unit) {
        tile_clear(sums, panels, rows);
        tile_accumulate(sums, weights, NULL, inputs, begin, MIN(begin + unit, columns), panels, rows,
                        DTYPE_FP32);
        units_add(&units, sums, tile, panels, rows);
    }
    units_end(&units, tile, panels, rows);
}

void KERNEL(matmul_widened)(const MatmulJob *job, Range task, WidenSegment *widen) {
#define MULTIPLY_ROWS(rows) multiply_tile(&tile, &block, PANELS, rows)
    const MatmulOp *op = job->op;
    const Matrix *matrix = op->matrix;
    Tile tile = tile_first(job, 0, op->rows, task);
    do {
        for (const Segment *next = matrix->segments; next < matrix->segments + matrix->segment_count;) {
            Block block = block_from(matrix, next, job->widened);
            for (; next < block.end; next++)
                for (int p = 0; p < PANELS; p++)
                    widen(matrix, next, tile_weights(&tile, p),
                          block_panel(&block, p) + (size_t)(next->begin - block.columns.begin) * LANES);
            for (tile.first_row = 0; tile.first_row < op->rows; tile.first_row += MAX_TILE_ROWS)
                WITH_CONSTANT_ROWS(op->rows - tile.first_row, MULTIPLY_ROWS);
        }
    } while (tile_next(&tile, task, PANELS));
}
