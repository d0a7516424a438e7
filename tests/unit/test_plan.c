#include "common/random.h"
#include "model/plan.h"
#include "tests/unit/unit.h"

enum { MOST_RANKS = 40 };

static Model llama_7b(void) {
    return (Model){.family = family_find("llama"),
                   .layers = 32,
                   .hidden = 4096,
                   .mlp = 11008,
                   .vocabulary = 32000,
                   .context = 4096,
                   .heads = 32,
                   .kv_heads = 32,
                   .head_size = 128};
}

/* Moves `*next` past a range that must start there. */
static void take(int *next, Range range) {
    assert_int_equal(range.begin, *next);
    assert_true(range.count >= 0);
    *next += range.count;
}

static void check_stage(const Model *model, const Shard *shards, int width) {
    int head = 0, column = 0, token = 0, group = model->heads / model->kv_heads;
    for (const Shard *shard = shards; shard < shards + width; shard++) {
        assert_true(shard->mlp.count == 0 || shard->mlp.begin % MLP_UNIT == 0);
        assert_in_range(shard->heads.count, model->heads / width, CEIL_DIV(model->heads, width));
        assert_memory_equal(&shard->layers, &shards->layers, sizeof(Range));
        assert_int_equal(shard->leader, shard == shards);
        int kv_heads = shard->heads.count ? (head + shard->heads.count - 1) / group - head / group + 1 : 0;
        assert_int_equal(shard->kv_heads.count, kv_heads);
        assert_true(kv_heads == 0 || shard->kv_heads.begin == head / group);
        take(&head, shard->heads);
        take(&column, shard->mlp);
        take(&token, shard->vocabulary);
    }
    assert_int_equal(head, model->heads);
    assert_int_equal(column, model->mlp);
    assert_int_equal(token, model->vocabulary);
}

static void any_model_is_dealt_whole_onto_any_ranks(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 2000; seed++) {
#define ROLL(index, most) (1 + (int)(random_mix(seed * 1000, index) % (most)))
        Model model = llama_7b();
        model.layers = ROLL(0, 12);
        model.kv_heads = ROLL(1, 5);
        model.heads = model.kv_heads * ROLL(2, 7);
        model.mlp = ROLL(3, 3000);
        model.vocabulary = ROLL(4, 900);
        PlanInput input = {.ranks = ROLL(5, MOST_RANKS), .hosts = (int[MOST_RANKS]){0}, .dtype = DTYPE_INT8};
        input.pp = ROLL(6, MIN(input.ranks, model.layers));
        Plan plan;
        Error err;
        assert_ok(plan_make(&model, &input, &plan, &err), err);
        int rank = 0, layer = 0;
        for (int stage = 0; stage < input.pp; stage++) {
            const Shard *first = &plan.shards[rank];
            assert_true(first->stage == stage && first->layers.count > 0);
            assert_true(first->first == (stage == 0) && first->last == (stage == input.pp - 1));
            check_stage(&model, first, first->peers.count);
            take(&rank, first->peers);
            take(&layer, first->layers);
        }
        assert_true(rank == input.ranks && layer == model.layers);
        plan_free(&plan);
    }
}

static void stages_follow_hosts_and_layers_follow_width(void **state) {
    (void)state;
    Model model = llama_7b();
    Plan plan;
    Error err;
    PlanInput input = {.ranks = 4, .hosts = (int[]){0, 0, 0, 3}, .dtype = DTYPE_FP16};
    assert_ok(plan_make(&model, &input, &plan, &err), err);
    assert_true(plan.tp == 3 && plan.pp == 2 && plan.shards[0].layers.count == 25 &&
                plan.shards[3].layers.count == 7);
    plan_free(&plan);

    input.tp = 4;
    assert_ok(plan_make(&model, &input, &plan, &err), err);
    assert_true(plan.tp == 4 && plan.pp == 1);
    plan_free(&plan);
}

static void a_whole_shard_weighs_what_the_model_does(void **state) {
    (void)state;
    Model model = llama_7b();
    Plan plan;
    Error err;
    assert_ok(
        plan_make(&model, &(PlanInput){.ranks = 1, .hosts = (int[]){0}, .dtype = DTYPE_FP32}, &plan, &err),
        err);
    assert_int_equal(shard_weight_bytes(&model, plan.shards, DTYPE_FP32),
                     4 * 6738415616); /* Llama-2-7B's count */
    assert_int_equal(shard_page_bytes(&model, plan.shards, DTYPE_INT8), PAGE_TOKENS * 512 * KIB);
    plan_free(&plan);
}

static void impossible_splits_are_refused(void **state) {
    (void)state;
    static const struct {
        int ranks, tp, pp;
        const char *words;
    } CASES[] = {{4, 5, 0, "--tp 5"},
                 {4, 0, 5, "--pp 5"},
                 {4, 3, 2, "takes 6 ranks"},
                 {40, 0, 33, "Lower --pp"},
                 {40, 1, 0, "Raise --tp"}};
    Model model = llama_7b();
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        PlanInput input = {
            .ranks = CASES[i].ranks, .hosts = (int[MOST_RANKS]){0}, .tp = CASES[i].tp, .pp = CASES[i].pp};
        Plan plan;
        Error err;
        assert_refused(plan_make(&model, &input, &plan, &err), err, CASES[i].words);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_model_is_dealt_whole_onto_any_ranks),
        cmocka_unit_test(stages_follow_hosts_and_layers_follow_width),
        cmocka_unit_test(a_whole_shard_weighs_what_the_model_does),
        cmocka_unit_test(impossible_splits_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
