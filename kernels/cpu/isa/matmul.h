/* What the matmuls share: which panels a tile takes, and where its sums go. */
#pragma once

#include "kernels/cpu/isa/isa.h"
#include "kernels/cpu/isa/tile.h"

/* Some rows of the input, and one panel from each of a few runs. */
typedef struct {
    const MatmulOp *op;
    int first_row;
    int panel, run; /* panels panel, panel + run, ... */
    float guard;    /* see unit_guard */
    const int32_t *partial_rows;
    /* While the task's weights are in cache, memory would idle. So each of its passes over them prefetches
     * its rows' share of the next task's: from `ahead` bytes past each of the tile's panels, `pace` bytes for
     * each line that it reads. A pass that has all the rows only runs ahead of itself. */
    ptrdiff_t ahead, pace;
} Tile;

/* A tile may be a single stream, which needs this much on its way to keep memory busy. */
enum { ONLY_PASS_AHEAD_BYTES = 8192 };

/* How far a tile's prefetching has come. */
typedef struct {
    ptrdiff_t at, pace;
} Prefetcher;

enum { PENDING_UNITS = 8 };

/* Units' sums that have yet to reach the output. Making them exact is a long chain of instructions, which
 * would stall the multiplications after each unit. */
typedef struct {
    Lanes sums[MAX_TILE_PANELS][MAX_TILE_ROWS][PENDING_UNITS];
    int count;
    bool accumulate; /* to what the output holds */
} Units;

INLINE Tile tile_first(const MatmulJob *job, int first_row, int rows, Range task) {
    const MatmulOp *op = job->op;
    ptrdiff_t bytes = (ptrdiff_t)op->matrix->panel_bytes;
    ptrdiff_t next_task = job->next_weights ? job->next_weights : task.count * bytes;
    /* The passes' paces add up to a line. */
    int pace_before = CACHE_LINE * first_row / op->rows,
        pace_after = CACHE_LINE * (first_row + rows) / op->rows;
    ptrdiff_t own_share = next_task + pace_before * bytes / CACHE_LINE;
    return (Tile){.op = op,
                  .first_row = first_row,
                  .panel = task.begin,
                  .run = matrix_run(op->matrix),
                  .guard = unit_guard(op->total_units),
                  .partial_rows = job->partial_rows,
                  .ahead = rows == op->rows ? ONLY_PASS_AHEAD_BYTES : own_share,
                  .pace = pace_after - pace_before};
}

/* Moves to the task's next panels. False if there are none. */
INLINE bool tile_next(Tile *tile, Range task, int panels) {
    if (++tile->panel % tile->run == (task.begin + task.count) % tile->run)
        tile->panel += panels * tile->run - task.count;
    return tile->panel < tile->op->matrix->panels;
}

/* Past the matrix's end a tile repeats its first panel, and tile_store drops the result. */
INLINE const char *tile_weights(const Tile *tile, int p) {
    int panel = tile->panel + p * tile->run;
    const Matrix *matrix = tile->op->matrix;
    return matrix->data + (size_t)(panel < matrix->panels ? panel : tile->panel) * matrix->panel_bytes;
}

/* For a tile that is about to read its panels from `offset`. */
INLINE Prefetcher tile_prefetcher(const Tile *tile, size_t offset) {
    return (Prefetcher){tile->ahead + (ptrdiff_t)(offset * (size_t)tile->pace / CACHE_LINE), tile->pace};
}

/* Goes with reading the line at `offset` of each panel. Prefetches must be spread this thinly among the
 * multiplications: a burst of them fills the processor's queue of misses, and then nothing else runs. */
INLINE void tile_prefetch(Prefetcher *prefetcher, const char *const *weights, size_t offset, int panels,
                          int rows) {
    if (rows == 1) {
        FOR_PANELS(p) prefetch_stream(weights[p] + offset, panels);
        return;
    }
    /* This keeps GCC from gathering the prefetches, or from working out all their addresses first. */
    __asm__ volatile("" : "+r"(prefetcher->at)::"memory");
    FOR_PANELS(p) __builtin_prefetch(weights[p] + prefetcher->at, 0, 2);
    prefetcher->at += prefetcher->pace;
    if (rows <= 3) /* which is too little arithmetic to hide the wait for L2 */
        FOR_PANELS(p) prefetch_near(weights[p] + offset, panels);
}

INLINE int tile_output_row(const Tile *tile, int r) {
    return tile->partial_rows ? tile->partial_rows[tile->first_row + r] : tile->first_row + r;
}

/* The output's lines are scattered, so fetching them only when they are written would stall. */
INLINE void tile_prefetch_output(const Tile *tile, int panels, int rows) {
    const Buffer *output = tile->op->output;
    size_t bytes = LANES * output->element_size, stride = (size_t)output->stride * output->element_size;
    FOR_ROWS(r) {
        const char *row = (const char *)output->data + (size_t)tile_output_row(tile, r) * stride +
                          (size_t)tile->op->first_column * sizeof(float);
        FOR_PANELS(p) {
            const char *at = row + (size_t)(tile->panel + p * tile->run) * bytes;
            __builtin_prefetch(at, 1, 2);
            __builtin_prefetch(at + bytes - 1, 1, 2);
        }
    }
}

INLINE void units_begin(Units *units, const Tile *tile) {
    units->count = 0;
    units->accumulate = tile->op->accumulate;
}

/* Adds the pending sums to the output, each rounded to a multiple of 2^-26. */
static __attribute__((noinline)) void units_flush(Units *units, const Tile *tile, int panels, int rows) {
    const MatmulOp *op = tile->op;
    bool accumulate = units->accumulate;
    Lanes up = lanes_set((float)(1 << UNIT_FRACTION_BITS)), guard = lanes_set(tile->guard);
    double down = 1 / ((double)tile->guard * (1 << UNIT_FRACTION_BITS));
    for (int p = 0, panel = tile->panel; p < panels && panel < op->matrix->panels; p++, panel += tile->run) {
        for (int r = 0; r < rows; r++) {
            double total[LANES] = {0};
            for (int i = 0; i < units->count; i++) {
                Lanes whole = lanes_round(lanes_multiply(units->sums[p][r][i], up));
                lanes_add_to_doubles(total, lanes_multiply(whole, guard));
            }
            double *restrict out = buffer_doubles(op->output, tile_output_row(tile, r)) + panel * LANES;
            for (int i = 0; i < LANES; i++)
                out[i] = total[i] * down + (accumulate ? out[i] : 0);
        }
    }
    units->count = 0;
    units->accumulate = true;
}

INLINE void units_add(Units *units, TileSums sums, const Tile *tile, int panels, int rows) {
    int at = units->count++;
    FOR_PANELS(p) FOR_ROWS(r) units->sums[p][r][at] = sums[p][r];
    if (units->count == PENDING_UNITS)
        units_flush(units, tile, panels, rows);
}

INLINE void units_end(Units *units, const Tile *tile, int panels, int rows) {
    if (units->count > 0 || !units->accumulate)
        units_flush(units, tile, panels, rows);
}

/* Where the tile's first row of a panel goes, or NULL past the matrix's end. */
INLINE float *tile_output(const Tile *tile, int p) {
    int panel = tile->panel + p * tile->run;
    if (panel >= tile->op->matrix->panels)
        return NULL;
    return buffer_floats(tile->op->output, tile->first_row) + tile->op->first_column + panel * LANES;
}

/* The floats from there to the end of the row, which are fewer than a vector's only if the product begins
 * inside one. */
INLINE int tile_output_room(const Tile *tile, int p) {
    return tile->op->output->stride - tile->op->first_column - (tile->panel + p * tile->run) * LANES;
}

static __attribute__((noinline, cold)) void copy_short_rows(float *to, size_t stride, const Lanes *from,
                                                            int rows, int count) {
    for (int r = 0; r < rows; r++)
        lanes_store_first(to + (size_t)r * stride, from[r], count);
}

INLINE void tile_load(TileSums sums, const Tile *tile, int panels, int rows) {
    size_t stride = (size_t)tile->op->output->stride;
    FOR_PANELS(p) {
        const float *from = tile_output(tile, p);
        if (from)
            FOR_ROWS(r) sums[p][r] = lanes_load_first(from + (size_t)r * stride, tile_output_room(tile, p));
    }
}

INLINE void tile_store(TileSums sums, const Tile *tile, const Buffer *bias, int panels, int rows) {
    size_t stride = (size_t)tile->op->output->stride;
    FOR_PANELS(p) {
        float *out = tile_output(tile, p);
        if (!out)
            continue;
        int first = (tile->panel + p * tile->run) * LANES;
        Lanes added = bias ? lanes_load(buffer_floats(bias, 0) + first) : lanes_set(0);
        if (tile_output_room(tile, p) >= LANES) {
            FOR_ROWS(r) lanes_store(out + (size_t)r * stride, lanes_add(sums[p][r], added));
            continue;
        }
        Lanes results[MAX_TILE_ROWS];
        FOR_ROWS(r) results[r] = lanes_add(sums[p][r], added);
        copy_short_rows(out, stride, results, rows, tile_output_room(tile, p));
    }
}
