/* Starting, listening, admitting replicas and routing. */
#include "common/file.h"
#include "tests/unit/cluster.h"

#include <arpa/inet.h>
#include <stdio.h>

static void the_programs_start_in_any_order(void **state) {
    Process *example = start(EXAMPLE, "Hi. ", cluster.endpoint);
    start_replica(NULL);
    wait_for(count_in_log(cluster.replica, "started"));
    start_coordinator();
    expect_exit(example, 0, "Hi. Hi. ");
}

static void requests_wait_while_a_replica_loads(void **state) {
    start_coordinator();
    connect_client();
    Answer early, too_long;
    LlmRequest request = text_request("Hi", 2), long_request = id_request(8);
    submit(&request, &early);
    submit(&long_request, &too_long);
    assert_int_equal(ask_status()->waiting_requests, 2);
    start_replica("--hold", "--context", "10");
    take_event();
    expect_failure(too_long, LLM_ERROR_INPUT, "context of 10; ask for 7 at most");
    wait_for(count_replicas(LLM_REPLICA_LOADING) && cluster.status->replicas[0]->progress == 0.5);
    assert_int_equal(count_in_log(cluster.replica, "submit"), 0);
    kill(cluster.replica->pid, SIGUSR1);
    take_all_events();
    assert_int_equal(early.count, 2);
}

static void limits_are_exact(void **state) {
    static const int32_t IDS[11] = {0};
    start_coordinator();
    start_replica("--context", "10");
    connect_client();
    assert_int_equal(ask(id_request(7)).count, 7);
    LlmRequest request = id_request(LLM_REST_OF_CONTEXT);
    request.prompt_ids = IDS;
    request.prompt_id_count = 9;
    assert_int_equal(ask(request).count, 1);
    request.prompt_id_count = 10;
    expect_failure(ask(request), LLM_ERROR_INPUT, "10 tokens and the limit is 9");
    request.max_tokens = 0;
    assert_int_equal(ask(request).last.finish, LLM_FINISH_LENGTH);
    request.prompt_id_count = 11;
    expect_failure(ask(request), LLM_ERROR_INPUT, "11 tokens and the limit is 10");
}

/* ThreadSanitizer tokenizes over ten times slower, and on a busy host 8 MiB would outlast the patience. */
#ifdef __SANITIZE_THREAD__
#define LONG_PROMPT_BYTES (2 * MIB)
#else
#define LONG_PROMPT_BYTES (8 * MIB)
#endif

static void a_long_prompt_holds_up_no_one(void **state) {
    static char text[LONG_PROMPT_BYTES];
    for (size_t i = 0; i + 1 < sizeof text; i++)
        text[i] = "some words, 123 "[i % 16];
    start_coordinator();
    start_replica("--context", "1000");
    connect_client();
    wait_for(count_replicas(LLM_REPLICA_READY));
    Answer refused, cancelled;
    LlmRequest request = text_request(text, 1);
    submit(&request, &refused);
    llm_cancel(cluster.client, submit(&request, &cancelled));
    assert_int_equal(ask(text_request("Hi", 1)).count, 1);
    assert_int_equal(cancelled.last.finish, LLM_FINISH_CANCELLED);
    assert_int_equal(llm_in_flight(cluster.client), 1);
    take_all_events();
    expect_failure(refused, LLM_ERROR_INPUT, "shorten it");
}

static void status_describes_each_rank(void **state) {
    start_cluster("0");
    const LlmStatus *status = ask_status();
    assert_string_equal(status->version, llm_version());
    assert_string_equal(status->last_failure, "");
    const LlmReplica *replica = status->replicas[0];
    assert_string_equal(replica->model, TINY_MODEL);
    assert_string_equal(replica->family, "echo");
    assert_string_equal(replica->dtype, "fp16");
    assert_string_equal(replica->device, "cpu");
    assert_true(replica->id == 1 && replica->progress == 1 && replica->has_tokenizer);
    assert_true(replica->vocabulary == FAKE_VOCABULARY && replica->max_context == FAKE_CONTEXT);
    assert_true(replica->max_batch_tokens == 64 && replica->max_requests == 8 && replica->kv_pages == 9);
    assert_true(replica->tp == 1 && replica->pp == 2 && replica->rank_count == 2);
    assert_int_equal(replica->ranks[0]->pid, cluster.replica->pid);
    const LlmRank *rank = replica->ranks[1];
    assert_string_equal(rank->host, "node-b");
    assert_true(rank->rank == 1 && rank->stage == 1 && rank->threads == 4);
    assert_true(rank->first_layer == 5 && rank->layer_count == 6);
    assert_true(rank->first_head == 1 && rank->head_count == 2);
    assert_true(rank->weight_bytes == 5000000000 && rank->kv_bytes == 300);
}

static void requests_go_to_the_least_loaded_replica_that_fits(void **state) {
    static Answer answers[40];
    start_cluster("100");
    for (int i = 0; i < 3; i++)
        start_streaming(&answers[i]);
    start_replica("--step-ms", "100");
    start_replica("--context", "3");
    wait_for(count_replicas(LLM_REPLICA_READY) == 3);
    LlmRequest request = id_request(LLM_REST_OF_CONTEXT);
    for (int i = 3; i < 6; i++)
        submit(&request, &answers[i]);
    assert_int_equal(ask_status()->replicas[0]->active_requests, 3);
    for (int i = 6; i < 40; i++)
        submit(&request, &answers[i]);
    assert_int_equal(ask_status()->waiting_requests, 8); /* each of two replicas holds twice its 8 */
    assert_int_equal(count_in_log(cluster.replica, "submit"), 0);
}

static void another_model_or_dtype_is_never_mixed_in(void **state) {
    start_cluster("0");
    Process *first = cluster.replica;
    expect_exit(start_replica("--fingerprint", "7"), 2, "is not the one being served");
    expect_exit(start_replica("--dtype", "int8"), 2,
                "its dtype is int8, but the model is being served in fp16");
    assert_int_equal(ask_status()->replica_count, 1);
    end_process(first, SIGKILL);
    start_replica("--fingerprint", "7", "--dtype", "int8");
    wait_for(count_replicas(LLM_REPLICA_READY) == 1 && cluster.status->replicas[0]->id == 2);
    expect_served();
}

static void a_model_without_a_tokenizer_works_with_ids(void **state) {
    start_coordinator();
    start_replica("--model", cluster.folder);
    connect_client();
    expect_served();
    assert_false(ask_status()->replicas[0]->has_tokenizer);
    expect_failure(ask(text_request("Hi", 1)), LLM_ERROR_INPUT, "tokenizer");
}

static void an_empty_text_is_refused_where_it_gives_no_token(void **state) {
    const char *without_bos = FIXTURES "/tokenizers/gpt2";
    start_coordinator();
    start_replica("--model", without_bos);
    connect_client();
    expect_failure(ask(text_request("", 1)), LLM_ERROR_INPUT, "the prompt is empty");
}

static Path write_file(const char *name, const char *text) {
    Path path;
    Error err;
    assert_ok(path_join(&path, cluster.folder, name, &err), err);
    FILE *file = fopen(path.text, "w");
    require(file && fputs(text, file) >= 0 && fclose(file) == 0);
    return path;
}

static void a_replica_finds_bad_input_without_a_coordinator(void **state) {
    expect_exit(start_replica("--coordinator", "nowhere"), 2, "no port");
}

static void a_path_in_use_is_left_alone(void **state) {
    Path path = write_file("socket", "precious");
    expect_exit(start(COORDINATOR, "--coordinator", cluster.endpoint), 2, "is not a socket");
    assert_int_equal(unlink(path.text), 0);
    start_coordinator();
    expect_exit(start(COORDINATOR, "--coordinator", cluster.endpoint), 2, "already in use");
    connect_client();
    assert_int_equal(end_process(cluster.coordinator, SIGINT), 0);
    assert_false(file_exists(path.text));
}

/* Holds a free loopback port, which only a socket with SO_REUSEADDR can share. -1 if the host has no IPv6. */
static int reserve_port(int family, const char *host) {
    struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    struct sockaddr_in four = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct sockaddr *address = family == AF_INET ? (struct sockaddr *)&four : (struct sockaddr *)&six;
    socklen_t size = family == AF_INET ? sizeof four : sizeof six;
    int holder = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(holder, address, size) != 0 || getsockname(holder, address, &size) != 0) {
        close(holder);
        return -1;
    }
    snprintf(cluster.endpoint, sizeof cluster.endpoint, "%s:%d", host,
             ntohs(family == AF_INET ? four.sin_port : six.sin6_port));
    return holder;
}

static void serve_on_port(int holder) {
    start_cluster("0");
    close(holder);
    expect_served();
    expect_exit(start(COORDINATOR, "--coordinator", cluster.endpoint), 2, "already in use");
}

static void a_host_name_works(void **state) {
    int holder = reserve_port(AF_INET, "localhost");
    require(holder >= 0);
    serve_on_port(holder);
}

static void ipv6_works(void **state) {
    int holder = reserve_port(AF_INET6, "[::1]");
    if (holder < 0)
        skip_because("this host has no IPv6");
    serve_on_port(holder);
}

/* The port is taken, so even a coordinator that goes ahead is never exposed. */
static void beyond_loopback_needs_insecure(void **state) {
    int holder = reserve_port(AF_INET, "0.0.0.0");
    require(holder >= 0 && listen(holder, 1) == 0);
    expect_exit(start(COORDINATOR, "--coordinator", cluster.endpoint), 2, "add --insecure");
    expect_exit(start(COORDINATOR, "--coordinator", cluster.endpoint, "--insecure"), 2, "already in use");
    close(holder);
}

static void help_has_an_example(void **state) {
    expect_exit(start(COORDINATOR, "--help"), 0, "llm-coordinator --coordinator");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cluster_test(the_programs_start_in_any_order),
        cluster_test(requests_wait_while_a_replica_loads),
        cluster_test(limits_are_exact),
        cluster_test(a_long_prompt_holds_up_no_one),
        cluster_test(status_describes_each_rank),
        cluster_test(requests_go_to_the_least_loaded_replica_that_fits),
        cluster_test(another_model_or_dtype_is_never_mixed_in),
        cluster_test(a_model_without_a_tokenizer_works_with_ids),
        cluster_test(an_empty_text_is_refused_where_it_gives_no_token),
        cluster_test(a_replica_finds_bad_input_without_a_coordinator),
        cluster_test(a_path_in_use_is_left_alone),
        cluster_test(a_host_name_works),
        cluster_test(ipv6_works),
        cluster_test(beyond_loopback_needs_insecure),
        cluster_test(help_has_an_example),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
