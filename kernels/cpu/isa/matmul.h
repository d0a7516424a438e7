/* What the matmuls share: which panels a tile takes, and where its sums go. */
#pragma once

#include "kernels/cpu/isa/tile.h"

/* A task's panels are cut into as many runs as a tile has panels, and a tile takes one from each run. Memory
 * is then read as a few long streams, which is faster than one, or than many short ones. */
typedef struct {
    const MatmulOp *op;
    int first_row;
    int panel, run, end; /* panels panel, panel + run, ... below end */
    float guard;         /* a power of two that makes a unit's sum overflow if the total might not be exact */
} Tile;

typedef double ExactSums[MAX_TILE_PANELS][MAX_TILE_ROWS][LANES];

INLINE Tile tile_first(const MatmulOp *op, int first_row, Range task, int panels) {
    int unit_bits = op->total_units > 1 ? 32 - __builtin_clz((unsigned)op->total_units - 1) : 0;
    float guard = (float)(1u << unit_bits) * 0x1p75f;
    _Static_assert(UNIT_FRACTION_BITS + UNIT_INTEGER_BITS + 75 == 128, "floats overflow at 2^128");
    return (Tile){op, first_row, task.begin, CEIL_DIV(task.count, panels), task.begin + task.count, guard};
}

/* Past the task's end a tile repeats its first panel, and tile_store drops the result. */
INLINE const char *tile_weights(const Tile *tile, int p) {
    int panel = tile->panel + p * tile->run;
    const Matrix *matrix = tile->op->matrix;
    return matrix->data + (size_t)(panel < tile->end ? panel : tile->panel) * matrix->panel_bytes;
}

INLINE void exact_clear(ExactSums exact, int panels, int rows) {
    FOR_PANELS(p) memset(exact[p], 0, (size_t)rows * sizeof exact[p][0]);
}

/* Adds one unit's sums, rounded, and times 2^26 × guard. */
INLINE void exact_add(ExactSums exact, TileSums sums, const Tile *tile, int panels, int rows) {
    FOR_PANELS(p) FOR_ROWS(r) {
        Lanes whole = lanes_round(lanes_multiply(sums[p][r], lanes_set((float)(1 << UNIT_FRACTION_BITS))));
        lanes_add_to_doubles(exact[p][r], lanes_multiply(whole, lanes_set(tile->guard)));
    }
}

static inline void exact_store(ExactSums exact, const Tile *tile, int panels, int rows) {
    const MatmulOp *op = tile->op;
    double scale = 1 / ((double)tile->guard * (1 << UNIT_FRACTION_BITS));
    for (int p = 0, panel = tile->panel; p < panels && panel < tile->end; p++, panel += tile->run) {
        for (int r = 0; r < rows; r++) {
            double *restrict out = buffer_doubles(op->output, tile->first_row + r) + panel * LANES;
            if (!op->accumulate)
                memset(out, 0, LANES * sizeof *out);
            for (int i = 0; i < LANES; i++)
                out[i] += exact[p][r][i] * scale;
        }
    }
}

INLINE void tile_store(TileSums sums, const Tile *tile, int panels, int rows) {
    const MatmulOp *op = tile->op;
    FOR_PANELS(p) {
        int panel = tile->panel + p * tile->run;
        if (panel >= tile->end)
            continue;
        Lanes bias = op->bias ? lanes_load(buffer_floats(op->bias, 0) + panel * LANES) : lanes_set(0);
        float *out = buffer_floats(op->output, tile->first_row) + panel * LANES;
        size_t stride = (size_t)op->output->stride;
        FOR_ROWS(r) lanes_store(out + (size_t)r * stride, lanes_add(sums[p][r], bias));
    }
}
