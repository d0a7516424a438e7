/* What a program sees through libllmclient when nothing breaks. The replica repeats the prompt. */
#include "tests/unit/cluster.h"

#include <math.h>
#include <sys/time.h>

static void tokens_stream_in_order_with_their_scores(void **state) {
    start_cluster("0");
    Answer answer;
    LlmRequest request = id_request(5);
    request.top_logprobs = 20;
    request.prompt_logprobs = true;
    assert_int_equal(submit(&request, &answer), 1);
    for (int position = 1; position < 8; position++) {
        const LlmEvent *event = take_event();
        assert_int_equal(event->kind, position < 3 ? LLM_EVENT_PROMPT_TOKEN : LLM_EVENT_TOKEN);
        assert_int_equal(event->id, 1);
        assert_int_equal(event->position, position);
        assert_int_equal(event->token.id, 11 + position % 3);
        assert_true(event->token.logprob == -0.125f * (float)position);
        assert_int_equal(event->top_count, 20);
        assert_true(event->top[19].id == 19 && event->top[19].logprob == -19);
    }
    const LlmEvent *done = take_event();
    assert_string_equal(llm_finish_name(done->finish), "length");
    assert_int_equal(done->prompt_tokens, 3);
    assert_int_equal(done->generated_tokens, 5);
    assert_null(llm_next(cluster.client, -1));
}

static void text_comes_back_whole(void **state) {
    static const char PROMPT[] = "Zoë saw 猫 and 🦊.";
    start_cluster("0");
    Answer scored = ask(text_request(PROMPT, 0));
    assert_int_equal(scored.count, 0);
    assert_string_equal(ask(text_request(PROMPT, scored.last.prompt_tokens)).text, PROMPT);
}

static void stop_strings_end_the_text_and_free_the_replica(void **state) {
    start_cluster("1");
    LlmRequest request = text_request("One day, the cat ran home.", LLM_REST_OF_CONTEXT);
    request.stop = (const char *[]){"never", "at ra"};
    request.stop_count = 2;
    Answer answer = ask(request);
    assert_string_equal(answer.text, "One day, the c");
    assert_int_equal(answer.last.finish, LLM_FINISH_STOP_SEQUENCE);
    wait_for(count_in_log(cluster.replica, "cancel") == 1);

    request.stop = (const char *[]){"never", "home.!"}; /* its start is held back until the end */
    request.max_tokens = answer.last.prompt_tokens;
    answer = ask(request);
    assert_string_equal(answer.text, request.prompt);
    assert_int_equal(answer.last.finish, LLM_FINISH_LENGTH);
}

static void the_end_of_sequence_stops_unless_ignored(void **state) {
    start_cluster("0");
    LlmRequest request = id_request(9);
    request.prompt_ids = (int32_t[]){11, EOS_ID, 13};
    Answer answer = ask(request);
    assert_true(answer.count == 2 && answer.last.finish == LLM_FINISH_EOS_TOKEN);
    request.ignore_eos = true;
    assert_int_equal(ask(request).count, 9);
}

static void sampling_reaches_the_replica_with_a_seed(void **state) {
    start_cluster("0");
    LlmRequest request = id_request(1);
    assert_true(ask(request).last.seed != ask(request).last.seed);
    request.has_seed = true;
    request.seed = UINT64_MAX;
    request.choice = 2;
    request.top_k = 3;
    request.temperature = 0.5f;
    request.top_p = 0.25f;
    request.typical_p = 0.75f;
    request.repetition_penalty = 1.5f;
    request.frequency_penalty = -1;
    request.presence_penalty = 2;
    assert_true(ask(request).last.seed == UINT64_MAX);
    assert_true(count_in_log(cluster.replica, "seed=18446744073709551615 choice=2 top_k=3 temperature=0.5 "
                                              "top_p=0.25 penalties=1.5,-1,2\n  typical_p=0.75 "));
}

/* What a program that was built against version 0.1 passes. */
typedef struct {
    size_t size;
    void *user;
    const char *prompt;
    size_t prompt_size;
    const int32_t *prompt_ids;
    size_t prompt_id_count;
    int max_tokens, timeout_ms;
    float repetition_penalty, frequency_penalty, presence_penalty, temperature;
    int top_k;
    float top_p;
    uint64_t seed;
    bool has_seed;
    uint32_t choice;
    const char *const *stop;
    size_t stop_count;
    bool ignore_eos;
    int top_logprobs;
    bool prompt_logprobs, no_cache;
    const char *messages;
} FirstRequest;

static void the_first_layout_of_a_request_still_works(void **state) {
    start_cluster("0");
    Answer answer = {0};
    FirstRequest first = {sizeof first,
                          &answer,
                          "Once upon a time",
                          .max_tokens = 5,
                          .repetition_penalty = 1,
                          .top_p = 1,
                          .stop = (const char *[]){" a"},
                          .stop_count = 1};
    LlmRequest request;
    memset(&request, 0xff, sizeof request); /* none of what follows it may be read */
    memcpy(&request, &first, sizeof first);
    assert_ok(llm_submit(cluster.client, &request, &cluster.error), cluster.error);
    take_all_events();
    assert_string_equal(answer.text, "Once upon");
    assert_true(count_in_log(cluster.replica, "typical_p=1 "));
}

static void many_requests_keep_their_own_answers(void **state) {
    static Answer answers[3000];
    start_cluster("0");
    for (int i = 0; i < (int)COUNT_OF(answers); i++) {
        LlmRequest request = id_request(1 + i % 7);
        request.prompt_ids = (int32_t[]){i, i + 1, i + 2};
        submit(&request, &answers[i]);
    }
    ask_status(); /* must keep the events that come meanwhile */
    assert_int_equal(llm_in_flight(cluster.client), COUNT_OF(answers));
    take_all_events();
    for (int i = 0; i < (int)COUNT_OF(answers); i++) {
        assert_int_equal(answers[i].count, 1 + i % 7);
        for (int k = 0; k < answers[i].count; k++)
            assert_int_equal(answers[i].ids[k], i + k % 3);
    }
}

static void cancelling_ends_one_request(void **state) {
    start_cluster("5");
    Answer kept, cancelled;
    start_streaming(&kept);
    uint64_t id = start_streaming(&cancelled);
    llm_cancel(cluster.client, id);
    llm_cancel(cluster.client, id);
    llm_cancel(cluster.client, 999);
    while (llm_in_flight(cluster.client) == 2)
        take_event();
    assert_int_equal(cancelled.last.finish, LLM_FINISH_CANCELLED);
    assert_int_equal(cancelled.last.generated_tokens, cancelled.count);
    assert_int_equal(take_event()->kind, LLM_EVENT_TOKEN);
    wait_for(count_in_log(cluster.replica, "cancel") == 1);
}

static void timeouts_cover_waiting_and_running(void **state) {
    start_coordinator();
    connect_client();
    LlmRequest request = id_request(LLM_REST_OF_CONTEXT);
    request.timeout_ms = 300;
    expect_failure(ask(request), LLM_ERROR_RUNTIME, "timed out after 300 ms, while waiting");
    start_replica("--step-ms", "5");
    expect_served();
    expect_failure(ask(request), LLM_ERROR_RUNTIME, "timed out after 300 ms");
    wait_for(count_in_log(cluster.replica, "cancel") == 1);
}

static void ignore_signal(int number) {
}

static void waiting_ends_at_its_limit_or_a_signal(void **state) {
    start_coordinator();
    connect_client();
    Answer answer;
    LlmRequest request = id_request(1);
    uint64_t id = submit(&request, &answer);
    assert_null(llm_next(cluster.client, 0));
    assert_null(llm_next(cluster.client, 20));
    signal(SIGALRM, ignore_signal);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 50000}, {0, 50000}}, NULL);
    const LlmEvent *event = llm_next(cluster.client, -1);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    assert_null(event);
    llm_cancel(cluster.client, id);
    assert_int_equal(take_event()->finish, LLM_FINISH_CANCELLED);
}

#define expect_refusal(field, value, words)               \
    do {                                                  \
        LlmRequest bad = id_request(1);                   \
        bad.field = (value);                              \
        expect_failure(ask(bad), LLM_ERROR_INPUT, words); \
    } while (0)

static void a_bad_request_fails_alone(void **state) {
    start_cluster("5");
    Answer bystander;
    start_streaming(&bystander);
    expect_refusal(prompt, "too", "both");
    expect_refusal(prompt_id_count, 0, "empty");
    expect_refusal(prompt_ids, ((int32_t[]){1, -1, 1}), "the id -1");
    expect_refusal(prompt_ids, ((int32_t[]){1, 1, FAKE_VOCABULARY}), "the id 5000");
    expect_refusal(max_tokens, -2, "max_tokens is -2");
    expect_refusal(max_tokens, INT32_MAX, "do not fit");
    expect_refusal(temperature, NAN, "temperature");
    expect_refusal(top_logprobs, 21, "top_logprobs is 21");
    expect_failure(ask(text_request("\xff", 1)), LLM_ERROR_INPUT, "UTF-8");
    LlmRequest request = id_request(1);
    request.stop = (const char *[]){""};
    request.stop_count = 1;
    expect_failure(ask(request), LLM_ERROR_INPUT, "empty");
    request = id_request(1);
    request.prompt_ids = (int32_t[]){FAILING_ID, 1, 1};
    expect_failure(ask(request), LLM_ERROR_RUNTIME, "the logits are not finite");
    assert_int_equal(take_event()->kind, LLM_EVENT_TOKEN);
    assert_int_equal(count_in_log(cluster.replica, "submit"), 2);
}

#define expect_unsent(field, value, words)                                     \
    do {                                                                       \
        LlmRequest bad = text_request("a", 1);                                 \
        bad.field = (value);                                                   \
        assert_int_equal(llm_submit(cluster.client, &bad, &cluster.error), 0); \
        expect_error(&cluster.error, LLM_ERROR_INPUT, words);                  \
    } while (0)

static void bad_arguments_are_refused_without_sending(void **state) {
    assert_null(llm_connect("nowhere", NULL, NULL));
    assert_null(llm_connect(cluster.endpoint, &(LlmOptions){0}, &cluster.error));
    expect_error(&cluster.error, LLM_ERROR_INPUT, "LLM_OPTIONS_INIT");
    assert_null(llm_connect(cluster.endpoint, &(LlmOptions){sizeof(LlmOptions), 1, 1999}, &cluster.error));
    expect_error(&cluster.error, LLM_ERROR_INPUT, "silence_timeout_ms");
    start_coordinator();
    connect_client();
    expect_unsent(size, 0, "LLM_REQUEST_INIT");
    expect_unsent(timeout_ms, -1, "timeout_ms");
    expect_unsent(prompt_size, 16 * MIB + 1, "16 MiB");
    expect_unsent(prompt_id_count, 1, "prompt_ids is NULL");
    expect_unsent(stop_count, 1, "stop[0] is NULL");
    expect_unsent(size, sizeof(LlmRequest) + 8, "as new as the header");
    expect_unsent(stop_token_id_count, 1, "stop_token_ids is NULL");
    expect_unsent(choice_count, 1, "choices[0] is NULL");
    expect_unsent(bias_count, 1, "biases is NULL");
    expect_unsent(allowed_tool_count, 1, "allowed_tools[0] is NULL");
    expect_unsent(stop_token_id_count, 1025, "limit is 1024");
    expect_unsent(stop_count, 65, "limit is 64");
    assert_int_equal(llm_in_flight(cluster.client), 0);
}

static void the_example_prints_an_answer(void **state) {
    start_cluster("0");
    expect_exit(start(EXAMPLE, "Hi there. ", cluster.endpoint), 0, "Hi there. Hi there. ");
    expect_exit(start(EXAMPLE, "\xff", cluster.endpoint), 2, "UTF-8");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cluster_test(tokens_stream_in_order_with_their_scores),
        cluster_test(text_comes_back_whole),
        cluster_test(stop_strings_end_the_text_and_free_the_replica),
        cluster_test(the_end_of_sequence_stops_unless_ignored),
        cluster_test(sampling_reaches_the_replica_with_a_seed),
        cluster_test(the_first_layout_of_a_request_still_works),
        cluster_test(many_requests_keep_their_own_answers),
        cluster_test(cancelling_ends_one_request),
        cluster_test(timeouts_cover_waiting_and_running),
        cluster_test(waiting_ends_at_its_limit_or_a_signal),
        cluster_test(a_bad_request_fails_alone),
        cluster_test(bad_arguments_are_refused_without_sending),
        cluster_test(the_example_prints_an_answer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
