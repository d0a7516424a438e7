/* Requests outlive their replicas; and routing, the queue's limit and drains. */
#include "tests/unit/cluster.h"

#include <stdio.h>

static Answer answer;

static bool has_ended(const Answer *one) {
    return one->last.kind == LLM_EVENT_DONE || one->last.kind == LLM_EVENT_FAILED;
}

/* Each position of an id_request comes once and in order, from `position` on. Returns the next. */
static int follow(int position, int end) {
    for (; position < end; position++) {
        const LlmEvent *event = take_event();
        assert_int_equal(event->kind, position < 3 ? LLM_EVENT_PROMPT_TOKEN : LLM_EVENT_TOKEN);
        assert_int_equal(event->position, position);
        assert_int_equal(event->token.id, 11 + position % 3);
    }
    return position;
}

static void replace_replica(int signal_number, const char *step_ms) {
    end_process(cluster.replica, signal_number);
    start_replica("--step-ms", step_ms);
    wait_for(count_in_log(cluster.replica, "submit"));
}

static void a_stream_survives_any_number_of_deaths_while_it_advances(void **state) {
    start_cluster("5");
    LlmRequest request = id_request(LLM_REST_OF_CONTEXT);
    request.prompt_logprobs = true;
    request.has_seed = true;
    request.seed = UINT64_MAX;
    submit(&request, &answer);
    int position = follow(1, 10);
    for (int round = 0; round < 4; round++) {
        replace_replica(round == 3 ? SIGTERM : SIGKILL, "5");
        assert_int_equal(count_in_log(cluster.replica, "seed=18446744073709551615"), 1);
        ask_status();
        for (const LlmEvent *event; (event = llm_next(cluster.client, 0));)
            assert_int_equal(event->position, position++);
        position = follow(position, position + 3);
    }
    assert_int_equal(ask_status()->failovers, 4);
}

static void a_replay_keeps_the_seed_and_does_not_score_the_prompt_twice(void **state) {
    start_cluster("600000");
    Process *first = cluster.replica;
    LlmRequest request = id_request(4);
    request.prompt_logprobs = true;
    submit(&request, &answer);
    follow(1, 3);
    replace_replica(SIGKILL, "0");
    follow(3, 7);
    assert_int_equal(take_event()->finish, LLM_FINISH_LENGTH);
    char seed[64];
    snprintf(seed, sizeof seed, "seed=%llu ", (unsigned long long)answer.last.seed);
    assert_true(count_in_log(first, seed) && count_in_log(cluster.replica, seed));
}

static void text_and_stop_strings_carry_on_across_a_death(void **state) {
    start_cluster("0");
    LlmRequest request = text_request("Once upon a time, ünder a trée ", 100);
    request.stop = (const char *[]){"trée Once upon a time, ü"};
    request.stop_count = 1;
    Answer undisturbed = ask(request);
    assert_int_equal(undisturbed.last.finish, LLM_FINISH_STOP_SEQUENCE);
    end_process(cluster.replica, SIGTERM);
    start_replica("--pause-at", "5");
    submit(&request, &answer);
    while (answer.count < 5)
        take_event();
    replace_replica(SIGKILL, "0");
    take_all_events();
    assert_string_equal(answer.text, undisturbed.text);
    assert_int_equal(answer.last.generated_tokens, undisturbed.last.generated_tokens);
}

static void the_rest_of_the_context_is_that_of_the_first_replica(void **state) {
    start_coordinator();
    Process *small = start_replica("--context", "20", "--pause-at", "5");
    connect_client();
    start_streaming(&answer);
    start_replica(NULL);
    end_process(small, SIGKILL);
    take_all_events();
    assert_int_equal(answer.count, 17);
}

static void an_answer_is_never_continued_by_another_model(void **state) {
    start_cluster("5");
    start_streaming(&answer);
    end_process(cluster.replica, SIGKILL);
    start_replica("--dtype", "int8");
    take_all_events();
    expect_failure(answer, LLM_ERROR_RUNTIME, "another model or dtype");
    expect_served();
}

/* Replicas that differ only in some weights look alike until they have loaded. */
static void an_answer_is_never_continued_by_other_weights(void **state) {
    start_coordinator();
    start_replica("--weights", "1", "--pause-at", "1");
    connect_client();
    start_streaming(&answer);
    end_process(cluster.replica, SIGKILL);
    start_replica("--weights", "1", "--pause-at", "2");
    assert_int_equal(take_event()->kind, LLM_EVENT_TOKEN);

    end_process(cluster.replica, SIGKILL);
    wait_for(ask_status()->replica_count == 0);
    Answer unbegun;
    LlmRequest request = id_request(4);
    submit(&request, &unbegun);
    start_replica("--weights", "2");
    take_all_events();
    expect_failure(answer, LLM_ERROR_RUNTIME, "another model");
    assert_int_equal(answer.count, 2);
    assert_true(unbegun.count == 4 && unbegun.last.finish == LLM_FINISH_LENGTH);
}

static void a_poison_request_is_tried_alone_and_fails_alone(void **state) {
    static const int32_t POISON[] = {POISON_ID};
    Answer innocent[3], bystander;
    start_coordinator();
    connect_client();
    LlmRequest request = id_request(1), harmless = id_request(40);
    request.prompt_ids = POISON;
    request.prompt_id_count = 1;
    submit(&harmless, &innocent[0]);
    submit(&request, &answer);
    submit(&harmless, &innocent[1]);
    submit(&harmless, &innocent[2]);
    ask_status();
    for (int death = 0; death < 2; death++) {
        start_replica("--gather", "4");
        expect_exit(cluster.replica, 128 + SIGKILL, "poisoned among 4");
        wait_for(ask_status()->replica_count == 0);
    }
    submit(&harmless, &bystander);
    expect_exit(start_replica(NULL), 128 + SIGKILL, "poisoned among 1");
    while (!has_ended(&answer))
        take_event();
    expect_failure(answer, LLM_ERROR_RUNTIME, "3 replicas in a row went down with it");
    start_replica(NULL);
    take_all_events();
    for (int i = 0; i < 4; i++) {
        const Answer *one = i < 3 ? &innocent[i] : &bystander;
        assert_int_equal(one->count, 40);
        for (int at = 0; at < 40; at++)
            assert_int_equal(one->ids[at], 11 + at % 3);
    }
}

/* ---- Routing ---- */

static LlmRequest long_request(int32_t first, size_t count, int max_tokens) {
    static int32_t ids[96];
    for (int32_t i = 0; i < (int32_t)COUNT_OF(ids); i++)
        ids[i] = first + i % 8;
    LlmRequest request = id_request(max_tokens);
    request.prompt_ids = ids;
    request.prompt_id_count = count;
    return request;
}

static void start_two_replicas(Process *replicas[2], const char *step_ms) {
    start_cluster(step_ms);
    replicas[0] = cluster.replica;
    replicas[1] = start_replica("--step-ms", step_ms);
    wait_for(count_replicas(LLM_REPLICA_READY) == 2);
}

static void a_conversation_stays_where_it_is_cached(void **state) {
    Process *replicas[2];
    start_two_replicas(replicas, "0");
    ask(long_request(100, 8, 24)); /* only the answer completes a page */
    assert_int_equal(ask(long_request(100, 40, 1)).last.cached_tokens, 32);
    ask(long_request(100, 64, 1));
    assert_int_equal(count_in_log(replicas[0], "submit"), 3);

    LlmRequest uncached = long_request(100, 64, 1);
    uncached.no_cache = true;
    assert_int_equal(ask(uncached).last.cached_tokens, 0);
    assert_int_equal(count_in_log(replicas[1], "submit"), 1);

    /* The replicas take turns, and twelve pages pass through each cache of nine. */
    for (int32_t first = 200; first <= 500; first += 100)
        ask(long_request(first, 96, 1));
    ask(id_request(1));
    assert_int_equal(count_in_log(replicas[0], "submit"), 6);
    ask(long_request(100, 64, 1));
    assert_int_equal(count_in_log(replicas[1], "submit"), 4);
}

static void load_outweighs_a_cached_prefix(void **state) {
    static Answer answers[5];
    Process *replicas[2];
    start_two_replicas(replicas, "100");
    LlmRequest request = long_request(100, 32, LLM_REST_OF_CONTEXT);
    for (size_t i = 0; i < COUNT_OF(answers); i++)
        submit(&request, &answers[i]);
    assert_int_equal(ask_status()->replicas[0]->active_requests, 4);
    assert_int_equal(cluster.status->replicas[1]->active_requests, 1);
    wait_for(ask_status()->replicas[0]->kv_pages_used == 4);
}

/* ---- Limits and drains ---- */

static void a_full_queue_refuses_at_once(void **state) {
    static Answer answers[16 + 2];
    start_coordinator_with("--max-queue", "2");
    start_replica("--step-ms", "100");
    connect_client();
    wait_for(count_replicas(LLM_REPLICA_READY));
    LlmRequest request = id_request(LLM_REST_OF_CONTEXT);
    for (size_t i = 0; i < COUNT_OF(answers); i++)
        submit(&request, &answers[i]);
    expect_failure(ask(request), LLM_ERROR_RUNTIME, "at most 2 requests may wait (--max-queue)");
    assert_int_equal(llm_in_flight(cluster.client), COUNT_OF(answers));
    llm_cancel(cluster.client, 1);
    submit(&request, &answer);
    assert_int_equal(ask_status()->waiting_requests, 2);
}

static void sigterm_lets_answers_end_even_through_a_failover(void **state) {
    start_coordinator();
    start_replica("--pause-at", "5");
    connect_client();
    LlmRequest request = id_request(30);
    submit(&request, &answer);
    take_event();
    kill(cluster.coordinator->pid, SIGTERM);
    wait_for(ask_status()->draining);
    expect_failure(ask(id_request(1)), LLM_ERROR_RUNTIME, "shutting down");
    replace_replica(SIGKILL, "0");
    take_all_events();
    assert_true(answer.count == 30 && answer.last.finish == LLM_FINISH_LENGTH);
    assert_int_equal(end_process(cluster.coordinator, 0), 0);
}

static void a_drain_has_a_deadline(void **state) {
    start_coordinator_with("--drain-timeout", "0.3");
    start_replica("--step-ms", "5");
    connect_client();
    start_streaming(&answer);
    assert_int_equal(end_process(cluster.coordinator, SIGTERM), 0);
    take_all_events();
    expect_failure(answer, LLM_ERROR_RUNTIME, "the coordinator was stopped");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cluster_test(a_stream_survives_any_number_of_deaths_while_it_advances),
        cluster_test(a_replay_keeps_the_seed_and_does_not_score_the_prompt_twice),
        cluster_test(text_and_stop_strings_carry_on_across_a_death),
        cluster_test(the_rest_of_the_context_is_that_of_the_first_replica),
        cluster_test(an_answer_is_never_continued_by_another_model),
        cluster_test(an_answer_is_never_continued_by_other_weights),
        cluster_test(a_poison_request_is_tried_alone_and_fails_alone),
        cluster_test(a_conversation_stays_where_it_is_cached),
        cluster_test(load_outweighs_a_cached_prefix),
        cluster_test(a_full_queue_refuses_at_once),
        cluster_test(sigterm_lets_answers_end_even_through_a_failover),
        cluster_test(a_drain_has_a_deadline),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
