/* The scheduler's pages, windows and slots. */
#include "engine/window.h"
#include "tests/unit/toy.h"

static void every_request_gets_its_own_answer_under_any_limits(void **state) {
    (void)state;
    uint64_t right_guesses = 0;
    for (uint64_t seed = 0; seed < 400; seed++) {
        uint64_t dice = seed;
        Limits limits = {.kv_pages = CONTEXT / PAGE_TOKENS};
        limits.kv_pages += roll(&dice, 20);
        limits.max_batch_tokens = 1 + roll(&dice, seed % 2 ? 8 : 150);
        limits.max_requests = 1 + roll(&dice, 10);
        right_guesses += serve_random_load(limits, dice).right_guesses;
    }
    assert_true(right_guesses > 10000); /* or else the loads say little of guesses */
}

static void every_window_holds_its_own_pages_under_any_limits(void **state) {
    (void)state;
    uint64_t right_guesses = 0;
    for (uint64_t seed = 0; seed < 600; seed++) {
        uint64_t dice = seed;
        Limits limits = {.kv_pages = CONTEXT / PAGE_TOKENS};
        limits.kv_pages += roll(&dice, 60);
        limits.max_batch_tokens = 1 + roll(&dice, seed % 2 ? 8 : 70);
        limits.max_requests = 1 + roll(&dice, 10);
        limits.window = 1 + roll(&dice, 50);
        limits.window_pages = window_pages_for_one(&limits) + roll(&dice, seed % 3 ? 4 : 30);
        right_guesses += serve_random_load(limits, dice).right_guesses;
    }
    assert_true(right_guesses > 10000); /* or else the loads say little of guesses */
}

static void every_request_starts_from_its_own_state_under_any_limits(void **state) {
    (void)state;
    uint64_t right_guesses = 0;
    for (uint64_t seed = 0; seed < 600; seed++) {
        uint64_t dice = seed;
        Limits limits = {.kv_pages = CONTEXT / PAGE_TOKENS};
        limits.kv_pages += roll(&dice, seed % 5 ? 12 : 100);
        limits.max_batch_tokens = 1 + roll(&dice, seed % 2 ? 8 : 150);
        limits.max_requests = 1 + roll(&dice, 10);
        limits.state_slots = limits.max_requests + 1 + roll(&dice, seed % 3 ? 3 : 30);
        if (seed % 7 < 2) {
            limits.window = 1 + roll(&dice, 50);
            limits.window_pages = window_pages_for_one(&limits) + roll(&dice, 20);
        }
        right_guesses += serve_random_load(limits, dice).right_guesses;
    }
    assert_true(right_guesses > 10000); /* or else the loads say little of guesses */
}

static void running_out_of_pages_preempts_and_loses_nothing(void **state) {
    (void)state;
    Toy *toy = toy_create((Limits){.max_batch_tokens = 64, .max_requests = 8, .kv_pages = 6}, 1);
    for (int id = 0; id < 2; id++) {
        toy_request(toy, id, 4, -1)->no_cache = true;
        scheduler_submit(toy->scheduler, &toy->clients[id].request);
    }
    toy_drain(toy);
    check_ending(&toy->clients[0]);
    check_ending(&toy->clients[1]);
    assert_int_equal(toy->rows_computed, 2 * (CONTEXT - 1) + 48); /* the second lost three pages, once */
    toy_free(toy);
}

/* Continues the first `length` tokens of client 0's conversation. Returns the tokens that were not computed.
 */
static int continue_conversation(Toy *toy, int length, bool no_cache, bool prompt_logprobs) {
    Request *request = toy_request(toy, 1, length, 1);
    memcpy(toy->clients[1].tokens, toy->clients[0].tokens, length * sizeof(int32_t));
    request->no_cache = no_cache;
    request->prompt_logprobs = prompt_logprobs;
    int before = toy->rows_computed;
    scheduler_submit(toy->scheduler, request);
    toy_drain(toy);
    check_ending(&toy->clients[1]);
    assert_int_equal(toy->rows_computed - before, length - toy->clients[1].cached_tokens);
    return toy->clients[1].cached_tokens;
}

static void earlier_turns_are_not_computed_again(void **state) {
    (void)state;
    Toy *toy = toy_create((Limits){.max_batch_tokens = 64, .max_requests = 8, .kv_pages = 8}, 2);
    scheduler_submit(toy->scheduler, toy_request(toy, 0, 20, 50));
    toy_drain(toy);
    assert_int_equal(continue_conversation(toy, 64, false, false), 48); /* its last row is needed */
    assert_int_equal(continue_conversation(toy, 70, false, false), 64);
    scheduler_submit(toy->scheduler, toy_request(toy, 2, 90, 1)); /* takes six of the eight pages */
    toy_drain(toy);
    assert_int_equal(continue_conversation(toy, 70, false, false), 32);
    assert_int_equal(continue_conversation(toy, 40, true, false), 0);
    assert_int_equal(continue_conversation(toy, 40, false, true), 0);
    toy_free(toy);
}

/* A token sees its own page and the one before. */
static Toy *windowed_toy_create(int window_pages, int stages) {
    return toy_create((Limits){.max_batch_tokens = 16,
                               .max_requests = 4,
                               .kv_pages = MOST_PAGES,
                               .window = 17,
                               .window_pages = window_pages},
                      stages);
}

static void windows_that_were_given_up_are_cached_while_there_is_room(void **state) {
    (void)state;
    Toy *toy = windowed_toy_create(20, 2);
    scheduler_submit(toy->scheduler, toy_request(toy, 0, 70, 20));
    toy_drain(toy);
    /* The longest goes first, because a shorter one would cache the window of the next. */
    for (int length = 90; length > 0; length--)
        assert_int_equal(continue_conversation(toy, length, false, false), (length - 1) / 16 * 16);
    toy_free(toy);
}

static void a_prefix_is_skipped_only_where_its_window_is_cached(void **state) {
    (void)state;
    Toy *toy = windowed_toy_create(3, 1);
    scheduler_submit(toy->scheduler, toy_request(toy, 0, 85, 5));
    toy_drain(toy);
    assert_int_equal(continue_conversation(toy, 90, false, false), 80);
    assert_int_equal(continue_conversation(toy, 40, false, false), 0);
    assert_int_equal(continue_conversation(toy, 40, false, false), 32);
    toy_free(toy);
}

static void a_long_prompt_leaves_the_end_of_a_conversation_cached(void **state) {
    (void)state;
    Toy *toy = windowed_toy_create(6, 1);
    scheduler_submit(toy->scheduler, toy_request(toy, 0, 85, 5));
    toy_drain(toy);
    scheduler_submit(toy->scheduler, toy_request(toy, 2, 90, 1)); /* It passes through six pages. */
    toy_drain(toy);
    assert_int_equal(continue_conversation(toy, 90, false, false), 80);
    toy_free(toy);
}

static void the_pages_for_all_let_every_request_run_at_once(void **state) {
    (void)state;
    Limits limits = {.max_batch_tokens = 16, .max_requests = 4, .window = 17};
    Toy *toy = windowed_toy_create(window_pages_for_all(&limits), 1);
    for (int id = 0; id < 4; id++) {
        toy_request(toy, id, 40, -1)->no_cache = true;
        scheduler_submit(toy->scheduler, &toy->clients[id].request);
    }
    for (int step = 0; step < 50; step++) {
        assert_true(toy_start_step(toy) && toy_finish_step(toy));
        assert_true(step < 15 || toy->step->count.rows == 4);
    }
    toy_drain(toy);
    assert_int_equal(toy->rows_computed, 4 * (CONTEXT - 1));
    toy_free(toy);
}

static Toy *recurrent_toy_create(int snapshots, int stages) {
    return toy_create(
        (Limits){
            .max_batch_tokens = 20, .max_requests = 1, .kv_pages = MOST_PAGES, .state_slots = 1 + snapshots},
        stages);
}

/* A prompt that has only its first `common` tokens from client 0. Returns those that were not computed. */
static int part_from_conversation(Toy *toy, int common) {
    Client *client = &toy->clients[1];
    Request *request = toy_request(toy, 1, CONTEXT - 6, 1);
    memcpy(client->tokens, toy->clients[0].tokens, common * sizeof(int32_t));
    client->tokens[common] = (toy->clients[0].tokens[common] + 1) % VOCABULARY;
    client->tokens[common + 1] = toy->started % VOCABULARY; /* so that it is like no earlier one */
    int before = toy->rows_computed;
    scheduler_submit(toy->scheduler, request);
    toy_drain(toy);
    check_ending(client);
    assert_int_equal(toy->rows_computed - before, request->prompt_count - client->cached_tokens);
    return client->cached_tokens;
}

static void the_next_turn_starts_from_a_snapshot(void **state) {
    (void)state;
    static const struct {
        int prompt, answer, common, skipped;
    } TURNS[] = {
        {40, 39, 79, 64}, /* It repeats the answer. */
        {40, 25, 65, 64}, /* The last row that was computed ended a page. */
        {40, 27, 61, 48}, /* A stop string has cut the answer short of its last whole page. */
        {40, 39, 40, 32}, /* The answer is rewritten. */
        {48, 31, 46, 32}, /* So are the prompt's last tokens. */
        {55, 24, 47, 32}, {56, 23, 48, 48},
    };
    for (size_t i = 0; i < COUNT_OF(TURNS); i++) {
        for (int stages = 1; stages <= MOST_STAGES; stages++) {
            Toy *toy = recurrent_toy_create(3, stages);
            scheduler_submit(toy->scheduler, toy_request(toy, 0, TURNS[i].prompt, TURNS[i].answer));
            toy_drain(toy);
            assert_int_equal(part_from_conversation(toy, TURNS[i].common), TURNS[i].skipped);
            toy_free(toy);
        }
    }
}

static void requests_come_to_skip_a_system_prompt(void **state) {
    (void)state;
    Toy *toy = recurrent_toy_create(3, 2);
    scheduler_submit(toy->scheduler, toy_request(toy, 0, 90, 1));
    toy_drain(toy);
    assert_int_equal(part_from_conversation(toy, 50), 0);
    for (int i = 0; i < 10; i++) /* Each leaves a snapshot of its own, but the one in use stays. */
        assert_int_equal(part_from_conversation(toy, 50), 48);
    toy_free(toy);
}

static void the_snapshot_that_has_been_idle_longest_goes_first(void **state) {
    (void)state;
    for (int strangers = 3; strangers <= 4; strangers++) {
        Toy *toy = recurrent_toy_create(4, 1);
        scheduler_submit(toy->scheduler, toy_request(toy, 0, 40, 1));
        toy_drain(toy);
        serve_strangers(toy, strangers);
        assert_int_equal(part_from_conversation(toy, 40), strangers < 4 ? 32 : 0);
        toy_free(toy);
    }
}

static void a_long_answer_takes_few_slots_and_keeps_its_prompts_snapshot(void **state) {
    (void)state;
    for (int snapshots = 2; snapshots < MOST_SLOTS; snapshots += 30) {
        Toy *toy = recurrent_toy_create(snapshots, 1);
        scheduler_submit(toy->scheduler, toy_request(toy, 0, 24, -1));
        toy_drain(toy);
        assert_int_equal(touched_slots(toy), 1 + MIN(snapshots, 3));
        assert_int_equal(part_from_conversation(toy, 24), 16);
        toy_free(toy);
    }
}

static void no_cache_neither_leaves_a_snapshot_nor_uses_one(void **state) {
    (void)state;
    Toy *toy = recurrent_toy_create(8, 1);
    toy_request(toy, 0, 40, 40)->no_cache = true;
    scheduler_submit(toy->scheduler, &toy->clients[0].request);
    toy_drain(toy);
    assert_int_equal(touched_slots(toy), 1);
    assert_int_equal(continue_conversation(toy, 75, false, false), 0);
    assert_int_equal(continue_conversation(toy, 75, true, false), 0);
    assert_int_equal(continue_conversation(toy, 75, false, false), 64);
    toy_free(toy);
}

static void a_request_that_overflows_leaves_no_snapshot(void **state) {
    (void)state;
    Toy *toy = recurrent_toy_create(8, 1);
    scheduler_submit(toy->scheduler, toy_request(toy, 0, 90, 1)); /* for the pages */
    toy_drain(toy);
    scheduler_submit(toy->scheduler, toy_request(toy, 0, 60, 1));
    while (toy_start_step(toy)) {
        toy->results[toy->finished % MOST_FLIGHTS][0].token = TOKEN_NOT_FINITE;
        toy_finish_step(toy);
    }
    assert_int_equal(toy->clients[0].end, EVENT_FAILED);
    assert_int_equal(continue_conversation(toy, 60, false, false), 0);
    toy_free(toy);
}

static void a_preempted_request_resumes_from_its_snapshot(void **state) {
    (void)state;
    Toy *toy =
        toy_create((Limits){.max_batch_tokens = 64, .max_requests = 2, .kv_pages = 8, .state_slots = 10}, 1);
    /* The first needs a fifth page at position 64. By then the second has computed 52 tokens. */
    scheduler_submit(toy->scheduler, toy_request(toy, 0, 20, 50));
    scheduler_submit(toy->scheduler, toy_request(toy, 1, 8, 60));
    toy_drain(toy);
    check_ending(&toy->clients[0]);
    check_ending(&toy->clients[1]);
    assert_int_equal(toy->rows_computed, 69 + 67 + (52 - 48));
    toy_free(toy);
}

static void requests_that_share_pages_do_not_overfill_a_step(void **state) {
    (void)state;
    Toy *toy = toy_create((Limits){.max_batch_tokens = 64, .max_requests = 8, .kv_pages = 16}, 1);
    for (int id = 0; id < 8; id++) {
        toy_request(toy, id, 83, 5)->sampling.presence_penalty = 1; /* so that steps carry its tokens */
        memmove(toy->clients[id].tokens, toy->clients[0].tokens, 80 * sizeof(int32_t));
        scheduler_submit(toy->scheduler, &toy->clients[id].request);
    }
    toy_drain(toy);
    for (int id = 0; id < 8; id++)
        check_ending(&toy->clients[id]);
    toy_free(toy);
}

static void every_stage_is_kept_busy(void **state) {
    (void)state;
    Toy *toy =
        toy_create((Limits){.max_batch_tokens = MOST_ROWS, .max_requests = 12, .kv_pages = MOST_PAGES}, 4);
    for (int id = 0; id < 12; id++)
        scheduler_submit(toy->scheduler, toy_request(toy, id, 40, 50));
    for (int step = 0; step < 100; step++) {
        while (toy_start_step(toy))
            assert_true(step < 20 || toy->step->count.rows == 3);
        bool is_decoding = toy->clients[0].count > 40;
        assert_int_equal(scheduler_steps_in_flight(toy->scheduler), is_decoding ? 4 : 5);
        toy_finish_step(toy);
    }
    scheduler_cancel_all(toy->scheduler);
    for (int id = 0; id < 12; id++)
        toy->clients[id].cancelled = true;
    assert_false(toy_start_step(toy));
    toy_drain(toy);
    toy_free(toy);
}

static void a_long_prompt_delays_a_stream_by_one_chunk_at_most(void **state) {
    (void)state;
    Toy *toy = toy_create((Limits){.max_batch_tokens = 16, .max_requests = 2, .kv_pages = MOST_PAGES}, 1);
    scheduler_submit(toy->scheduler, toy_request(toy, 0, 3, 20));
    assert_true(toy_start_step(toy) && toy_finish_step(toy));
    scheduler_submit(toy->scheduler, toy_request(toy, 1, 90, 1));
    for (int step = 1; step <= 6; step++) {
        assert_true(toy_start_step(toy) && toy_finish_step(toy));
        assert_int_equal(toy->clients[0].count, 3 + 1 + step);
    }
    assert_true(toy->clients[1].ended);
    toy_drain(toy);
    toy_free(toy);
}

static void a_bad_request_fails_alone_and_at_once(void **state) {
    (void)state;
    Toy *toy = toy_create((Limits){.max_batch_tokens = 64, .max_requests = 8, .kv_pages = 20}, 1);
    static const char *const CAUSES[] = {
        "empty", "--max-input-tokens", "--max-context", "outside the vocabulary", "top_logprobs", "top_p"};
    toy_request(toy, 0, 0, 1);
    toy_request(toy, 1, CONTEXT - 5, 1);
    toy_request(toy, 2, 10, CONTEXT - 9);
    toy_request(toy, 3, 10, 1);
    toy->clients[3].tokens[9] = VOCABULARY;
    toy_request(toy, 4, 10, 1)->top_logprobs = MAX_TOP_LOGPROBS + 1;
    toy_request(toy, 5, 10, 1)->sampling.top_p = 0;
    scheduler_submit(toy->scheduler, toy_request(toy, 6, 10, 5));
    for (size_t id = 0; id < COUNT_OF(CAUSES); id++) {
        scheduler_submit(toy->scheduler, &toy->clients[id].request);
        assert_refused(toy->clients[id].end != EVENT_FAILED, toy->clients[id].error, CAUSES[id]);
    }
    scheduler_submit(toy->scheduler, toy_request(toy, 7, 10, 5));
    require(toy_start_step(toy));
    toy->results[0][1].token = TOKEN_NOT_FINITE;
    toy_drain(toy);
    check_ending(&toy->clients[6]);
    assert_non_null(strstr(toy->clients[7].error.message, "overflowed"));
    toy_free(toy);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_request_gets_its_own_answer_under_any_limits),
        cmocka_unit_test(running_out_of_pages_preempts_and_loses_nothing),
        cmocka_unit_test(earlier_turns_are_not_computed_again),
        cmocka_unit_test(every_window_holds_its_own_pages_under_any_limits),
        cmocka_unit_test(windows_that_were_given_up_are_cached_while_there_is_room),
        cmocka_unit_test(a_prefix_is_skipped_only_where_its_window_is_cached),
        cmocka_unit_test(a_long_prompt_leaves_the_end_of_a_conversation_cached),
        cmocka_unit_test(the_pages_for_all_let_every_request_run_at_once),
        cmocka_unit_test(every_request_starts_from_its_own_state_under_any_limits),
        cmocka_unit_test(the_next_turn_starts_from_a_snapshot),
        cmocka_unit_test(requests_come_to_skip_a_system_prompt),
        cmocka_unit_test(the_snapshot_that_has_been_idle_longest_goes_first),
        cmocka_unit_test(a_long_answer_takes_few_slots_and_keeps_its_prompts_snapshot),
        cmocka_unit_test(no_cache_neither_leaves_a_snapshot_nor_uses_one),
        cmocka_unit_test(a_request_that_overflows_leaves_no_snapshot),
        cmocka_unit_test(a_preempted_request_resumes_from_its_snapshot),
        cmocka_unit_test(requests_that_share_pages_do_not_overfill_a_step),
        cmocka_unit_test(every_stage_is_kept_busy),
        cmocka_unit_test(a_long_prompt_delays_a_stream_by_one_chunk_at_most),
        cmocka_unit_test(a_bad_request_fails_alone_and_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
