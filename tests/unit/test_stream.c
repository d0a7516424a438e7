/* Transfers that move together. */
#include "common/clock.h"
#include "model/stream.h"
#include "tests/unit/unit.h"

#include <sched.h>
#include <stdatomic.h>

enum { THREADS = 4, TRANSFERS = 3, PATIENCE_SECONDS = 10 };

static const Range SIZES[TRANSFERS][2] = {{{0, 16}, {0, 300}}, {{0, 0}, {0, 5}}, {{7, 150}, {0, 21}}};

static atomic_int rows_written[TRANSFERS], wrong_values;

static float value_at(int transfer, int row, int column) {
    return (float)(transfer * 1000000 + row * 1000 + column);
}

/* The first tensor's block stays in its lane until all of the last has passed through the others. */
static bool read_block(const void *context, TensorId tensor, Rect rect, const MatrixShape *shape,
                       WeightBlock *out, Error *err) {
    (void)context, (void)shape;
    float *value = out->values;
    for (int row = rect.rows.begin; range_has(rect.rows, row); row++)
        for (int column = 0; column < rect.columns.count; column++)
            *value++ = value_at(tensor.layer, row, column);
    double deadline = clock_seconds() + PATIENCE_SECONDS;
    for (; tensor.layer == 0 && rows_written[TRANSFERS - 1] < SIZES[TRANSFERS - 1][0].count; sched_yield())
        if (clock_seconds() > deadline)
            return error_runtime(err, "the last transfer waited for the first");
    return true;
}

static bool check_block(void *context, const WeightBlock *block, Error *err) {
    (void)err;
    const Transfer *transfer = context;
    const float *value = block->values;
    for (int row = block->rows.begin; range_has(block->rows, row); row++)
        for (int column = 0; column < transfer->rect.columns.count; column++)
            wrong_values +=
                *value++ != value_at(transfer->tensor.layer, transfer->rect.rows.begin + row, column);
    rows_written[transfer->tensor.layer] += block->rows.count;
    return true;
}

static void a_slow_tensor_holds_up_no_other(void **state) {
    (void)state;
    Transfer transfers[TRANSFERS];
    const Transfer *all[TRANSFERS];
    for (int i = 0; i < TRANSFERS; i++) {
        transfers[i] = (Transfer){.tensor = {.layer = i},
                                  .rect = {SIZES[i][0], SIZES[i][1]},
                                  .shape = {DTYPE_FP32, SIZES[i][0].count, .columns = SIZES[i][1].count},
                                  .context = &transfers[i],
                                  .write = check_block};
        all[i] = &transfers[i];
    }
    Error err;
    Stream stream = {
        .source = {.read = read_block}, .pool = pool_create_patient(THREADS, &err), .buffer_bytes = MIB};
    require(stream.pool);
    assert_ok(stream_open(&stream, 0, &err) && stream_move_together(&stream, all, TRANSFERS, &err), err);
    for (int i = 0; i < TRANSFERS; i++)
        assert_int_equal(rows_written[i], SIZES[i][0].count);
    assert_int_equal(wrong_values, 0);
    stream_close(&stream);
    pool_destroy(stream.pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_slow_tensor_holds_up_no_other)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
