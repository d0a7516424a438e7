/* Which steps a GPU replays as graphs, and in which sizes.
 *
 * A graph has a fixed number of rows, takes some milliseconds to make, and holds memory. So there are few
 * sizes, and a step is padded to the next. They follow the products' tiles, where more rows cost little. */
#pragma once

#include "kernels/batch.h"

enum { MAX_GRAPH_ROWS = 256, MAX_PADDING_ROWS = 15 };

/* The least size that holds so many rows: 1, 2, 4, 8, 16, 24 ... 64, 80, 96 ... */
static inline int graph_size(int rows) {
    if (rows <= 2)
        return rows;
    return ROUND_UP(rows, rows <= 4 ? 4 : rows <= 64 ? 8 : MAX_PADDING_ROWS + 1);
}

/* Whether it has only decoding rows and their guesses, or what looks the same, and not too many. */
static inline bool batch_suits_graph(const Batch *batch) {
    for (int i = 0; i < batch->count.sequences; i++)
        if (batch->sequences[i].count > 1 + MAX_DRAFT_ROWS)
            return false;
    return batch->count.outputs == batch->count.rows && batch->count.rows <= MAX_GRAPH_ROWS;
}
