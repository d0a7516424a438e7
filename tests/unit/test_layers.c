/* Layers of different sizes in one model. A narrow layer computes what a wide one does whose extra weights
 * are zero, and models whose layers are alike are held to transformers. */
#include "common/random.h"
#include "engine/forward.h"
#include "kernels/cpu/cpu.h"
#include "tests/shapes.h"
#include "tests/unit/unit.h"

enum { LAYERS = 3, ROWS = 7 };

static Model model_of(const Maths *maths, Layer layer) {
    Model model = model_like(maths, 8);
    model.hidden = 40;
    model.vocabulary = 50;
    model.context = PAGE_TOKENS;
    model_set_layers(&model, LAYERS, layer);
    return model;
}

/* Random inside the tensors of the model `context`, and zero outside. */
static bool read_padded(const void *context, TensorId tensor, Rect rect, const MatrixShape *shape,
                        WeightBlock *out, Error *err) {
    (void)shape, (void)err;
    Rect inside = model_rect(context, tensor);
    float *value = out->values;
    for (int row = rect.rows.begin; range_has(rect.rows, row); row++) {
        uint64_t key = random_mix(tensor_key(tensor), row);
        for (int column = 0; column < rect.columns.count; column++) {
            bool is_inside = range_has(inside.rows, row) && range_has(inside.columns, column);
            *value++ = is_inside ? (float)random_uniform(key, column) - 0.5f : 0;
        }
    }
    return true;
}

static TokenLogprob answer(const Model *model, const Model *nonzero) {
    Error err;
    Pool *pool = pool_create(1, &err);
    Shard shard = shard_of_everything(model);
    Placement placement = {model, &shard, DTYPE_FP32, cpu_backend_create("auto", pool, &err)};
    Stream stream = {.source = {nonzero, read_padded, false}, .pool = pool, .buffer_bytes = MIB};
    Weights weights;
    assert_ok(weights_load(&placement, &stream, &weights, &err), err);
    Limits limits = {.max_context = PAGE_TOKENS, .max_batch_tokens = ROWS, .max_requests = 1, .kv_pages = 1};
    Forward *forward = forward_create(&placement, &weights, &limits, collectives_alone(), &err);
    require(forward);

    BatchOutput output = {SAMPLING_GREEDY, .position = ROWS, .forced = -1, .history = -1};
    Batch batch = {.count = {.rows = ROWS, .sequences = 1, .outputs = 1, .pages = 1, .results = 1},
                   .tokens = (int32_t[ROWS]){3, 1, 4, 15, 9, 26, 5},
                   .sequences = &(BatchSequence){.count = ROWS},
                   .outputs = &output,
                   .output_rows = (int32_t[]){ROWS - 1},
                   .page_tables = (int32_t[]){0}};
    TokenLogprob result;
    assert_ok(forward_step(forward, &batch, &result, &err), err);
    forward_free(forward);
    weights_free(&weights);
    placement.backend->destroy(placement.backend);
    pool_destroy(pool);
    return result;
}

static void a_narrow_layer_is_a_wide_one_padded_with_zeros(void **state) {
    (void)state;
    for (const Maths *maths = ALL_MATHS; maths < ALL_MATHS + COUNT_OF(ALL_MATHS); maths++) {
        int heads = maths->position == POSITION_ALIBI ? 3 : 2; /* ALiBi's slopes depend on their number */
        Model wide = model_of(maths, layer_dense(3, 1, 16, 300)), mixed = wide;
        mixed.layers[0] = mixed.layers[2] = layer_dense(heads, 1, 16, 70);
        TokenLogprob got = answer(&mixed, &mixed), padded = answer(&wide, &mixed);
        assert_true(got.token >= 0);
        assert_memory_equal(&got, &padded, sizeof got);
        assert_true(got.logprob != answer(&wide, &wide).logprob);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_narrow_layer_is_a_wide_one_padded_with_zeros)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
