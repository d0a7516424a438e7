#include "common/tensor/minifloat.h"
#include "tests/unit/ops.h"

enum { OUTPUTS = 85, INPUTS = 397, LONG_INPUTS = 4500, MOST_ROWS = 37 };
enum { SCATTERED = 5 };
#define SOME_LEVELS \
    { -1, -.7f, -.5f, -.4f, -.3f, -.2f, -.1f, 0, .05f, .15f, .25f, .35f, .45f, .6f, .8f, 1 }
#define IQ4_LEVELS \
    { -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113 }
#define E2M1_LEVELS \
    { 0, .5f, 1, 1.5f, 2, 3, 4, 6, 0, -.5f, -1, -1.5f, -2, -3, -4, -6 }
static const MatrixShape FORMS[] = {
    {.dtype = DTYPE_FP32},
    {.dtype = DTYPE_FP16},
    {.dtype = DTYPE_BF16},
    {.dtype = DTYPE_INT8},
    {.dtype = DTYPE_INT8, .zero_points = true, .scale_columns = 50},
    {.dtype = DTYPE_INT8, .zero_points = true, .scattered_groups = SCATTERED},
    {.dtype = DTYPE_INT4, .scale_columns = 43},
    {.dtype = DTYPE_INT4, .zero_points = true},
    {.dtype = DTYPE_INT4, .zero_points = true, .scattered_groups = SCATTERED},
    {.dtype = DTYPE_NF4, .scale_columns = 64, .levels = SOME_LEVELS},
    {.dtype = DTYPE_FP8, .scale_columns = 51},
    {.dtype = DTYPE_INT2, .fine = {FINE_INT8, true}},
    {.dtype = DTYPE_INT3, .fine = {FINE_INT8}},
    {.dtype = DTYPE_INT4, .fine = {FINE_FP16}},
    {.dtype = DTYPE_INT4, .fine = {FINE_INT8, true}},
    {.dtype = DTYPE_INT4, .fine = {FINE_FP16, true}},
    {.dtype = DTYPE_INT5, .fine = {FINE_INT8, true}},
    {.dtype = DTYPE_INT5, .fine = {FINE_FP16}},
    {.dtype = DTYPE_IQ4, .fine = {FINE_FP16}, .levels = IQ4_LEVELS},
    {.dtype = DTYPE_INT5, .fine = {FINE_FP16, true}},
    {.dtype = DTYPE_INT6, .fine = {FINE_INT8}},
    {.dtype = DTYPE_INT8, .fine = {FINE_FP16}},
    {.dtype = DTYPE_IQ4, .fine = {FINE_INT8}, .levels = IQ4_LEVELS},
    {.dtype = DTYPE_MXFP4, .fine = {FINE_E8M0}, .levels = E2M1_LEVELS},
    {.dtype = DTYPE_NVFP4, .fine = {FINE_E4M3}, .levels = E2M1_LEVELS},
};

static MatrixShape form_in_units(size_t form, int unit) {
    MatrixShape shape = FORMS[form];
    shape.unit = unit;
    return shape;
}

/* Floats too are a code, the lowest included, times a power of two, which every dtype holds exactly. */
static int code_at(const MatrixShape *form, int row, int column) {
    int half = 1 << (MIN(dtype_bits(form->dtype), 8) - 1);
    int code = (row + column) % 7 == 0 ? -half
               : row == 3              ? half - 1
                                       : (int)(noise(1, row, column) * (float)half);
    if (form->dtype == DTYPE_FP8 && (code & 0x7f) == 0x7f)
        return code - 1; /* the largest that is not NaN */
    return dtype_has_levels(form->dtype) || form->fine.minimums ? code + half : code;
}

static int group_at(const MatrixShape *form, int column) {
    if (form->scattered_groups)
        return column * column / 3 % SCATTERED;
    int unit = form->unit ? form->unit : INPUTS;
    return column / unit * 8 + column % unit / SEGMENT_COLUMNS +
           (form->scale_columns ? column / form->scale_columns : 0);
}

static float scale_of(const MatrixShape *form, int row, int group) {
    return ldexpf(1, (form->dtype == DTYPE_INT4  ? -3
                      : form->dtype == DTYPE_NF4 ? 0
                      : form->dtype == DTYPE_FP8 ? -9
                                                 : -7) -
                         (row + group) % 3);
}

static int zero_of(const MatrixShape *form, int row, int group) {
    return form->zero_points ? (int)(noise(4, row, group) * (form->dtype == DTYPE_INT4 ? 8.0f : 128.0f)) : 0;
}

/* Some are negative and some are 0, where the type has such numbers. No weight is above 1 or so. */
static FineScale fine_scale_at(const MatrixShape *form, int row, int column) {
    int group = column / fine_columns(form->dtype), block = column / COARSE_COLUMNS;
    int bits = form->dtype == DTYPE_IQ4 ? 8 : dtype_bits(form->dtype);
    FineType type = form->fine.type;
    float steps = type == FINE_INT8 ? 127 : 15;
    float fine = truncf(noise(5, row, group) * steps), minimum = truncf(noise(6, row, group) * steps);
    float size = ldexpf(1, -bits - (type == FINE_INT8 ? 7 : 4) - (row + block) % 3);
    float minimum_size = ldexpf(1, -8 - (row + block) % 2);
    if (type == FINE_E8M0)
        return (FineScale){.scale = 1, .fine = ldexpf(1, -3 - (row + group) % 5)};
    FineScale scale = type == FINE_FP16 ? (FineScale){1, fine * size, 1, minimum * minimum_size}
                                        : (FineScale){size, fine, minimum_size, minimum};
    return form->fine.minimums ? scale : (FineScale){.scale = scale.scale, .fine = scale.fine};
}

static float e4m3_by_definition(int byte) {
    int exponent = byte >> 3 & 15, fraction = byte & 7;
    return (byte & 0x80 ? -1.f : 1.f) *
           (exponent ? ldexpf(1 + (float)fraction / 8, exponent - 7) : ldexpf((float)fraction, -9));
}

static float weight_at(const MatrixShape *form, int row, int column) {
    int code = code_at(form, row, column), group = group_at(form, column);
    if (form->fine.type) {
        FineScale scale = fine_scale_at(form, row, column);
        float level = dtype_has_levels(form->dtype) ? form->levels[code] : (float)code;
        return level * scale.scale * scale.fine - scale.minimum_scale * scale.fine_minimum;
    }
    if (form->dtype == DTYPE_FP8)
        return e4m3_by_definition(code) * scale_of(form, row, group);
    return (dtype_has_levels(form->dtype) ? form->levels[code] : (float)(code - zero_of(form, row, group))) *
           scale_of(form, row, group);
}

/* With an outlier, as real models have. Row 2 needs no rounding and makes the largest integer sums, which for
 * int8 is with pairs of codes that add up to 127. */
static float input_at(const MatrixShape *form, int row, int column) {
    if (row == 2)
        return (form->dtype == DTYPE_INT8 || form->dtype == DTYPE_IQ4) && column % 2 ? 63.f / 64 : 1;
    return noise(2, row, column) * (column == 40 ? 50.f : 1.f);
}

static Matrix *make_matrix(Rig *rig, const MatrixShape *form, Range columns) {
    MatrixShape shape = *form;
    shape.rows = OUTPUTS, shape.columns = columns.count, shape.first_column = columns.begin;
    Matrix *matrix = rig->backend->matrix_create(rig->backend, &shape, &rig->err);
    assert_ok(matrix, rig->err);
    Dtype dtype = form->dtype;
    for (int first = 0; first < OUTPUTS; first += 17) { /* blocks that straddle panels */
        static float floats[17 * LONG_INPUTS], scales[17 * LONG_INPUTS];
        static uint16_t halves[17 * LONG_INPUTS];
        static int8_t codes[17 * LONG_INPUTS], zeros[17 * LONG_INPUTS];
        static int32_t groups[LONG_INPUTS];
        static FineScale fine[17 * LONG_INPUTS / 8];
        for (int row = first, i = 0, s = 0; row < first + 17; row++) {
            for (int c = 0; c < columns.count; c++, i++) {
                groups[c] = group_at(form, columns.begin + c);
                codes[i] = (int8_t)code_at(form, row, columns.begin + c);
                floats[i] = weight_at(form, row, columns.begin + c);
                halves[i] = dtype == DTYPE_FP16 ? fp16_from_float(floats[i]) : bf16_from_float(floats[i]);
            }
            for (int g = 0, size = fine_columns(dtype); g < matrix_fine_groups(&shape); g++, s++)
                fine[s] = fine_scale_at(form, row, (columns.begin / size + g) * size);
            for (int g = 0, c = 0; g < matrix_groups(&shape); g++, s++, c = matrix_segment_end(&shape, c)) {
                int group = form->scattered_groups ? g : groups[c];
                scales[s] = scale_of(form, row, group);
                zeros[s] = (int8_t)zero_of(form, row, group);
            }
        }
        void *values = dtype == DTYPE_FP32 ? floats : dtype_is_quantized(dtype) ? codes : (void *)halves;
        CALL(rig, matrix_write, matrix,
             &(WeightBlock){.rows = {first, 17},
                            .values = values,
                            .scales = scales,
                            .zeros = zeros,
                            .fine = fine,
                            .column_groups = groups});
    }
    return matrix;
}

static Buffer *make_input(Rig *rig, const MatrixShape *form, Range columns) {
    Buffer *input = rig_buffer(rig, BUFFER_ACTIVATION, MOST_ROWS, columns.count);
    for (int row = 0; row < MOST_ROWS; row++)
        for (int c = 0; c < columns.count; c++)
            floats_at(input, row)[c] = input_at(form, row, columns.begin + c);
    return input;
}

/* Integers may be off by half a step of each activation's group; only columns near the outlier share its
 * step. */
static void check_product(double actual, int row, int output, const MatrixShape *form, double bias) {
    double sum = bias, variance = 0;
    for (int c = 0; c < INPUTS; c++) {
        double weight = weight_at(form, output, c);
        sum += weight * input_at(form, row, c);
        variance += pow(weight * (abs(c - 40) < 32 ? 50 : 1) / 127, 2) / 12;
    }
    bool integers = form->fine.type ||
                    ((form->dtype == DTYPE_INT8 || form->dtype == DTYPE_INT4) && !form->scattered_groups);
    assert_near(actual, sum, integers && row != 2 ? 4 * sqrt(variance) : 1e-4);
}

static void a_product_is_right_and_the_same_in_any_tile_on_any_isa(void **state) {
    (void)state;
    for (size_t d = 0; d < COUNT_OF(FORMS); d++) {
        static float expected[MOST_ROWS][OUTPUTS];
        for (size_t i = 0; i < COUNT_OF(ISAS); i++) {
            Rig rig;
            if (!rig_open(&rig, ISAS[i], 1 + (int)i))
                continue;
            Range all = {0, INPUTS};
            MatmulOp op = {.matrix = make_matrix(&rig, &FORMS[d], all),
                           .input = make_input(&rig, &FORMS[d], all),
                           .bias = rig_noise(&rig, 1, OUTPUTS, 3)};
            rig_prepare(&rig, MOST_ROWS, 1, 0);
            for (op.rows = MOST_ROWS; op.rows > 0; op.rows--, op.first_row++) {
                if (op.rows > 14 && op.rows < MOST_ROWS - 1)
                    continue; /* every size of tile, and two that widen the weights first */
                op.output = rig_buffer(&rig, BUFFER_ACTIVATION, op.rows + 1, OUTPUTS);
                CALL(&rig, matmul, &op);
                for (int row = 0; row < op.rows; row++) {
                    const float *actual = floats_at(op.output, row);
                    for (int o = 0; i == 0 && op.first_row == 0 && o < OUTPUTS; o++) {
                        check_product(actual[o], row, o, &FORMS[d], noise(3, 0, o));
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

/* Two matrices of OUTPUTS rows, so the second begins inside a vector and ends near the end of the stride. */
static void products_side_by_side_stay_in_their_rows(void **state) {
    (void)state;
    enum { MARGIN = 6 };
    for (size_t c = 0; c < COUNT_OF(FORMS) * COUNT_OF(ISAS); c++) {
        Rig rig;
        if (!rig_open(&rig, ISAS[c / COUNT_OF(FORMS)], 2))
            continue;
        const MatrixShape *form = &FORMS[c % COUNT_OF(FORMS)];
        Range all = {0, INPUTS};
        MatmulOp op = {.rows = MOST_ROWS,
                       .matrix = make_matrix(&rig, form, all),
                       .input = make_input(&rig, form, all),
                       .bias = rig_noise(&rig, 1, OUTPUTS, 3),
                       .output = rig_buffer(&rig, BUFFER_ACTIVATION, MOST_ROWS, 2 * OUTPUTS + MARGIN)};
        rig_prepare(&rig, MOST_ROWS, 1, 0);
        CALL(&rig, matmul, &op);
        op.first_column = OUTPUTS + MARGIN;
        CALL(&rig, matmul, &op);
        for (int row = 0; row < MOST_ROWS; row++) {
            const float *left = floats_at(op.output, row);
            check_product(left[0], row, 0, form, noise(3, 0, 0));
            assert_memory_equal(left, left + op.first_column, OUTPUTS * sizeof(float));
        }
        rig_close(&rig);
    }
}

/* Adds the shares of ranks that each hold `share` columns, last rank first. */
static Buffer *sum_shares(Rig *rig, const MatrixShape *form, int share, int rows) {
    Buffer *partial = rig_buffer(rig, BUFFER_PARTIAL, rows, OUTPUTS);
    doubles_at(partial, 0)[0] = 1e9; /* which the first share must overwrite */
    for (int ranks = CEIL_DIV(INPUTS, share), rank = ranks; rank >= 0; rank--) {
        int begin = MIN(rank * share, INPUTS);
        Range columns = {begin, MIN(share, INPUTS - begin)};
        MatmulOp op = {.rows = rows,
                       .matrix = make_matrix(rig, form, columns),
                       .input = make_input(rig, form, columns),
                       .output = partial,
                       .accumulate = rank < ranks,
                       .total_units = CEIL_DIV(INPUTS, form->unit)};
        rig_prepare(rig, rows, 1, 0);
        CALL(rig, matmul, &op);
    }
    return partial;
}

static void a_cut_by_columns_never_changes_a_bit(void **state) {
    (void)state;
    static const int UNITS[] = {7, 80, 128, 150};
    for (size_t c = 0; c < COUNT_OF(FORMS) * COUNT_OF(UNITS); c++) {
        MatrixShape form = form_in_units(c % COUNT_OF(FORMS), UNITS[c / COUNT_OF(FORMS)]);
        Rig whole;
        require(rig_open(&whole, "portable", 1));
        const Buffer *expected = sum_shares(&whole, &form, INPUTS, MOST_ROWS);
        for (int row = 0; row < MOST_ROWS; row += row < 3 ? 1 : 11)
            for (int o = 0; o < OUTPUTS; o++)
                check_product(doubles_at(expected, row)[o], row, o, &form, 0);
        for (size_t i = 0; i < COUNT_OF(ISAS); i++) {
            Rig rig;
            if (!rig_open(&rig, ISAS[i], 2))
                continue;
            for (int rows = 1; rows <= MOST_ROWS; rows += rows < 7 ? 1 : MOST_ROWS - 7) {
                const Buffer *actual = sum_shares(&rig, &form, form.unit * (1 + rows % 3), rows);
                for (int row = 0; row < rows; row++)
                    assert_memory_equal(doubles_at(actual, row), doubles_at(expected, row),
                                        OUTPUTS * sizeof(double));
            }
            rig_close(&rig);
        }
        rig_close(&whole);
    }
}

/* Many rows take the weights in blocks of columns, and a single row takes them whole. */
static void long_rows_give_the_same_bits_together_as_alone(void **state) {
    (void)state;
    static const int UNITS[] = {0, 150, 4200};
    for (size_t c = 0; c < COUNT_OF(FORMS) * COUNT_OF(UNITS) * COUNT_OF(ISAS); c++) {
        Rig rig;
        bool takes_blocks = !FORMS[c % COUNT_OF(FORMS)].fine.type;
        if (!takes_blocks || !rig_open(&rig, ISAS[c / COUNT_OF(FORMS) / COUNT_OF(UNITS)], 2))
            continue;
        MatrixShape form = form_in_units(c % COUNT_OF(FORMS), UNITS[c / COUNT_OF(FORMS) % COUNT_OF(UNITS)]);
        Range all = {0, LONG_INPUTS};
        BufferKind kind = form.unit ? BUFFER_PARTIAL : BUFFER_ACTIVATION;
        MatmulOp together = {.rows = MOST_ROWS,
                             .matrix = make_matrix(&rig, &form, all),
                             .input = make_input(&rig, &form, all),
                             .bias = form.unit ? NULL : rig_noise(&rig, 1, OUTPUTS, 3),
                             .output = rig_buffer(&rig, kind, MOST_ROWS, OUTPUTS),
                             .total_units = form.unit ? CEIL_DIV(LONG_INPUTS, form.unit) : 0};
        MatmulOp alone = together;
        alone.rows = 1, alone.output = rig_buffer(&rig, kind, 1, OUTPUTS);
        rig_prepare(&rig, MOST_ROWS, 1, 0);
        CALL(&rig, matmul, &together);
        size_t size = alone.output->element_size, stride = (size_t)alone.output->stride * size;
        for (; alone.first_row < MOST_ROWS; alone.first_row += 6) {
            CALL(&rig, matmul, &alone);
            assert_memory_equal((char *)together.output->data + (size_t)alone.first_row * stride,
                                alone.output->data, OUTPUTS * size);
        }
        rig_close(&rig);
    }
}

static void a_sum_that_cannot_be_exact_is_not_finite_and_spoils_only_its_row(void **state) {
    (void)state;
    static const float BAD[] = {1e9f, INFINITY, NAN};
    for (size_t c = 0; c < COUNT_OF(FORMS) * COUNT_OF(ISAS); c++) {
        Rig rig;
        if (!rig_open(&rig, ISAS[c / COUNT_OF(FORMS)], 1))
            continue;
        Range all = {0, INPUTS};
        MatrixShape form = form_in_units(c % COUNT_OF(FORMS), 128);
        Buffer *input = make_input(&rig, &form, all), *partial = rig_buffer(&rig, BUFFER_PARTIAL, 4, OUTPUTS);
        int column = 0;
        while (fabsf(weight_at(&form, 0, column)) < 0.1f)
            column++;
        assert_true(column < INPUTS);
        for (int row = 0; row < 3; row++)
            floats_at(input, row)[column] = BAD[row];
        MatmulOp op = {.rows = 4,
                       .matrix = make_matrix(&rig, &form, all),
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
    for (size_t d = 0; d < COUNT_OF(FORMS); d++) {
        Rig rig;
        require(rig_open(&rig, "auto", 2));
        int32_t tokens[] = {99, 100, 100 + OUTPUTS - 1, 100 + OUTPUTS};
        EmbedOp op = {.table = make_matrix(&rig, &FORMS[d], (Range){0, INPUTS}),
                      .first_token = 100,
                      .output = rig_buffer(&rig, BUFFER_PARTIAL, 4, INPUTS)};
        doubles_at(op.output, 0)[5] = 1;
        rig_prepare(&rig, 4, 1, 0);
        Batch batch = {.count = {.rows = 4}, .tokens = tokens};
        CALL(&rig, begin_step, &batch);
        CALL(&rig, embed, &op);
        for (int row = 0; row < 4; row++)
            for (int c = 0, own = tokens[row] - 100; c < INPUTS; c++)
                assert_near(doubles_at(op.output, row)[c], row % 3 ? weight_at(&FORMS[d], own, c) : 0, 0);
        rig_close(&rig);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_product_is_right_and_the_same_in_any_tile_on_any_isa),
        cmocka_unit_test(products_side_by_side_stay_in_their_rows),
        cmocka_unit_test(a_cut_by_columns_never_changes_a_bit),
        cmocka_unit_test(long_rows_give_the_same_bits_together_as_alone),
        cmocka_unit_test(a_sum_that_cannot_be_exact_is_not_finite_and_spoils_only_its_row),
        cmocka_unit_test(embedding_gives_a_rank_s_own_rows_and_zero_for_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
