#include "common/tensor/half.h"
#include "tests/unit/ops.h"

enum { TOKENS = 83, PAGES = CEIL_DIV(TOKENS, PAGE_TOKENS), MOST_CHANNELS = 7 * 80 };

typedef struct {
    Dtype dtype;
    int heads, group, group_offset, head_size, window;
    bool alibi;
} Case;

static const Case CASES[] = {
    {DTYPE_FP16, .heads = 7, .group = 7, .head_size = 80},
    {DTYPE_FP16, .heads = 5, .group = 3, .group_offset = 2, .head_size = 6, .window = 19},
    {DTYPE_FP32, .heads = 2, .group = 1, .head_size = 33, .alibi = true},
    {DTYPE_FP32, .heads = 3, .group = 2, .head_size = 16, .window = 1},
};

static int kv_heads_of(const Case *c) {
    return CEIL_DIV(c->group_offset + c->heads, c->group);
}

static float qkv_at(int position, int column) {
    return 2 * noise(1, position, column);
}

static double cached_at(const Case *c, int position, int head, int channel) {
    float value = qkv_at(position, (c->heads + head) * c->head_size + channel);
    return c->dtype == DTYPE_FP16 ? fp16_to_float(fp16_from_float(value)) : value;
}

static void check_head(const Case *c, int position, int head, const float *actual) {
    int kv_head = (c->group_offset + head) / c->group;
    double weights[TOKENS] = {0}, total = 0;
    for (int key = c->window ? MAX(position + 1 - c->window, 0) : 0; key <= position; key++) {
        double dot = 0;
        for (int i = 0; i < c->head_size; i++)
            dot += qkv_at(position, head * c->head_size + i) * cached_at(c, key, kv_head, i);
        total += weights[key] = exp(dot * 0.25 + (c->alibi ? noise(2, 0, head) * (double)key : 0));
    }
    for (int i = 0; i < c->head_size; i++) {
        double sum = 0;
        for (int key = 0; key <= position; key++)
            sum += weights[key] / total * cached_at(c, key, kv_heads_of(c) + kv_head, i);
        assert_near(actual[i], sum, 2e-5);
    }
}

/* With `out` NULL, fills the pages with NaN instead, as a failed request might leave them. */
static void feed(Rig *rig, const Case *c, KvCache *cache, int chunk, int32_t *pages,
                 float (*out)[MOST_CHANNELS]) {
    Buffer *qkv = rig_buffer(rig, BUFFER_ACTIVATION, chunk, (c->heads + 2 * kv_heads_of(c)) * c->head_size);
    AttendOp attend = {.qkv = qkv,
                       .heads = c->heads,
                       .group = c->group,
                       .group_offset = c->group_offset,
                       .cache = cache,
                       .scale = 0.25f,
                       .window = c->window,
                       .slopes = c->alibi ? rig_noise(rig, 1, c->heads, 2) : NULL,
                       .output = rig_buffer(rig, BUFFER_ACTIVATION, chunk, c->heads * c->head_size)};
    for (int position = 0, end = out ? TOKENS : chunk; position < end; position += chunk) {
        BatchSequence sequence = {.count = MIN(chunk, end - position), .position = position};
        Batch batch = {
            .count = {.rows = sequence.count, .sequences = 1}, .sequences = &sequence, .page_tables = pages};
        for (int row = 0; row < sequence.count; row++)
            for (int column = 0; column < qkv->columns; column++)
                floats_at(qkv, row)[column] = out ? qkv_at(position + row, column) : NAN;
        CALL(rig, begin_step, &batch);
        CALL(rig, store, &(StoreOp){.qkv = qkv, .heads = c->heads, .cache = cache});
        CALL(rig, attend, &attend);
        for (int row = 0; out && row < sequence.count; row++)
            memcpy(out[position + row], floats_at(attend.output, row),
                   attend.output->columns * sizeof(float));
    }
}

static void attention_is_right_and_the_same_in_any_chunks_and_pages_on_any_isa(void **state) {
    (void)state;
    static const int CHUNKS[] = {TOKENS, 1, 2, 5, 16, 31};
    for (const Case *c = CASES; c < CASES + COUNT_OF(CASES); c++) {
        static float expected[TOKENS][MOST_CHANNELS], actual[TOKENS][MOST_CHANNELS];
        for (size_t run = 0; run < COUNT_OF(ISAS) * COUNT_OF(CHUNKS); run++) {
            Rig rig;
            if (!rig_open(&rig, ISAS[run / COUNT_OF(CHUNKS)], 1 + (int)run % 2))
                continue;
            KvShape shape = {
                .dtype = c->dtype, .pages = PAGES, .heads = kv_heads_of(c), .head_size = c->head_size};
            KvCache *cache = rig.backend->cache_create(rig.backend, &shape, &rig.err);
            assert_ok(cache, rig.err);
            rig_prepare(&rig, PAGES * PAGE_TOKENS, PAGES * PAGE_TOKENS, 0);
            int32_t pages[PAGES];
            for (int i = 0; i < PAGES; i++)
                pages[i] = (PAGES - 1 - i + (int)run) % PAGES;
            feed(&rig, c, cache, PAGES * PAGE_TOKENS, pages, NULL);
            feed(&rig, c, cache, CHUNKS[run % COUNT_OF(CHUNKS)], pages, actual);
            rig_close(&rig);
            if (run == 0)
                memcpy(expected, actual, sizeof actual);
            assert_memory_equal(actual, expected, sizeof actual);
        }
        for (int position = 0; position < TOKENS; position++)
            for (int head = 0; head < c->heads; head++)
                check_head(c, position, head, expected[position] + head * c->head_size);
    }
}

static double activation_of(Activation function, double x) {
    if (function == ACTIVATION_SILU)
        return x / (1 + exp(-x));
    if (function == ACTIVATION_GELU_TANH)
        return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    return function == ACTIVATION_GELU_ERF ? x / 2 * (1 + erf(x / sqrt(2))) : fmax(x, 0);
}

static void activations_are_right_and_the_same_on_any_isa(void **state) {
    (void)state;
    enum { COUNT = 1003 };
    for (Activation function = ACTIVATION_SILU; function <= ACTIVATION_RELU; function++) {
        static float expected[COUNT];
        for (size_t isa = 0; isa < COUNT_OF(ISAS); isa++) {
            Rig rig;
            if (!rig_open(&rig, ISAS[isa], 1))
                continue;
            Buffer *input = rig_noise(&rig, 1, 2 * COUNT, 1),
                   *output = rig_buffer(&rig, BUFFER_ACTIVATION, 1, COUNT);
            float *x = floats_at(input, 0), *y = floats_at(output, 0);
            for (int i = 0; i < COUNT; i++)
                x[i] *= powf(10, (float)(i % 6 - 2));
            CALL(&rig, activate, &(ActivateOp){1, function, .gated = true, .input = input, .output = output});
            for (int i = 0; i < COUNT; i++)
                assert_near(y[i], activation_of(function, x[i]) * x[COUNT + i], 5e-7 * fabsf(x[i]));
            if (isa == 0)
                memcpy(expected, y, sizeof expected);
            assert_memory_equal(y, expected, sizeof expected);
            rig_close(&rig);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(attention_is_right_and_the_same_in_any_chunks_and_pages_on_any_isa),
        cmocka_unit_test(activations_are_right_and_the_same_on_any_isa),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
