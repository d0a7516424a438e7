/* Who the scheduler serves first, and what it keeps apart. */
#include "tests/unit/toy.h"

static void step(Toy *toy) {
    assert_true(toy_start_step(toy) && toy_finish_step(toy));
}

static bool has_answered(const Client *client) {
    return client->count > client->request.prompt_count;
}

static void submit(Toy *toy, int id, int prompt, int max_tokens, uint64_t client, int priority) {
    Request *request = toy_request(toy, id, prompt, max_tokens);
    request->client = client;
    request->priority = priority;
    request->no_cache = true;
    scheduler_submit(toy->scheduler, request);
}

static void a_short_prompt_does_not_wait_for_long_ones(void **state) {
    (void)state;
    Toy *toy = toy_create((Limits){.max_batch_tokens = 8, .max_requests = 8, .kv_pages = MOST_PAGES}, 1);
    for (int id = 0; id < 3; id++)
        submit(toy, id, 90, 1, 0, 0);
    step(toy);
    submit(toy, 3, 2, 1, 0, 0);
    step(toy);
    assert_true(has_answered(&toy->clients[3]));
    toy_drain(toy);
    toy_free(toy);
}

static void short_prompts_leave_a_long_one_half_of_each_step(void **state) {
    (void)state;
    Toy *toy = toy_create((Limits){.max_batch_tokens = 8, .max_requests = 8, .kv_pages = MOST_PAGES}, 1);
    submit(toy, 0, 88, 1, 0, 0);
    step(toy);
    for (int id = 1; id <= 20; id++) {
        submit(toy, id, 4, 1, 0, 0);
        step(toy);
        assert_int_equal(has_answered(&toy->clients[0]), id == 20);
    }
    toy_free(toy);
}

static void a_turn_that_is_mostly_cached_counts_as_short(void **state) {
    (void)state;
    Toy *toy = toy_create((Limits){.max_batch_tokens = 8, .max_requests = 8, .kv_pages = MOST_PAGES}, 1);
    scheduler_submit(toy->scheduler, toy_request(toy, 0, 82, 1));
    toy_drain(toy);
    submit(toy, 1, 70, 1, 0, 0);
    step(toy);
    scheduler_submit(toy->scheduler, toy_request(toy, 0, 84, 1));
    step(toy);
    assert_true(has_answered(&toy->clients[0]));
    toy_free(toy);
}

static void streams_take_turns_where_a_step_has_only_some(void **state) {
    (void)state;
    Toy *toy = toy_create((Limits){.max_batch_tokens = 64, .max_requests = 8, .kv_pages = MOST_PAGES}, 4);
    for (int id = 0; id < 8; id++)
        submit(toy, id, 2, 50, 0, 0);
    for (int i = 0; i < 1 + 4 * 10; i++) /* Each step is back before the next starts. */
        step(toy);
    for (int id = 0; id < 8; id++)
        assert_int_equal(toy->clients[id].count, 2 + 1 + 10);
    toy_free(toy);
}

/* With one place, returns the ids in the order in which they were served, as digits. */
static int order_served(Toy *toy, int count) {
    int order = 0;
    for (bool seen[REQUESTS] = {0}; toy_start_step(toy);) {
        toy_finish_step(toy);
        for (int id = 1; id <= count; id++) {
            order = toy->clients[id].ended && !seen[id] ? order * 10 + id : order;
            seen[id] = toy->clients[id].ended;
        }
    }
    return order;
}

static void clients_take_turns(void **state) {
    (void)state;
    Toy *toy = toy_create((Limits){.max_batch_tokens = 8, .max_requests = 1, .kv_pages = MOST_PAGES}, 1);
    static const uint64_t CLIENTS[] = {0, 10, 10, 10, 10, 20, 20, 30};
    for (int id = 1; id <= 7; id++)
        submit(toy, id, 4, 2, CLIENTS[id], 0);
    assert_int_equal(order_served(toy, 7), 1572634);
    toy_free(toy);
}

/* Each of them sends its next request when its last has ended, so the queue is never without a newcomer. */
static void newcomers_hold_up_a_batch_for_only_a_round(void **state) {
    (void)state;
    enum { BATCH = 5 };
    for (int others = 1; others <= 4; others++) {
        Toy *toy = toy_create((Limits){.max_batch_tokens = 8, .max_requests = 1, .kv_pages = MOST_PAGES}, 1);
        for (int id = 0; id < BATCH + others; id++)
            submit(toy, id, 4, 1, id < BATCH ? 0 : id, 0);
        int served = 0;
        for (int i = 0; i < BATCH * (1 + others); i++) {
            step(toy);
            for (int id = BATCH; id < BATCH + others; id++) {
                served += toy->clients[id].ended;
                if (toy->clients[id].ended)
                    submit(toy, id, 4, 1, id, 0);
            }
        }
        assert_true(toy->clients[BATCH - 1].ended);
        assert_int_equal(served, BATCH * others);
        toy_free(toy);
    }
}

static void the_turns_of_one_priority_do_not_count_in_another(void **state) {
    (void)state;
    Toy *toy = toy_create((Limits){.max_batch_tokens = 8, .max_requests = 1, .kv_pages = MOST_PAGES}, 1);
    for (int id = 1; id <= 4; id++) {
        submit(toy, id, 4, 1, 10, 0);
        submit(toy, 10 + id, 4, 1, 20, -1);
    }
    for (int id = 1; id <= 4; id++)
        step(toy);
    submit(toy, 5, 4, 1, 30, 0);
    assert_int_equal(order_served(toy, 5), 15234);
    toy_free(toy);
}

static void a_lower_priority_goes_first(void **state) {
    (void)state;
    Toy *toy = toy_create((Limits){.max_batch_tokens = 8, .max_requests = 1, .kv_pages = MOST_PAGES}, 1);
    static const int PRIORITIES[] = {0, 5, 0, -1, 0, -1};
    for (int id = 1; id <= 5; id++)
        submit(toy, id, 4, 2, 0, PRIORITIES[id]);
    assert_int_equal(order_served(toy, 5), 35241);
    toy_free(toy);
}

static void the_highest_priority_number_is_preempted(void **state) {
    (void)state;
    Toy *toy = toy_create((Limits){.max_batch_tokens = 64, .max_requests = 2, .kv_pages = 6}, 1);
    submit(toy, 1, 4, -1, 0, 1);
    step(toy);
    submit(toy, 2, 4, -1, 0, 0);
    assert_int_equal(order_served(toy, 2), 21);
    toy_free(toy);
}

static void prompts_hold_up_a_stream_for_a_bounded_time(void **state) {
    (void)state;
    Toy *toy =
        toy_create((Limits){.max_batch_tokens = MOST_ROWS, .max_requests = 12, .kv_pages = MOST_PAGES}, 1);
    toy->seconds_a_row = 1.0 / 64;
    scheduler_bound_gaps(toy->scheduler, 1);
    for (int id = 0; id < 3; id++) /* With no stream to hold up, a step is as large as it may be. */
        submit(toy, id, 85, id == 0 ? 10 : 1, 0, 0);
    step(toy);
    assert_int_equal(toy->step->count.rows, 3 * 85);
    for (int id = 3; id < 9; id++)
        submit(toy, id, 90, 1, 0, 0);
    for (int i = 0; i < 8; i++) {
        step(toy);
        assert_int_equal(toy->step->count.rows, 64);
    }
    toy_free(toy);
}

static void a_cancelled_prompt_keeps_the_pages_that_it_finished(void **state) {
    (void)state;
    static const Limits KINDS[] = {{0}, {.window = 17, .window_pages = 8}, {.state_slots = 4}};
    for (size_t i = 0; i < COUNT_OF(KINDS); i++) {
        Limits limits = KINDS[i];
        limits.max_batch_tokens = 18;
        limits.max_requests = 1;
        limits.kv_pages = MOST_PAGES;
        Toy *toy = toy_create(limits, 2);
        scheduler_submit(toy->scheduler, toy_request(toy, 0, 90, 1));
        step(toy);
        step(toy);
        assert_true(toy_start_step(toy));
        scheduler_cancel(toy->scheduler, 0);
        toy_drain(toy);
        scheduler_submit(toy->scheduler, toy_request(toy, 0, 90, 1));
        toy_drain(toy);
        check_ending(&toy->clients[0]);
        assert_int_equal(toy->clients[0].cached_tokens, 48);
        toy_free(toy);
    }
}

static void cache_spaces_share_no_page(void **state) {
    (void)state;
    static const Limits KINDS[] = {{0}, {.window = 17, .window_pages = 30}, {.state_slots = 12}};
    static const struct {
        uint64_t space;
        int cached;
    } TURNS[] = {{0, 0}, {1, 0}, {2, 0}, {1, 32}, {0, 32}, {2, 32}};
    for (size_t i = 0; i < COUNT_OF(KINDS); i++) {
        Limits limits = KINDS[i];
        limits.max_batch_tokens = 64;
        limits.max_requests = 1;
        limits.kv_pages = MOST_PAGES;
        Toy *toy = toy_create(limits, 1);
        for (size_t turn = 0; turn < COUNT_OF(TURNS); turn++) {
            toy_request(toy, 0, 44, 1)->cache_space = TURNS[turn].space;
            scheduler_submit(toy->scheduler, &toy->clients[0].request);
            toy_drain(toy);
            assert_int_equal(toy->clients[0].cached_tokens, TURNS[turn].cached);
        }
        toy_free(toy);
    }
}

/* With no allowance, constraints pass one token or make one mask before each step. Later the odd clients
 * are replayed, as after a failover. */
static void constraints_that_lag_hold_up_only_their_own_requests(void **state) {
    (void)state;
    enum { CONSTRAINED = 6, FREE = CONSTRAINED, PROMPT = 4, TOKENS = 20 };
    for (int stages = 1; stages <= 3; stages++) {
        Toy *toy =
            toy_create((Limits){.max_batch_tokens = 32, .max_requests = 8, .kv_pages = MOST_PAGES}, stages);
        scheduler_bound_steering(toy->scheduler, 0);
        toy_add_oracle(toy, 4);
        for (int id = 0; id <= FREE; id++) {
            toy_request(toy, id, PROMPT, TOKENS)->ignore_eos = true;
            if (id != FREE)
                toy_constrain(toy, id);
            scheduler_submit(toy->scheduler, &toy->clients[id].request);
        }
        for (int i = 0; i < TOKENS; i++)
            if (toy_start_step(toy))
                toy_finish_step(toy);
        check_ending(&toy->clients[FREE]);
        int made = 0;
        for (int id = 0; id < CONSTRAINED; id++)
            made += toy->clients[id].count - PROMPT;
        assert_in_range(made, 1, TOKENS);

        for (int id = 1; id < CONSTRAINED; id += 2) {
            scheduler_cancel(toy->scheduler, (uint64_t)id);
            toy->clients[id].request.token_count = toy->clients[id].count;
            toy_constrain(toy, id);
            scheduler_submit(toy->scheduler, &toy->clients[id].request);
        }
        while (toy_start_step(toy) || toy_finish_step(toy) || !scheduler_is_idle(toy->scheduler))
            continue;
        for (int id = 0; id < CONSTRAINED; id++)
            check_ending(&toy->clients[id]);
        toy_free(toy);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_short_prompt_does_not_wait_for_long_ones),
        cmocka_unit_test(short_prompts_leave_a_long_one_half_of_each_step),
        cmocka_unit_test(a_turn_that_is_mostly_cached_counts_as_short),
        cmocka_unit_test(streams_take_turns_where_a_step_has_only_some),
        cmocka_unit_test(clients_take_turns),
        cmocka_unit_test(newcomers_hold_up_a_batch_for_only_a_round),
        cmocka_unit_test(the_turns_of_one_priority_do_not_count_in_another),
        cmocka_unit_test(a_lower_priority_goes_first),
        cmocka_unit_test(the_highest_priority_number_is_preempted),
        cmocka_unit_test(prompts_hold_up_a_stream_for_a_bounded_time),
        cmocka_unit_test(a_cancelled_prompt_keeps_the_pages_that_it_finished),
        cmocka_unit_test(cache_spaces_share_no_page),
        cmocka_unit_test(constraints_that_lag_hold_up_only_their_own_requests),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
