#include "quantizer/packing.h"

#include "checkpoint/layouts/slice.h"
#include "quantizer/clipping.h"

#include <stdlib.h>

typedef struct {
    const Clipping *matrix;
    int group_size;
    const Grid *grids;
    RowRuns runs;
    const Packed *packed;
} Packer;

static void pack_group(void *context, int group, int thread) {
    (void)thread;
    const Packer *packer = context;
    const Packed *packed = packer->packed;
    size_t size = (size_t)packer->group_size, rows = (size_t)packer->matrix->rows,
           words = (size_t)packed->rows / AWQ_WORD_ROWS;
    size_t columns = (size_t)packer->matrix->inputs->columns, first = (size_t)group * size;
    for (size_t row = 0; row < rows; row++) {
        size_t stored = (size_t)slice_stored_row(packer->runs, (int)row), word = stored / AWQ_WORD_ROWS;
        size_t shift = stored % AWQ_WORD_ROWS / 2 * 4 + stored % 2 * 16; /* the even rows come first */
        Grid grid = packer->grids[(size_t)group * rows + row];
        const float *weights = packer->matrix->weights + row * columns;
        packed->scales[(size_t)group * (size_t)packed->rows + stored] = fp16_from_float(grid.scale);
        packed->zeros[(size_t)group * words + word] |= (uint32_t)grid.zero << shift;
        for (size_t column = first; column < first + size; column++)
            packed->codes[column * words + word] |= (uint32_t)rounding_step(grid, weights[column]) << shift;
    }
}

bool packing_add(const FloatLayer *layer, Part part, const Packed *packed, Error *err) {
    const Model *model = layer->model;
    TensorId tensor = {.part = part, .layer = layer->number};
    const Quantizing *job = layer->job;
    /* An error in a query or a key counts by its product with the other, which the search does not see. */
    Clipping matrix = {.weights = layer->weights[part],
                       .rows = model_rect(model, tensor).rows.count,
                       .inputs = &layer->inputs[calibration_feeder(model, part)],
                       .may_clip = part != PART_QUERY && part != PART_KEY};
    int groups = matrix.inputs->columns / job->group_size;
    Grid *grids = calloc((size_t)groups * (size_t)matrix.rows, sizeof *grids);
    bool ok = grids ? clipping_search(job, &matrix, grids, err) : error_no_memory(err);
    Packer packer = {&matrix, job->group_size, grids,
                     slice_runs(model, tensor, slice_family_order(model, part), matrix.rows), packed};
    if (ok)
        pool_run(job->pool, groups, pack_group, &packer);
    free(grids);
    return ok;
}
