#include "common/random.h"
#include "engine/footprint.h"
#include "tests/shapes.h"
#include "tests/unit/unit.h"

enum { MOST_RANKS = 40 };

static Model llama_7b(void) {
    Model model = model_like(LLAMA_LIKE, 128);
    model.hidden = 4096;
    model.vocabulary = 32000;
    model.context = 4096;
    model_set_layers(&model, 32, layer_dense(32, 32, 128, 11008));
    return model;
}

/* Moves `*next` past a range that must start there. */
static void take(int *next, Range range) {
    assert_int_equal(range.begin, *next);
    assert_true(range.count >= 0);
    *next += range.count;
}

static void check_stage(const Model *model, const Layer *layer, const Shard *shards, int width) {
    int head = 0, column = 0, token = 0, group = layer->heads / layer->kv_heads;
    for (const Shard *shard = shards; shard < shards + width; shard++) {
        LayerShare share = shard_share(shard, layer);
        assert_true(share.mlp.count == 0 || share.mlp.begin % MLP_UNIT == 0);
        assert_in_range(share.heads.count, layer->heads / width, CEIL_DIV(layer->heads, width));
        assert_memory_equal(&shard->layers, &shards->layers, sizeof(Range));
        assert_int_equal(shard->leader, shard == shards);
        int kv_heads = share.heads.count ? (head + share.heads.count - 1) / group - head / group + 1 : 0;
        assert_int_equal(share.kv_heads.count, kv_heads);
        assert_true(kv_heads == 0 || share.kv_heads.begin == head / group);
        take(&head, share.heads);
        take(&column, share.mlp);
        take(&token, shard->vocabulary);
    }
    assert_int_equal(head, layer->heads);
    assert_int_equal(column, layer->mlp);
    assert_int_equal(token, model->vocabulary);
}

static void any_model_is_dealt_whole_onto_any_ranks(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 2000; seed++) {
#define ROLL(index, most) (1 + (int)(random_mix(seed * 1000, index) % (most)))
        Model model = llama_7b();
        model.layer_count = ROLL(0, 12);
        for (int layer = 0; layer < model.layer_count; layer++) {
            int key = 10 * (1 + layer % 3), kv_heads = ROLL(key, 5);
            model.layers[layer] =
                layer_dense(kv_heads * ROLL(key + 1, 7), kv_heads, 128, ROLL(key + 2, 3000));
        }
        model.vocabulary = ROLL(4, 900);
        PlanInput input = {.ranks = ROLL(5, MOST_RANKS), .hosts = (int[MOST_RANKS]){0}, .dtype = DTYPE_INT8};
        input.pp = ROLL(6, MIN(input.ranks, model.layer_count));
        Plan plan;
        Error err;
        assert_ok(plan_make(&model, &input, &plan, &err), err);
        int rank = 0, layer = 0;
        for (int stage = 0; stage < input.pp; stage++) {
            const Shard *first = &plan.shards[rank];
            assert_true(first->stage == stage && first->layers.count > 0);
            assert_true(first->first == (stage == 0) && first->last == (stage == input.pp - 1));
            for (int own = first->layers.begin; range_has(first->layers, own); own++)
                check_stage(&model, &model.layers[own], first, first->peers.count);
            take(&rank, first->peers);
            take(&layer, first->layers);
        }
        assert_true(rank == input.ranks && layer == model.layer_count);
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

/* A light layer has 68.6 million weights and a heavy one 1,417 million. Each end has 131 million. */
static void each_layer_counts_for_what_it_weighs(void **state) {
    (void)state;
    Model model = llama_7b();
    model_set_layers(&model, 12, layer_dense(32, 32, 128, 128));
    for (int layer = 9; layer < 12; layer++)
        model.layers[layer].mlp = 109824;
    Plan plan;
    Error err;
    PlanInput input = {.ranks = 4, .hosts = (int[4]){0}, .pp = 4, .dtype = DTYPE_FP16};
    assert_ok(plan_make(&model, &input, &plan, &err), err);
    for (int stage = 0; stage < 4; stage++)
        assert_int_equal(plan.shards[stage].layers.count, stage == 0 ? 9 : 1);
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
    assert_int_equal(footprint_page_bytes(&model, plan.shards, STATE_PAGED, DTYPE_INT8, false),
                     PAGE_TOKENS * 512 * KIB);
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
        cmocka_unit_test(each_layer_counts_for_what_it_weighs),
        cmocka_unit_test(a_whole_shard_weighs_what_the_model_does),
        cmocka_unit_test(impossible_splits_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
