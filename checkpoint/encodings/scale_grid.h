/* Matches a stored tensor of scales to the blocks that a config allows. The shapes alone cannot give the
 * block, since the last of a row or a column may be short. */
#pragma once

#include "checkpoint/encodings/module.h"

typedef struct {
    Table table;      /* of the module's matrix: [r / block.rows][c / block.columns] */
    ScaleBlock block; /* from 1 to the matrix's size, in both directions */
} ScaleGrid;

static inline bool scale_block_is_same(ScaleBlock a, ScaleBlock b) {
    return a.rows == b.rows && a.columns == b.columns;
}

/* A block of zeros, or none at all, allows a scale for the matrix or one for each row. Scales that match no
 * block, or two that would read them differently, are an input error. */
bool scale_grid_find(const Module *module, const StoredTensor *scales, const ScaleBlock *blocks, int count,
                     ScaleGrid *out, Error *err);
