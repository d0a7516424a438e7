#include "engine/step.h"

#include "common/tensor/maths.h"

/* Without the prefix cache, the running sequences' tokens fit the KV cache. Those that share pages may have
 * more, and the scheduler then spreads them over several steps. Page tables get as much room as histories,
 * which allows for every page being shared PAGE_TOKENS times, or half as often with windowed tables. */
BatchCounts step_capacity(const Limits *limits) {
    int rows = limits->max_batch_tokens, cached_tokens = limits->kv_pages * PAGE_TOKENS;
    int sequences = MIN(rows, limits->max_requests), masks = MIN(rows, sequences + 2 * MAX_DRAFT_ROWS);
    return (BatchCounts){.rows = rows,
                         .sequences = sequences,
                         .outputs = rows,
                         .results = rows * (1 + MAX_TOP_LOGPROBS),
                         .pages = cached_tokens,
                         .history_tokens = cached_tokens,
                         .mask_words = masks * mask_words(limits->vocabulary),
                         .biases = sequences * MAX_TOKEN_BIASES,
                         .drafts = MIN(rows, sequences * MAX_DRAFT_ROWS)};
}

size_t step_bytes_a_page(void) {
    return step_bytes(step_capacity(&(Limits){.kv_pages = 1})) - step_bytes((BatchCounts){0});
}

size_t step_bytes_without_pages(const Limits *limits) {
    Limits no_pages = *limits;
    no_pages.kv_pages = 0;
    return step_bytes(step_capacity(&no_pages));
}

size_t step_bytes_without_sampling(BatchCounts count) {
    size_t integers = 2 * (size_t)count.rows + (size_t)count.pages + (size_t)count.outputs;
    size_t bytes =
        sizeof(Step) + (size_t)count.sequences * sizeof(BatchSequence) + integers * sizeof(int32_t);
    return ROUND_UP(bytes, _Alignof(BatchOutput));
}

size_t step_bytes(BatchCounts count) {
    return step_bytes_without_sampling(count) + (size_t)count.outputs * sizeof(BatchOutput) +
           (size_t)count.history_tokens * sizeof(int32_t) + (size_t)count.mask_words * sizeof(uint32_t) +
           (size_t)count.biases * sizeof(TokenBias);
}

Batch step_batch_without_sampling(Step *step) {
    Batch batch = {.count = step->count, .sequences = (BatchSequence *)step->arrays};
    batch.tokens = (int32_t *)(batch.sequences + batch.count.sequences);
    batch.saves = batch.tokens + batch.count.rows;
    batch.page_tables = batch.saves + batch.count.rows;
    batch.output_rows = batch.page_tables + batch.count.pages;
    return batch;
}

Batch step_batch(Step *step) {
    Batch batch = step_batch_without_sampling(step);
    batch.outputs = (BatchOutput *)((char *)step + step_bytes_without_sampling(step->count));
    batch.histories = (int32_t *)(batch.outputs + batch.count.outputs);
    batch.masks = (uint32_t *)(batch.histories + batch.count.history_tokens);
    batch.biases = (TokenBias *)(batch.masks + batch.count.mask_words);
    return batch;
}
