/* The rows that bring a step to a graph's size. */
#include "engine/padding.h"
#include "engine/step.h"
#include "tests/unit/unit.h"

#include <stdlib.h>

static const Limits LIMITS = {.vocabulary = 100,
                              .max_context = 4096,
                              .max_batch_tokens = 512,
                              .max_requests = 300,
                              .kv_pages = 1000,
                              .window = 32,
                              .window_pages = 400};

/* Sequences of `rows` rows each, which are all outputs. The caller frees it. */
static Step *make_step(int sequences, int rows) {
    int all = sequences * rows;
    BatchCounts count = {.rows = all, .sequences = sequences, .outputs = all, .results = all, .pages = 2};
    Step *step = calloc(1, step_bytes(count));
    step->count = count;
    Batch batch = step_batch(step);
    batch.page_tables[1] = 7;
    for (int i = 0; i < sequences; i++)
        batch.sequences[i] = (BatchSequence){.row = i * rows, .count = rows, .position = 3, .slot = i};
    for (int row = 0; row < all; row++) {
        batch.tokens[row] = batch.saves[row] = 1 + row;
        batch.output_rows[row] = batch.outputs[row].result = row;
    }
    return step;
}

static void check_real_rows(const Batch *padded, const Batch *batch) {
#define SAME(array, count) \
    assert_memory_equal(padded->array, batch->array, (size_t)(count) * sizeof *batch->array)
    SAME(tokens, batch->count.rows);
    SAME(saves, batch->count.rows);
    SAME(sequences, batch->count.sequences);
    SAME(page_tables, batch->count.pages);
    SAME(output_rows, batch->count.outputs);
    SAME(outputs, batch->count.outputs);
    assert_int_equal(padded->count.results, batch->count.results);
}

static void each_added_row_has_pages_of_its_own_past_the_pools(void **state) {
    (void)state;
    Padding *padding = padding_create(&LIMITS, &(Error){0});
    int sizes = 0, last_size = 0;
    for (int rows = 1; rows <= MAX_GRAPH_ROWS; rows++) {
        Step *step = make_step(rows, 1);
        Batch batch = step_batch(step);
        const Batch *padded = padding_apply(padding, &batch);
        check_real_rows(padded, &batch);
        assert_in_range(padded->padding, 0, MAX_PADDING_ROWS);
        assert_int_equal(padded->count.rows, rows + padded->padding);
        assert_true(batch_suits_graph(padded));
        for (int i = 0; i < padded->padding; i++) {
            BatchSequence added = padded->sequences[rows + i];
            assert_true(added.row == rows + i && added.count == 1 && added.position == 0);
            assert_int_equal(padded->saves[added.row], NO_SLOT);
            assert_int_equal(padded->page_tables[added.pages[STATE_PAGED]], LIMITS.kv_pages + i);
            assert_int_equal(padded->page_tables[added.pages[STATE_WINDOWED]], LIMITS.window_pages + i);
        }
        sizes += padded->count.rows != last_size;
        last_size = padded->count.rows;
        free(step);
    }
    assert_int_equal(sizes, 23);
    padding_free(padding);
}

static int padded_rows(Limits limits, int sequences, int rows) {
    Padding *padding = padding_create(&limits, &(Error){0});
    Step *step = make_step(sequences, rows);
    Batch batch = step_batch_without_sampling(step);
    const Batch *padded = padding_apply(padding, &batch);
    int found = padded->count.rows;
    assert_null(padded->outputs);
    free(step);
    padding_free(padding);
    return found;
}

static void only_graphs_are_padded_and_never_past_the_buffers(void **state) {
    (void)state;
    assert_int_equal(padded_rows(LIMITS, 3, MAX_DRAFT_ROWS), 48);
    assert_int_equal(padded_rows(LIMITS, 1, 1 + MAX_DRAFT_ROWS + 1), 17);
    assert_int_equal(padded_rows(LIMITS, MAX_GRAPH_ROWS + 1, 1), MAX_GRAPH_ROWS + 1);
    Limits narrow = LIMITS;
    narrow.max_batch_tokens = 21;
    assert_int_equal(padded_rows(narrow, 17, 1), 21);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_added_row_has_pages_of_its_own_past_the_pools),
                                       cmocka_unit_test(only_graphs_are_padded_and_never_past_the_buffers)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
