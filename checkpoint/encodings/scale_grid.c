#include "checkpoint/encodings/scale_grid.h"

#include "checkpoint/layouts/slice.h"

enum { EXPERTS, ROWS, COLUMNS, AXES };

typedef struct {
    int64_t sizes[AXES];
} GridShape;

static GridShape shape_of(const Module *module, ScaleBlock block) {
    return (GridShape){{MAX(module->experts, 1), CEIL_DIV(module->rows, block.rows),
                        CEIL_DIV(module->columns, block.columns)}};
}

/* Gives the stride of each axis, or 0 where its size is 1. Writers add and drop dimensions of size 1, as in
 * [], [rows] and [rows][1][columns][1], but with a dimension for each axis the order must be right. */
static bool match(const Module *module, const StoredTensor *stored, GridShape shape, int64_t *strides) {
    int first = module->experts ? EXPERTS : ROWS, at = 0;
    bool exact = stored->dimensions == AXES - first;
    for (int axis = first; axis < AXES; axis++) {
        if (!exact && shape.sizes[axis] == 1)
            continue;
        while (!exact && at < stored->dimensions && stored->shape[at] == 1)
            at++;
        if (at == stored->dimensions || stored->shape[at] != shape.sizes[axis])
            return false;
        strides[axis] = shape.sizes[axis] > 1 ? stored->strides[at] : 0;
        at++;
    }
    while (at < stored->dimensions && stored->shape[at] == 1)
        at++;
    return at == stored->dimensions;
}

enum { MOST_READINGS = 3 };

/* The blocks of the module's matrix that one of the config's may stand for, with the usual one first. */
static int list_readings(const Module *module, ScaleBlock stated, ScaleBlock *out) {
    int rows = stated.rows ? stated.rows : module->rows, count = 0;
    int columns = stated.columns ? MIN(stated.columns, module->columns) : module->columns;
    if (!stated.rows)
        out[count++] = (ScaleBlock){1, columns};
    out[count++] = (ScaleBlock){MIN(rows, module->rows), columns};
    /* transformers never lets all of a stacked gate share a row of scales with its up. */
    if (module->has_halves && rows > module->rows / 2)
        out[count++] = (ScaleBlock){module->rows / 2, columns};
    return count;
}

static bool refuse(const Module *module, const StoredTensor *scales, ScaleBlock stated, Error *err) {
    ScaleBlock readings[MOST_READINGS];
    list_readings(module, stated, readings);
    GridShape shape = shape_of(module, readings[0]);
    int first = module->experts ? EXPERTS : ROWS;
    const char *source = stated.rows ? "the block in config.json" : "config.json, which gives it no block,";
    slice_check_shape(scales, shape.sizes + first, AXES - first, source, err);
    return false;
}

bool scale_grid_find(const Module *module, const StoredTensor *scales, const ScaleBlock *blocks, int count,
                     ScaleGrid *out, Error *err) {
    static const ScaleBlock NONE;
    blocks = count ? blocks : &NONE;
    *out = (ScaleGrid){0};
    for (int i = 0; i < MAX(count, 1); i++) {
        ScaleBlock readings[MOST_READINGS];
        for (int left = list_readings(module, blocks[i], readings); left > 0; left--) {
            ScaleBlock block = readings[left - 1];
            int64_t strides[AXES] = {0};
            if (!match(module, scales, shape_of(module, block), strides))
                continue;
            if (out->table.stored && !scale_block_is_same(block, out->block))
                return error_input(err,
                                   "%s in %s fits blocks of both %d x %d and %d x %d, and nothing says which "
                                   "it has. That is not supported",
                                   scales->name, scales->path, block.rows, block.columns, out->block.rows,
                                   out->block.columns);
            *out = (ScaleGrid){{.stored = scales,
                                .first = module->expert * strides[EXPERTS],
                                .row_stride = strides[ROWS],
                                .column_stride = strides[COLUMNS]},
                               block};
        }
    }
    return out->table.stored || refuse(module, scales, blocks[0], err);
}
