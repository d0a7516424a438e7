#include "engine/padding.h"

#include "engine/footprint.h"
#include "engine/step.h"

#include <stdlib.h>
#include <string.h>

struct Padding {
    Limits limits;
    Batch batch; /* which points to these: */
    int32_t tokens[MAX_GRAPH_ROWS], saves[MAX_GRAPH_ROWS], output_rows[MAX_GRAPH_ROWS];
    BatchSequence sequences[MAX_GRAPH_ROWS];
    BatchOutput outputs[MAX_GRAPH_ROWS];
    int32_t page_tables[];
};

int padding_largest_graph(const Limits *limits) {
    int decoding = MIN(limits->max_requests, MAX_GRAPH_ROWS) * (1 + MAX_DRAFT_ROWS);
    return MIN(MIN(decoding, limits->max_batch_tokens), MAX_GRAPH_ROWS);
}

BatchCounts padding_capacity(const Limits *limits) {
    BatchCounts most = step_capacity(limits);
    most.sequences = MAX(most.sequences, padding_largest_graph(limits));
    most.pages += STATE_KINDS * MAX_PADDING_ROWS;
    return most;
}

Padding *padding_create(const Limits *limits, Error *err) {
    size_t pages = (size_t)padding_capacity(limits).pages;
    Padding *padding = calloc(1, sizeof *padding + pages * sizeof *padding->page_tables);
    if (!padding) {
        error_no_memory(err);
        return NULL;
    }
    padding->limits = *limits;
    return padding;
}

void padding_free(Padding *padding) {
    free(padding);
}

/* An array that is NULL stays so. */
static void *copy_array(void *to, const void *from, int count, size_t size) {
    return from ? memcpy(to, from, (size_t)count * size) : NULL;
}

static void copy_batch(Padding *padding, const Batch *from) {
    Batch *to = &padding->batch;
    *to = *from;
#define COPY(array, count) (to->array = copy_array(padding->array, from->array, count, sizeof *from->array))
    COPY(tokens, from->count.rows);
    COPY(saves, from->count.rows);
    COPY(sequences, from->count.sequences);
    COPY(page_tables, from->count.pages);
    COPY(output_rows, from->count.outputs);
    COPY(outputs, from->count.outputs);
#undef COPY
}

/* At position 0 a row reads nothing but what it has itself stored. */
static void add_row(Padding *padding) {
    Batch *batch = &padding->batch;
    BatchCounts *count = &batch->count;
    int row = count->rows;
    BatchSequence sequence = {.row = row, .count = 1, .slot = NO_SLOT};
    for (StateKind kind = 0; kind < STATE_KINDS; kind++) {
        sequence.pages[kind] = count->pages;
        padding->page_tables[count->pages++] = footprint_pages(&padding->limits, kind) + batch->padding;
    }
    padding->sequences[count->sequences++] = sequence;
    padding->tokens[row] = 0;
    padding->saves[row] = NO_SLOT;
    padding->output_rows[row] = row;
    padding->outputs[row] = (BatchOutput){SAMPLING_GREEDY, .forced = -1, .history = -1};
    count->rows++;
    count->outputs++;
    batch->padding++;
}

const Batch *padding_apply(Padding *padding, const Batch *batch) {
    int rows = MIN(graph_size(batch->count.rows), padding_largest_graph(&padding->limits));
    if (rows <= batch->count.rows || !batch_suits_graph(batch))
        return batch;
    copy_batch(padding, batch);
    while (padding->batch.count.rows < rows)
        add_row(padding);
    return &padding->batch;
}
