/* The decisions of `serve`, apart from its processes. */
#include "cli/supervisor/berth.h"
#include "cli/supervisor/course.h"
#include "cli/supervisor/intent.h"
#include "cli/supervisor/presence.h"
#include "common/random.h"
#include "tests/shapes.h"
#include "tests/unit/unit.h"

/* ---- The course of a change ---- */

typedef enum { OFF, STARTING, READY, STOPPING } Life;

/* A side does its duty after a random delay. */
static Life live(Life life, Duty duty, bool moves_on) {
    if (!moves_on)
        return life;
    if (duty == DUTY_SERVE || duty == DUTY_PROVE)
        return life == STOPPING ? OFF : life == OFF ? STARTING : READY;
    return life == OFF || life == STOPPING ? OFF : STOPPING;
}

static void every_change_ends_in_the_old_state_or_the_new(void **state) {
    (void)state;
    int undone = 0;
    for (uint64_t seed = 0; seed < 4000; seed++) {
        bool has_room = seed % 2, has_failed = false;
        uint64_t failing_turn = random_mix(seed, 0) % 40;
        Course course = course_begin(has_room, true);
        Life old = READY, fresh = OFF;
        for (uint64_t turn = 0; !course_is_over(course); turn++) {
            require(turn < 1000);
            uint64_t dice = random_mix(seed, 1 + turn);
            old = live(old, course_old_duty(course), dice & 1);
            fresh = live(fresh, course_new_duty(course), dice & 2);
            has_failed |= turn == failing_turn && course.phase != PHASE_RETIRING;

            assert_true(has_room || old == OFF || fresh == OFF);
            bool is_served = (course_favours_new(course) ? fresh : old) == READY;
            assert_true(is_served || course_holds_requests(course));
            assert_false(has_room && course_holds_requests(course));
            course.phase = course_next(course, (SideFacts){old == READY, old == OFF, false},
                                       (SideFacts){fresh == READY, fresh == OFF, has_failed}, dice & 4);
        }
        assert_int_equal(course.phase, has_failed ? PHASE_UNDONE : PHASE_DONE);
        assert_int_equal(has_failed ? old : fresh, READY);
        assert_int_equal(has_failed ? fresh : old, OFF);
        undone += has_failed;
    }
    assert_in_range(undone, 200, 3800);
}

static void old_replicas_that_cannot_return_hold_nothing_up(void **state) {
    (void)state;
    Course course = course_begin(true, false);
    assert_int_equal(course_old_duty(course), DUTY_RETIRE);
    assert_int_equal(course_new_duty(course), DUTY_PROVE);
    course.phase = PHASE_RESTORING;
    SideFacts gone = {.is_gone = true};
    assert_int_equal(course_next(course, (SideFacts){0}, gone, true), PHASE_RESTORING);
    assert_int_equal(course_next(course, (SideFacts){.has_failed = true}, gone, true), PHASE_UNDONE);
}

/* ---- Hosts that come and go ---- */

/* A host is up for 30 s and down for 30 s, all hour. */
static void a_host_that_flaps_is_soon_left_out(void **state) {
    (void)state;
    static Presence presence;
    bool is_used = true;
    int returns = 0;
    for (int now = 1; now < 3600; now++) {
        bool is_up = now / 30 % 2 == 0;
        if (is_used && !is_up)
            presence_note_setback(&presence, now);
        is_used &= is_up;
        if (is_used)
            continue;
        presence_note_call(&presence, 2, is_up, now);
        is_used = presence_is_back(&presence, 2, 10, now);
        returns += is_used;
    }
    assert_int_equal(returns, 2); /* after 10 s and after 20 s, but it never lasts 40 s */
    presence_note_setback(&presence, 9000);
    assert_true(presence_probation(&presence, 10) == 10);
}

/* ---- Intents ---- */

static void add_hosts(Hosts *hosts, int count, int slots) {
    memset(hosts, 0, sizeof *hosts);
    for (; hosts->count < count; hosts->count++, hosts->slots += slots) {
        hosts->items[hosts->count].slots = slots;
        snprintf(hosts->items[hosts->count].name, sizeof hosts->items->name, "node-%d", hosts->count);
    }
}

static void a_command_keeps_what_still_suits(void **state) {
    (void)state;
    typedef struct {
        int ranks, tp, pp;
    } Split;
    static const struct {
        Split before, given, after;
    } CASES[] = {
        {{8, 4, 2}, {3, 0, 0}, {3, 0, 0}}, {{8, 4, 2}, {0, 0, 0}, {8, 4, 2}},
        {{8, 8, 0}, {0, 0, 2}, {8, 0, 2}}, {{8, 0, 0}, {0, 4, 4}, {16, 4, 4}},
        {{4, 0, 0}, {0, 8, 0}, {8, 8, 0}}, {{0, 2, 2}, {0, 0, 4}, {4, 0, 4}},
        {{0, 0, 0}, {0, 0, 2}, {0, 0, 2}}, {{1, 0, 0}, {0, 0, 2}, {2, 0, 2}},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        Split before = CASES[i].before, asked = CASES[i].given;
        Settings settings = {.ranks = before.ranks, .tp = before.tp, .pp = before.pp, .dtype = DTYPE_INT8};
        Settings given = {.ranks = asked.ranks, .tp = asked.tp, .pp = asked.pp, .replicas = 2};
        intent_amend(&settings, &given,
                     (asked.ranks ? SETTING_BIT(SETTING_RANKS) : 0) |
                         (asked.tp ? SETTING_BIT(SETTING_TP) : 0) | (asked.pp ? SETTING_BIT(SETTING_PP) : 0) |
                         SETTING_BIT(SETTING_REPLICAS));
        Split after = {settings.ranks, settings.tp, settings.pp};
        assert_memory_equal(&after, &CASES[i].after, sizeof after);
        assert_true(settings.replicas == 2 && settings.dtype == DTYPE_INT8);
    }
}

static void another_model_drops_what_suited_only_the_last(void **state) {
    (void)state;
    Settings settings = {.model = "old", .adapter = "tuned", .draft_model = "small", .dtype = DTYPE_INT8};
    Settings given = {.model = "new", .ranks = 2};
    intent_amend(&settings, &given, SETTING_BIT(SETTING_RANKS));
    assert_true(settings.adapter[0] && settings.draft_model[0]);
    intent_amend(&settings, &given, SETTING_BIT(SETTING_MODEL));
    assert_false(settings.adapter[0] || settings.draft_model[0]);
    assert_int_equal(settings.dtype, DTYPE_INT8);
}

static void survivors_keep_their_ranks(void **state) {
    (void)state;
    static Intent intent, left;
    Error err;
    add_hosts(&intent.hosts, 3, 8);
    intent.settings = (Settings){.replicas = 1, .tp = 24};
    assert_ok(intent_without(&intent, (bool[]){false, true, false}, &left, &err), err);
    assert_true(left.settings.ranks == 16 && left.settings.tp == 0 && left.hosts.count == 2);
    assert_string_equal(left.hosts.items[1].name, "node-2");

    intent.settings = (Settings){.replicas = 1, .ranks = 16, .tp = 8}; /* the third host is a spare */
    assert_ok(intent_without(&intent, (bool[]){false, true, false}, &left, &err), err);
    assert_true(left.settings.ranks == 16 && left.settings.tp == 8);

    intent.settings = (Settings){.replicas = 2, .ranks = 12};
    assert_ok(intent_without(&intent, (bool[]){false, true, false}, &left, &err), err);
    assert_true(left.settings.ranks == 12 && left.settings.replicas == 1);

    intent.settings.min_ranks = 9;
    assert_false(intent_without(&intent, (bool[]){false, true, true}, &left, &err));
    assert_non_null(strstr(err.message, "--min-ranks is 9"));
    assert_false(intent_without(&intent, (bool[]){true, true, true}, &left, &err));
}

/* ---- Berths. Llama 7B has 12.6 GiB of fp16 weights, and a context of it takes 2 GiB. ---- */

typedef struct {
    Model model;
    LaunchPlan plan, old_plan;
    Ground grounds[2];
    Tenant tenants[2];
    bool old_is_ready[MAX_REPLICAS];
    BerthQuestion question;
    Berth berth;
    Error err;
} Scene;

/* One host of two slots with `free` GiB, on which one rank holds 14 GiB and has claimed `untaken` more. */
static Scene *set_scene(uint64_t free, uint64_t untaken, int replica) {
    static Scene scene;
    memset(&scene, 0, sizeof scene);
    scene.model = model_like(LLAMA_LIKE, 128);
    scene.model.hidden = 4096;
    scene.model.vocabulary = 32000;
    scene.model.context = 4096;
    model_set_layers(&scene.model, 32, layer_dense(32, 32, 128, 11008));
    add_hosts(&scene.plan.hosts, 1, 2);
    scene.plan.worker = (Settings){.ranks = 2, .replicas = 1, .max_context = 4096};
    scene.grounds[0] = scene.grounds[1] = (Ground){.free_bytes = free * GIB, .cores = 8};
    scene.tenants[0] =
        (Tenant){.replica = replica, .gpu = TENANT_ON_CPU, .held = 14 * GIB, .untaken = untaken * GIB};
    scene.question = (BerthQuestion){.plan = &scene.plan,
                                     .model = &scene.model,
                                     .dtype = DTYPE_FP16,
                                     .grounds = scene.grounds,
                                     .tenants = scene.tenants,
                                     .tenant_count = 1,
                                     .old_is_ready = scene.old_is_ready};
    return &scene;
}

static const Berth *find(Scene *scene) {
    assert_ok(berth_find(&scene->question, &scene->berth, &scene->err), scene->err);
    return &scene->berth;
}

static void a_leaving_replicas_claim_is_void_and_a_staying_ones_is_not(void **state) {
    (void)state;
    const Berth *berth = find(set_scene(50, 44, 0));
    assert_true(berth->has_room_for_both);
    assert_int_equal(berth->rank_room[0], 32 * GIB);
    assert_in_range(berth->kv_pages * PAGE_TOKENS, 20 * 4096,
                    23 * 4096); /* of 90% of 64 GiB, less the weights */

    Scene *scene = set_scene(50, 44, TENANT_OF_OTHER_MODEL);
    assert_refused(berth_find(&scene->question, &scene->berth, &scene->err), scene->err, "keep 44.0 GiB");
    assert_int_equal(find(set_scene(50, 10, TENANT_OF_OTHER_MODEL))->rank_room[0], 20 * GIB);
}

static void without_room_for_both_the_old_memory_counts(void **state) {
    (void)state;
    assert_false(find(set_scene(10, 7, 0))->has_room_for_both);
    Scene *scene = set_scene(20, 0, 0);
    assert_true(find(scene)->has_room_for_both);
    scene->question.pages_in_use = 5 * 4096 / PAGE_TOKENS;
    assert_false(find(scene)->has_room_for_both);
    scene = set_scene(1, 0, 0); /* which would hold the weights, but not the same context */
    assert_refused(berth_find(&scene->question, &scene->berth, &scene->err), scene->err, "node-0");
}

static void a_replica_stays_if_its_place_and_its_share_do(void **state) {
    (void)state;
    Scene *scene = set_scene(50, 44, 0);
    scene->old_plan = scene->plan;
    scene->question.old_plan = &scene->old_plan;
    scene->old_is_ready[0] = true;
    scene->plan.worker.replicas = 2;
    assert_false(find(scene)->keeps[0]); /* on one host, where the first has claimed all */
    add_hosts(&scene->plan.hosts, 2, 2);
    assert_true(find(scene)->keeps[0] && !scene->berth.keeps[1] && scene->berth.has_room_for_both);
    scene->plan.worker.pp = 2;
    assert_false(find(scene)->keeps[0]);
    scene->plan.worker.pp = 0;
    strcpy(scene->plan.worker.model_version, "2");
    assert_false(find(scene)->keeps[0]);
}

static void new_ranks_take_idle_gpus_or_wait_for_busy_ones(void **state) {
    (void)state;
    Scene *scene = set_scene(100, 0, 0);
    scene->tenants[0] = (Tenant){.gpu = 0, .gpu_bytes = 35 * GIB};
    Ground *ground = &scene->grounds[0];
    for (int i = 0; i < 3; i++)
        ground->gpus[i] =
            (Gpu){true, .number = i, .free_bytes = (i == 0 ? 4 : 40) * GIB, .total_bytes = 40 * GIB};
    ground->gpu_count = 3;
    assert_true(find(scene)->has_room_for_both && scene->berth.skipped_gpus == 1);
    ground->gpu_count = 2;
    assert_true(!find(scene)->has_room_for_both && scene->berth.skipped_gpus == 0);
    scene->tenants[0].replica = TENANT_OF_OTHER_MODEL;
    assert_false(berth_find(&scene->question, &scene->berth, &scene->err));
    ground->gpu_count = 1;
    assert_refused(berth_find(&scene->question, &scene->berth, &scene->err), scene->err, "would need 2 GPUs");
}

/* Of two GPUs of 40 GiB, 90% of what is left once they are open and connected holds the model and its cache.
 */
static void room_is_left_for_nccl_once(void **state) {
    (void)state;
    Scene *scene = set_scene(100, 0, 0);
    scene->plan.worker.max_batch_tokens = 512;
    scene->question.tenant_count = 0;
    Ground *ground = &scene->grounds[0];
    ground->gpu_count = 2;
    for (int i = 0; i < 2; i++)
        ground->gpus[i] = (Gpu){true, .number = i, .free_bytes = 40 * GIB, .total_bytes = 40 * GIB};
    int on_empty = find(scene)->kv_pages;
    uint64_t cache = (uint64_t)on_empty * PAGE_TOKENS * 256 * KIB, weights = 13476 * 1000 * 1000ULL / 2;
    assert_in_range(cache + weights, 33 * GIB, (40 * GIB - 640 * MIB - GIB) / 10 * 9);

    scene->question.tenant_count = 2;
    for (int i = 0; i < 2; i++) {
        scene->tenants[i] = (Tenant){.gpu = i, .tp = 2, .pp = 1, .gpu_bytes = 30 * GIB};
        ground->gpus[i].free_bytes = 10 * GIB - 640 * MIB - 1280 * MIB - 128 * MIB;
    }
    assert_int_equal(find(scene)->kv_pages, on_empty);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_change_ends_in_the_old_state_or_the_new),
        cmocka_unit_test(old_replicas_that_cannot_return_hold_nothing_up),
        cmocka_unit_test(another_model_drops_what_suited_only_the_last),
        cmocka_unit_test(a_host_that_flaps_is_soon_left_out),
        cmocka_unit_test(a_command_keeps_what_still_suits),
        cmocka_unit_test(survivors_keep_their_ranks),
        cmocka_unit_test(a_leaving_replicas_claim_is_void_and_a_staying_ones_is_not),
        cmocka_unit_test(without_room_for_both_the_old_memory_counts),
        cmocka_unit_test(a_replica_stays_if_its_place_and_its_share_do),
        cmocka_unit_test(new_ranks_take_idle_gpus_or_wait_for_busy_ones),
        cmocka_unit_test(room_is_left_for_nccl_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
