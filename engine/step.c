#include "engine/step.h"

#include "common/maths.h"

BatchCounts step_capacity(const Limits *limits) {
    int rows = limits->max_batch_tokens;
    return (BatchCounts){.rows = rows,
                         .sequences = MIN(rows, limits->max_requests),
                         .outputs = rows,
                         .numbers = limits->kv_pages * (1 + PAGE_TOKENS), /* every page, and its tokens */
                         .results = rows * (1 + MAX_TOP_LOGPROBS)};
}

size_t step_bytes(BatchCounts count) {
    return sizeof(Step) + (size_t)count.outputs * sizeof(BatchOutput) +
           (size_t)count.sequences * sizeof(BatchSequence) +
           ((size_t)count.rows + (size_t)count.numbers) * sizeof(int32_t);
}

Batch step_batch(Step *step) {
    Batch batch = {.count = step->count, .outputs = (BatchOutput *)step->arrays};
    batch.sequences = (BatchSequence *)(batch.outputs + batch.count.outputs);
    batch.tokens = (int32_t *)(batch.sequences + batch.count.sequences);
    batch.numbers = batch.tokens + batch.count.rows;
    return batch;
}
