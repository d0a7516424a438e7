/* A Batch in one block of memory, which ranks send to each other as it is. */
#pragma once

#include "engine/request.h"
#include "kernels/batch.h"

typedef struct {
    BatchCounts count;
    uint64_t arrays[]; /* outputs, sequences, tokens, numbers */
} Step;

/* The most that a step can hold under these limits. */
BatchCounts step_capacity(const Limits *limits);

size_t step_bytes(BatchCounts count);

/* Points into the step, by its counts. */
Batch step_batch(Step *step);
