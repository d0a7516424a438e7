#include "tests/gpu_check/step_shape.h"

#include <stdlib.h>

enum { UNEVEN_RATIO = 64 }; /* of the long sequence to each of the others */

/* So that even a large pool is filled in a few thousand steps. */
enum { LEAST_FILLING_ROWS = 16 * PAGE_TOKENS };

const char *step_kind_name(StepKind kind) {
    return (const char *[]){"decode", "top-p", "uneven", "prefill"}[kind];
}

static int sequences_of(StepShape step) {
    return step.kind == STEP_PREFILL ? 1 : step.rows;
}

static Range new_positions(StepShape step, int sequence) {
    int rows = step.rows / sequences_of(step);
    bool is_short = step.kind == STEP_UNEVEN && sequence != step.rows / 2;
    return (Range){(is_short ? step.context / UNEVEN_RATIO : step.context) - rows, rows};
}

StepExtent step_extent(StepShape step) {
    StepExtent extent = {.sequences = sequences_of(step)};
    for (int sequence = 0; sequence < extent.sequences; sequence++) {
        Range own = new_positions(step, sequence);
        extent.pages += CEIL_DIV(own.begin + own.count, PAGE_TOKENS);
        extent.positions += own.begin + own.count;
        extent.pairs += own.count * (own.begin + (own.count + 1) / 2.0);
    }
    return extent;
}

void reserve_for_steps(Rig *rig, const StepShape *steps, int count, int vocabulary) {
    int rows = 0, sequences = 0, context = 0;
    for (const StepShape *step = steps; step < steps + count; step++) {
        rows = MAX(rows, step->rows);
        sequences = MAX(sequences, sequences_of(*step));
        context = MAX(context, ROUND_UP(step->context, PAGE_TOKENS));
        rig->pool_pages = MAX(rig->pool_pages, step_extent(*step).pages);
    }
    rig_reserve(rig, MAX(rows, MIN(context, LEAST_FILLING_ROWS)), sequences, context, vocabulary);
}

void describe_step(Rig *rig, StepShape step) {
    int sequences = sequences_of(step);
    Range *positions = must_allocate((size_t)sequences, sizeof *positions);
    for (int sequence = 0; sequence < sequences; sequence++)
        positions[sequence] = new_positions(step, sequence);
    rig_describe(rig, positions, sequences);
    free(positions);
    for (int i = 0; step.kind == STEP_TOP_P && i < sequences; i++) {
        Sampling *sampling = &rig->batch.outputs[i].sampling;
        sampling->seed = (uint64_t)i;
        sampling->temperature = 0.7f;
        sampling->top_p = 0.9f;
    }
}

/* Each turn is a prompt of whole pages, with one query head, since a rank with none stores nothing. */
void fill_caches(Rig *rig, KvCache *const *caches, int count, int kv_heads, int head_size) {
    int most_pages = MIN(rig->limits.batch.rows, rig->limits.context) / PAGE_TOKENS;
    Buffer *qkv =
        rig_noise(rig, BUFFER_ACTIVATION, most_pages * PAGE_TOKENS, (1 + 2 * kv_heads) * head_size, 1);
    for (int first = 0; first < rig->pool_pages; first += most_pages) {
        int pages = MIN(most_pages, rig->pool_pages - first);
        rig_describe(rig, &(Range){0, pages * PAGE_TOKENS}, 1);
        for (int page = 0; page < pages; page++)
            rig->batch.page_tables[page] = first + page;
        rig_begin(rig);
        for (int i = 0; i < count; i++)
            CALL(rig, store, &(StoreOp){.qkv = qkv, .heads = 1, .cache = caches[i]});
        rig_end(rig);
    }
}
