/* What answers cannot show of the layouts: the very codes of int8, and the sizes of full-size models. */
#include "checkpoint/checkpoint.h"
#include "common/file.h"
#include "model/plan.h"
#include "tests/unit/unit.h"

#include <stdio.h>
#include <unistd.h>

static Error err;

/* The fixture's widest matrix. */
enum { MOST = 512 * 128 };

static void check_exact(const Checkpoint *checkpoint, const Shard *shard, TensorId tensor) {
    static float weights[MOST], scales[MOST], scratch[MOST];
    static int8_t codes[MOST];
    const Model *model = checkpoint_model(checkpoint);
    WeightSource source = checkpoint_source(checkpoint);
    Rect rect = shard_rect(model, shard, tensor);
    if (rect.rows.count == 0 || rect.columns.count == 0)
        return;
    MatrixShape exact = shard_shape(model, shard, tensor, DTYPE_FP32),
                held = shard_shape(model, shard, tensor, DTYPE_AUTO);
    assert_int_equal(held.dtype, DTYPE_INT8);
    WeightBlock floats = {.rows = {0, rect.rows.count}, .values = weights, .scratch = scratch};
    WeightBlock block = {.rows = floats.rows, .values = codes, .scales = scales, .scratch = scratch};
    assert_ok(source.read(source.context, tensor, rect, &exact, &floats, &err), err);
    assert_ok(source.read(source.context, tensor, rect, &held, &block, &err), err);
    const float *scale = scales;
    for (int row = 0, at = 0; row < held.rows; row++)
        for (int column = 0; column < held.columns; scale++)
            for (int end = matrix_segment_end(&held, column); column < end; column++, at++)
                require(codes[at] * *scale == weights[at]);
}

/* The fp32 weights are those that system.layouts compares with transformers. Requantizing would round them.
 */
static void deepspeed_s_int8_is_kept_at_any_degree(void **state) {
    static const int RANKS[] = {1, 3, 8, 16}, HOSTS[16];
    Checkpoint *checkpoint = checkpoint_open(FIXTURES "/deepspeed-bloom/int8-tp8", &err);
    assert_ok(checkpoint, err);
    const Model *model = checkpoint_model(checkpoint);
    for (size_t i = 0; i < COUNT_OF(RANKS); i++) {
        Plan plan;
        assert_ok(plan_make(model, &(PlanInput){.ranks = RANKS[i], .hosts = HOSTS}, &plan, &err), err);
        for (int rank = 0; rank < RANKS[i]; rank++)
            for (TensorId tensor = {.part = 0, .layer = 1}; tensor.part < PART_COUNT; tensor.part++)
                if (model_has(model, tensor) && tensor_is_matrix(tensor))
                    check_exact(checkpoint, &plan.shards[rank], tensor);
        plan_free(&plan);
    }
    checkpoint_close(checkpoint);
}

/* `members` are those of a params.json, with ' for ". */
static bool read_params(const char *members, Model *out) {
    char folder[] = "/tmp/llm-test-XXXXXX";
    Path path;
    require(mkdtemp(folder) && path_join(&path, folder, "params.json", &err));
    FILE *file = fopen(path.text, "w");
    require(file);
    fputs("{\"n_layers\": 32, \"vocab_size\": 32000, ", file);
    for (; *members; members++)
        fputc(*members == '\'' ? '"' : *members, file);
    fputs("}", file);
    fclose(file);
    bool ok = checkpoint_read_config(folder, out, &err);
    unlink(path.text);
    rmdir(folder);
    return ok;
}

/* The expected values are those of the same models' config.json. */
static void params_json_of_real_models(void **state) {
    static const struct {
        const char *name, *members;
        int mlp, context, window;
        double theta, factor;
    } CASES[] = {
        {"Llama 2 7B", "'dim': 4096, 'n_heads': 32, 'multiple_of': 256, 'norm_eps': 1e-06", 11008, 4096, 0,
         1e4, 0},
        {"Llama 2 70B", "'dim': 8192, 'n_heads': 64, 'multiple_of': 4096, 'ffn_dim_multiplier': 1.3", 28672,
         4096, 0, 1e4, 0},
        {"CodeLlama 34B", "'dim': 8192, 'n_heads': 64, 'rope_theta': 1000000", 22016, 16384, 0, 1e6, 0},
        {"Llama 3.1 8B",
         "'dim': 4096, 'n_heads': 32, 'multiple_of': 1024, 'ffn_dim_multiplier': 1.3, 'rope_theta': 5e5, "
         "'use_scaled_rope': true",
         14336, 131072, 0, 5e5, 8},
        {"Llama 3.2 1B",
         "'dim': 2048, 'n_heads': 32, 'ffn_dim_multiplier': 1.5, 'rope_theta': 5e5, 'use_scaled_rope': true",
         8192, 131072, 0, 5e5, 32},
        {"Mistral v0.1", "'dim': 4096, 'n_heads': 32, 'hidden_dim': 14336, 'sliding_window': 4096", 14336,
         32768, 4096, 1e4, 0},
        {"Mistral v0.2", "'dim': 4096, 'n_heads': 32, 'hidden_dim': 14336", 14336, 32768, 0, 1e6, 0},
    };
    static Model model;
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        assert_ok(read_params(CASES[i].members, &model), err);
        if (model.layers[0].mlp != CASES[i].mlp || model.context != CASES[i].context ||
            model.layers[0].window != CASES[i].window || model.ropes[0].theta != CASES[i].theta ||
            (model.ropes[0].scaling == ROPE_LLAMA3 ? model.ropes[0].factor : 0) != CASES[i].factor)
            fail_msg("%s is misread", CASES[i].name);
    }
    assert_refused(read_params("'dim': 64, 'n_heads': 2, 'moe': {}", &model), err,
                   "\"moe\" is not supported");
    assert_refused(read_params("'dim': 64", &model), err, "params.json: \"n_heads\" is missing");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(deepspeed_s_int8_is_kept_at_any_degree),
        cmocka_unit_test(params_json_of_real_models),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
