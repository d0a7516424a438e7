#include "common/half.h"
#include "tests/unit/ops.h"

enum { OUTPUTS = 85, INPUTS = 397, MOST_ROWS = 14 };
static const Dtype DTYPES[] = {DTYPE_FP32, DTYPE_FP16, DTYPE_BF16, DTYPE_INT8};

/* Weights that every dtype holds exactly: a code, -128 included, times a power of two for its segment. */
static int code_at(int row, int column) {
    return (row + column) % 7 == 0 ? -128 : (int)(noise(1, row, column) * 128);
}

static float scale_at(int row, int column, int unit) {
    int segment = unit ? column / unit * 8 + column % unit / SEGMENT_COLUMNS : column / SEGMENT_COLUMNS;
    return ldexpf(1, -7 - (row + segment) % 3);
}

static float input_at(int row, int column) {
    return noise(2, row, column) * (column == 40 ? 50.f : 1.f); /* with an outlier, as real models have */
}

static Matrix *make_matrix(Rig *rig, Dtype dtype, Range columns, int unit) {
    MatrixShape shape = {.dtype = dtype, .rows = OUTPUTS, .columns = columns.count, .unit = unit};
    Matrix *matrix = rig->backend->matrix_create(rig->backend, &shape, &rig->err);
    assert_ok(matrix, rig->err);
    for (int first = 0; first < OUTPUTS; first += 17) { /* blocks that straddle panels */
        static float floats[17 * INPUTS], scales[17 * INPUTS];
        static uint16_t halves[17 * INPUTS];
        static int8_t codes[17 * INPUTS];
        for (int row = first, i = 0, s = 0; row < first + 17; row++) {
            for (int c = 0; c < columns.count; c++, i++) {
                codes[i] = (int8_t)code_at(row, columns.begin + c);
                floats[i] = (float)codes[i] * scale_at(row, columns.begin + c, unit);
                halves[i] = dtype == DTYPE_FP16 ? fp16_from_float(floats[i]) : bf16_from_float(floats[i]);
            }
            for (int c = 0; c < columns.count; c = matrix_segment_end(&shape, c))
                scales[s++] = scale_at(row, columns.begin + c, unit);
        }
        void *values = dtype == DTYPE_FP32 ? floats : dtype == DTYPE_INT8 ? codes : (void *)halves;
        CALL(rig, matrix_write, matrix,
             &(WeightBlock){.rows = {first, 17}, .values = values, .scales = scales});
    }
    return matrix;
}

static Buffer *make_input(Rig *rig, Range columns) {
    Buffer *input = rig_buffer(rig, BUFFER_ACTIVATION, MOST_ROWS, columns.count);
    for (int row = 0; row < MOST_ROWS; row++)
        for (int c = 0; c < columns.count; c++)
            floats_at(input, row)[c] = input_at(row, columns.begin + c);
    return input;
}

/* int8 may be off by half a step of each activation's group; only columns near the outlier share its step. */
static void check_product(double actual, int row, int output, int unit, Dtype dtype, double bias) {
    double sum = bias, variance = 0;
    for (int c = 0; c < INPUTS; c++) {
        double weight = code_at(output, c) * (double)scale_at(output, c, unit);
        sum += weight * input_at(row, c);
        variance += pow(weight * (abs(c - 40) < 32 ? 50 : 1) / 127, 2) / 12;
    }
    assert_near(actual, sum, dtype == DTYPE_INT8 ? 4 * sqrt(variance) : 1e-4);
}

static void a_product_is_right_and_the_same_in_any_tile_on_any_isa(void **state) {
    (void)state;
    for (size_t d = 0; d < COUNT_OF(DTYPES); d++) {
        static float expected[MOST_ROWS][OUTPUTS];
        for (size_t i = 0; i < COUNT_OF(ISAS); i++) {
            Rig rig;
            if (!rig_open(&rig, ISAS[i], 1 + (int)i))
                continue;
            Range all = {0, INPUTS};
            MatmulOp op = {.matrix = make_matrix(&rig, DTYPES[d], all, 0),
                           .input = make_input(&rig, all),
                           .bias = rig_noise(&rig, 1, OUTPUTS, 3)};
            rig_prepare(&rig, MOST_ROWS, 1, 0);
            for (op.rows = MOST_ROWS; op.rows > 0; op.rows--, op.first_row++) {
                op.output = rig_buffer(&rig, BUFFER_ACTIVATION, op.rows + 1, OUTPUTS);
                CALL(&rig, matmul, &op);
                for (int row = 0; row < op.rows; row++) {
                    const float *actual = floats_at(op.output, row);
                    for (int o = 0; i == 0 && op.first_row == 0 && o < OUTPUTS; o++) {
                        check_product(actual[o], row, o, 0, DTYPES[d], noise(3, 0, o));
                        expected[row][o] = actual[o];
                    }
                    assert_memory_equal(actual, expected[op.first_row + row], sizeof expected[0]);
                }
                assert_memory_equal(floats_at(op.output, op.rows), (float[OUTPUTS]){0}, sizeof expected[0]);
            }
            rig_close(&rig);
        }
    }
}

/* Adds the shares of ranks that each hold `share` columns, last rank first. */
static Buffer *sum_shares(Rig *rig, Dtype dtype, int unit, int share, int rows) {
    Buffer *partial = rig_buffer(rig, BUFFER_PARTIAL, rows, OUTPUTS);
    doubles_at(partial, 0)[0] = 1e9; /* which the first share must overwrite */
    for (int ranks = CEIL_DIV(INPUTS, share), rank = ranks; rank >= 0; rank--) {
        int begin = MIN(rank * share, INPUTS);
        Range columns = {begin, MIN(share, INPUTS - begin)};
        MatmulOp op = {.rows = rows,
                       .matrix = make_matrix(rig, dtype, columns, unit),
                       .input = make_input(rig, columns),
                       .output = partial,
                       .accumulate = rank < ranks,
                       .total_units = CEIL_DIV(INPUTS, unit)};
        rig_prepare(rig, rows, 1, 0);
        CALL(rig, matmul, &op);
    }
    return partial;
}

static void a_cut_by_columns_never_changes_a_bit(void **state) {
    (void)state;
    static const int UNITS[] = {7, 80, 128, 150};
    for (size_t c = 0; c < COUNT_OF(DTYPES) * COUNT_OF(UNITS); c++) {
        Dtype dtype = DTYPES[c % COUNT_OF(DTYPES)];
        int unit = UNITS[c / COUNT_OF(DTYPES)];
        Rig whole;
        require(rig_open(&whole, "portable", 1));
        const Buffer *expected = sum_shares(&whole, dtype, unit, INPUTS, MOST_ROWS);
        for (int row = 0; row < MOST_ROWS; row++)
            for (int o = 0; o < OUTPUTS; o++)
                check_product(doubles_at(expected, row)[o], row, o, unit, dtype, 0);
        for (size_t i = 0; i < COUNT_OF(ISAS); i++) {
            Rig rig;
            if (!rig_open(&rig, ISAS[i], 2))
                continue;
            for (int rows = 1; rows <= 7; rows++) {
                const Buffer *actual = sum_shares(&rig, dtype, unit, unit * (1 + rows % 3), rows);
                for (int row = 0; row < rows; row++)
                    assert_memory_equal(doubles_at(actual, row), doubles_at(expected, row),
                                        OUTPUTS * sizeof(double));
            }
            rig_close(&rig);
        }
        rig_close(&whole);
    }
}

static void a_sum_that_cannot_be_exact_is_not_finite_and_spoils_only_its_row(void **state) {
    (void)state;
    static const float BAD[] = {1e9f, INFINITY, NAN};
    for (size_t c = 0; c < COUNT_OF(DTYPES) * COUNT_OF(ISAS); c++) {
        Rig rig;
        if (!rig_open(&rig, ISAS[c / COUNT_OF(DTYPES)], 1))
            continue;
        Range all = {0, INPUTS};
        Buffer *input = make_input(&rig, all), *partial = rig_buffer(&rig, BUFFER_PARTIAL, 4, OUTPUTS);
        for (int row = 0; row < 3; row++)
            floats_at(input, row)[7] = BAD[row];
        MatmulOp op = {.rows = 4,
                       .matrix = make_matrix(&rig, DTYPES[c % COUNT_OF(DTYPES)], all, 128),
                       .input = input,
                       .output = partial,
                       .total_units = 4};
        rig_prepare(&rig, 4, 1, 0);
        CALL(&rig, matmul, &op);
        for (int row = 0; row < 4; row++)
            assert_int_equal(isfinite(doubles_at(partial, row)[0]) != 0, row == 3);
        rig_close(&rig);
    }
}

static void embedding_gives_a_rank_s_own_rows_and_zero_for_others(void **state) {
    (void)state;
    for (size_t d = 0; d < COUNT_OF(DTYPES); d++) {
        Rig rig;
        require(rig_open(&rig, "auto", 2));
        int32_t tokens[] = {99, 100, 100 + OUTPUTS - 1, 100 + OUTPUTS};
        EmbedOp op = {.table = make_matrix(&rig, DTYPES[d], (Range){0, INPUTS}, 0),
                      .first_token = 100,
                      .output = rig_buffer(&rig, BUFFER_PARTIAL, 4, INPUTS)};
        doubles_at(op.output, 0)[5] = 1;
        rig_prepare(&rig, 4, 1, 0);
        Batch batch = {.count = {.rows = 4}, .tokens = tokens};
        CALL(&rig, begin_step, &batch);
        CALL(&rig, embed, &op);
        for (int row = 0; row < 4; row++)
            for (int c = 0, own = tokens[row] - 100; c < INPUTS; c++)
                assert_near(doubles_at(op.output, row)[c],
                            row % 3 ? (float)code_at(own, c) * scale_at(own, c, 0) : 0, 0);
        rig_close(&rig);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_product_is_right_and_the_same_in_any_tile_on_any_isa),
        cmocka_unit_test(a_cut_by_columns_never_changes_a_bit),
        cmocka_unit_test(a_sum_that_cannot_be_exact_is_not_finite_and_spoils_only_its_row),
        cmocka_unit_test(embedding_gives_a_rank_s_own_rows_and_zero_for_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
