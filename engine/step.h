/* A Batch in one block of memory, which ranks send to each other as it is. What only the sampler needs comes
 * last, so that other ranks are sent the block without it. */
#pragma once

#include "engine/request.h"
#include "kernels/batch.h"

typedef enum { STEP_COMPUTE, STEP_STOP } StepKind;

typedef struct {
    StepKind kind;
    BatchCounts count;
    uint64_t arrays[];
} Step;

/* The most that a step can hold under these limits. */
BatchCounts step_capacity(const Limits *limits);

/* What each page of the KV cache adds to the bytes of such a step: room in its page tables and histories. */
size_t step_bytes_a_page(void);

/* The rest of those bytes, which are mostly room for masks and biases. */
size_t step_bytes_without_pages(const Limits *limits);

size_t step_bytes(BatchCounts count);
size_t step_bytes_without_sampling(BatchCounts count);

/* These point into the step, by its counts. */
Batch step_batch(Step *step);
Batch step_batch_without_sampling(Step *step);
