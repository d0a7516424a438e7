/* Several models, their versions and retiring replicas. The coordinator is a thread here, so that a test can
 * hand it directives. */
#include "coordinator/server.h"
#include "tests/unit/cluster.h"

#include <arpa/inet.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/eventfd.h>

/* ---- The coordinator ---- */

static struct {
    Settings settings;
    Server server;
    struct sockaddr_in http;
    pthread_t thread;
    int bell;
    sem_t done;
    const Wire__Directive *_Atomic directive; /* NULL stops it */
    Error refusal;
} own;

static void *run_coordinator(void *unused) {
    Error err;
    for (eventfd_t rings;
         server_run(&own.server, own.bell, &err) && eventfd_read(own.bell, &rings) == 0 && own.directive;) {
        if (server_direct(&own.server, own.directive, &own.refusal))
            own.refusal = (Error){0};
        server_turn(&own.server, false);
        sem_post(&own.done);
    }
    server_close(&own.server);
    return unused;
}

/* Holds a free port, which only a socket with SO_REUSEADDR can share, until the result is closed. */
static int hold_port(void) {
    own.http = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int holder = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    socklen_t size = sizeof own.http;
    require(holder >= 0 && bind(holder, (struct sockaddr *)&own.http, size) == 0 &&
            getsockname(holder, (struct sockaddr *)&own.http, &size) == 0);
    return holder;
}

static void start_own_coordinator(float replica_wait) {
    own.settings = (Settings){.silence_timeout = PATIENCE_SECONDS,
                              .replica_wait = replica_wait,
                              .max_queue = 4,
                              .max_connections = 16,
                              .stream_keep_alive = 0.01f,
                              .quiet = true};
    int holder = hold_port();
    snprintf(own.settings.http, sizeof own.settings.http, "127.0.0.1:%d", ntohs(own.http.sin_port));
    snprintf(own.settings.coordinator, sizeof own.settings.coordinator, "%s", cluster.endpoint);
    Error err;
    assert_ok(server_open(&own.server, &own.settings, &err), err);
    close(holder);
    own.bell = eventfd(0, EFD_CLOEXEC);
    sem_init(&own.done, 0, 0);
    require(pthread_create(&own.thread, NULL, run_coordinator, NULL) == 0);
    connect_client();
}

static int tear_down(void **state) {
    own.directive = NULL;
    eventfd_write(own.bell, 1);
    pthread_join(own.thread, NULL);
    close(own.bell);
    return cluster_tear_down(state);
}

/* A row is a model if it has a `name`, and a retiring replica if it has `moves` or `finishes`. */
typedef struct {
    char *name, *version, *moves, *finishes;
    bool waits;
} Row;

static void direct_rows(const Row *rows, size_t count) {
    Wire__Directive__Serving models[4], *model_list[4];
    Wire__Directive__Retirement retirees[4], *retiree_list[4];
    Wire__Directive directive = WIRE__DIRECTIVE__INIT;
    directive.models = model_list;
    directive.retiring = retiree_list;
    for (size_t i = 0; i < count; i++) {
        wire__directive__serving__init(&models[i]);
        models[i].name = rows[i].name;
        models[i].version = rows[i].version ? rows[i].version : "";
        models[i].waits = rows[i].waits;
        if (rows[i].name)
            model_list[directive.n_models++] = &models[i];
        wire__directive__retirement__init(&retirees[i]);
        retirees[i].moves = rows[i].moves != NULL;
        retirees[i].replica = rows[i].moves ? rows[i].moves : rows[i].finishes;
        if (retirees[i].replica)
            retiree_list[directive.n_retiring++] = &retirees[i];
    }
    own.directive = &directive;
    eventfd_write(own.bell, 1);
    sem_wait(&own.done);
    own.directive = NULL;
}

#define direct(...) direct_rows((Row[]){__VA_ARGS__}, COUNT_OF(((Row[]){__VA_ARGS__})))

/* ---- Clients ---- */

/* HTTP/1.0, so that a stream has no chunks, and ends with its connection. */
static int send_http(const char *path, const char *body) {
    int connection = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    require(connection >= 0 && connect(connection, (struct sockaddr *)&own.http, sizeof own.http) == 0);
    setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){PATIENCE_SECONDS, 0},
               sizeof(struct timeval));
    dprintf(connection, "%s %s HTTP/1.0\r\nContent-Length: %zu\r\n\r\n%s", *body ? "POST" : "GET", path,
            strlen(body), body);
    return connection;
}

static char reply[65536];

/* Reads into `reply` until that holds the words. */
static void await_http(int connection, const char *words) {
    size_t size = 0;
    for (*reply = '\0'; !strstr(reply, words); reply[size] = '\0') {
        ssize_t got = read(connection, reply + size, sizeof reply - 1 - size);
        if (got <= 0)
            fail_msg("no %s in %s", words, reply);
        size += (size_t)got;
    }
}

static void expect_http(const char *path, const char *body, const char *words) {
    int connection = send_http(path, body);
    await_http(connection, words);
    close(connection);
}

static Answer answer;

static LlmRequest request_for(const char *model, int max_tokens) {
    LlmRequest request = id_request(max_tokens);
    request.model = model;
    return request;
}

static void submit_to(const char *model, int max_tokens, Answer *out) {
    LlmRequest request = request_for(model, max_tokens);
    submit(&request, out);
}

static void expect_whole(Answer one, int count) {
    assert_string_equal(one.error.message, "");
    assert_int_equal(one.count, count);
    for (int at = 0; at < MIN(count, (int)COUNT_OF(one.ids)); at++)
        assert_int_equal(one.ids[at], 11 + at % 3);
}

/* Version 2 of any model ends an answer at its second token, which tells the versions' answers apart. */
#define SECOND_VERSION "--version", "2", "--fingerprint", "2", "--end-id", "12"
enum { SECOND_VERSION_TOKENS = 2 };

static Process *await_replica(Process *replica, LlmReplicaState state, int count) {
    wait_for(count_replicas(state) == count && count_in_log(replica, "started"));
    return replica;
}

#define add_ready(count, ...) await_replica(start_replica(__VA_ARGS__), LLM_REPLICA_READY, count)

static void stop_replica(Process *replica, int signal_number) {
    int before = ask_status()->replica_count;
    end_process(replica, signal_number);
    wait_for(ask_status()->replica_count < before);
}

static void write_file(const char *name, const char *text) {
    char path[64];
    snprintf(path, sizeof path, "%s/%s", cluster.folder, name);
    FILE *file = fopen(path, "w");
    require(file);
    fputs(text, file);
    fclose(file);
}

/* A model that has the tokens a and b, and a template. Returns its folder. */
static const char *write_model(void) {
    write_file("tokenizer.json",
               "{\"model\": {\"type\": \"BPE\", \"vocab\": {\"a\": 0, \"b\": 1}, \"merges\": []}}");
    write_file("chat_template.jinja", "{{ messages[0].content }}");
    return cluster.folder;
}

/* ---- Names ---- */

static void requests_go_to_the_model_that_they_name(void **state) {
    start_own_coordinator(PATIENCE_SECONDS);
    Answer misnamed;
    submit_to("a", 3, &answer); /* before any name is known */
    submit_to("c", 3, &misnamed);
    int early = send_http("/v1/completions", "{\"model\": \"c\", \"prompt\": [1]}");
    wait_for(ask_status()->waiting_requests == 3);
    Process *a = add_ready(1, "--served-name", "a");
    take_all_events();
    expect_whole(answer, 3);
    expect_failure(misnamed, LLM_ERROR_INPUT, "is not served here");
    await_http(early, "model_not_found");
    close(early);

    Process *b = add_ready(2, "--served-name", "b", "--fingerprint", "1");
    expect_whole(ask(request_for("b", 3)), 3);
    expect_whole(ask(request_for(NULL, 3)), 3);
    assert_true(count_in_log(a, "submit") == 2 && count_in_log(b, "submit") == 1);
    const LlmStatus *status = ask_status();
    assert_int_equal(status->model_count, 2);
    assert_string_equal(status->models[0]->id, "a");
    assert_true(status->models[0]->finished_requests == 2 && status->models[1]->finished_requests == 1);
    assert_string_equal(status->replicas[1]->served_name, "b");

    expect_exit(start_replica("--served-name", "b"), 2, "is not the one being served");
    expect_exit(start_replica("--served-name", "b\033[2J"), 2, "no control character");

    stop_replica(a, SIGTERM); /* the first model stays the first */
    submit_to(NULL, 3, &answer);
    assert_int_equal(ask_status()->models[0]->waiting_requests, 1);
}

static void a_model_with_no_name_takes_any_until_another_is_served(void **state) {
    start_own_coordinator(PATIENCE_SECONDS);
    add_ready(1, NULL);
    expect_whole(ask(request_for("gpt-4", 3)), 3);
    expect_http("/v1/completions", "{\"model\": 4, \"prompt\": [1], \"max_tokens\": 1}", "200 OK");
    add_ready(2, "--served-name", "b");
    expect_failure(ask(request_for("gpt-4", 3)), LLM_ERROR_INPUT, "is not served here");
    expect_whole(ask(request_for(TINY_MODEL, 3)), 3);
}

static void a_stuck_model_with_a_full_queue_holds_up_no_other(void **state) {
    static Answer stuck[4];
    start_own_coordinator(PATIENCE_SECONDS);
    await_replica(start_replica("--served-name", "a", "--hold"), LLM_REPLICA_LOADING, 1);
    add_ready(1, "--served-name", "b");
    for (size_t i = 0; i < COUNT_OF(stuck); i++)
        submit_to("a", 3, &stuck[i]);
    expect_failure(ask(request_for("a", 3)), LLM_ERROR_RUNTIME, "the queue is full");
    expect_whole(ask(request_for("b", 3)), 3);
    assert_int_equal(ask_status()->models[0]->waiting_requests, COUNT_OF(stuck));
}

static void an_unloaded_model_finishes_what_it_has(void **state) {
    start_own_coordinator(PATIENCE_SECONDS);
    direct({"a"});
    Process *a =
        await_replica(start_replica("--served-name", "a", "--name", "old", "--hold"), LLM_REPLICA_LOADING, 1);
    add_ready(1, "--served-name", "b");
    expect_failure(ask(request_for("b", 3)), LLM_ERROR_INPUT, "is not served here");
    submit_to("a", 3, &answer);
    assert_int_equal(ask_status()->replicas[0]->version_requests, 1);

    direct({.finishes = "old"});
    expect_failure(ask(request_for(NULL, 3)), LLM_ERROR_INPUT, "no model is served");
    expect_http("/v1/models", "", "\"data\":[]");
    kill(a->pid, SIGUSR1);
    take_all_events();
    expect_whole(answer, 3);

    direct({"b"});
    direct({"a"}, {"a", "2"});
    assert_non_null(strstr(own.refusal.message, "two models have the name"));
    expect_whole(ask(request_for(NULL, 3)), 3);
    assert_int_equal(count_in_log(a, "submit"), 1);
}

/* ---- Versions ---- */

static void an_answer_stays_with_the_version_that_began_it(void **state) {
    start_own_coordinator(PATIENCE_SECONDS);
    Process *old = add_ready(1, "--name", "old", "--pause-at", "3");
    Answer unbegun;
    submit_to(NULL, 9, &answer);
    while (answer.count < 3)
        take_event();
    submit_to(NULL, 9, &unbegun);
    Process *new = add_ready(2, SECOND_VERSION);
    assert_int_equal(ask_status()->replicas[0]->active_requests, 2);

    direct({"", "2"}, {.finishes = "old"});
    expect_whole(ask(id_request(9)), SECOND_VERSION_TOKENS);
    wait_for(ask_status()->replicas[1]->version_requests == 0);
    assert_true(cluster.status->replicas[0]->is_retiring &&
                cluster.status->replicas[0]->version_requests == 1);

    stop_replica(old, SIGKILL);
    start_replica("--name", "old");
    take_all_events();
    expect_whole(answer, 9);
    expect_whole(unbegun, SECOND_VERSION_TOKENS);
    assert_int_equal(count_in_log(new, "submit"), 2);
}

static void a_prompt_that_changes_version_is_tokenized_again(void **state) {
    start_own_coordinator(PATIENCE_SECONDS);
    add_ready(1, "--pause-at", "0");
    add_ready(2, SECOND_VERSION, "--model", write_model());
    LlmRequest request = text_request("abba", 4);
    submit(&request, &answer);
    wait_for(ask_status()->replicas[0]->active_requests == 1);
    direct({"", "2"});
    take_all_events();
    assert_int_equal(answer.last.prompt_tokens, 4);
    assert_memory_equal(answer.ids, ((int32_t[]){0, 1, 1, 0}), 4 * sizeof(int32_t));
}

static void all_the_choices_of_a_query_come_from_one_version(void **state) {
    start_own_coordinator(PATIENCE_SECONDS);
    Process *old = add_ready(1, "--pause-at", "1");
    Process *new = add_ready(2, SECOND_VERSION);
    /* The replica holds 16, so the other two have had nothing when the version changes. */
    int stream = send_http("/v1/completions",
                           "{\"prompt\": [11, 12], \"n\": 18, \"max_tokens\": 4, \"stream\": true}");
    await_http(stream, "\"choices\"");
    direct({"", "2", .waits = true});
    stop_replica(old, SIGTERM);
    start_replica(NULL);
    await_http(stream, "[DONE]");
    close(stream);
    assert_int_equal(count_in_log(new, "submit"), 0);
    assert_int_equal(count_in_log(cluster.replica, "submit"), 18);
}

static void a_version_that_cannot_load_fails_nothing(void **state) {
    start_own_coordinator(0.1f);
    Process *old =
        add_ready(1, "--served-name", "a", "--model", write_model(), "--context", "99", "--pause-at", "0");
    submit_to("a", 50, &answer);
    wait_for(ask_status()->replicas[0]->active_requests == 1);
    direct({"a", "2", .waits = true});
    stop_replica(old, SIGTERM);
    expect_http("/v1/models/a", "", "\"max_model_len\":99");
    expect_http("/tokenize", "{\"model\": \"a\", \"prompt\": \"ab\"}", "\"max_model_len\":99");

    Process *broken =
        await_replica(start_replica("--served-name", "a", SECOND_VERSION, "--context", "9", "--hold"),
                      LLM_REPLICA_LOADING, 1);
    int stream =
        send_http("/v1/responses", "{\"input\": \"ab\", \"max_output_tokens\": 16, \"stream\": true}");
    await_http(stream, ": keep-alive");
    stop_replica(broken, SIGUSR2);
    direct({"a", .waits = true});
    start_replica("--served-name", "a", "--model", cluster.folder);
    take_all_events();
    expect_whole(answer, 50);
    await_http(stream, "response.incomplete");
    close(stream);
}

static void fail_a_load(void) {
    stop_replica(await_replica(start_replica("--hold"), LLM_REPLICA_LOADING, 1), SIGUSR2);
}

static void loads_that_keep_failing_hold_no_request_for_ever(void **state) {
    start_own_coordinator(10 * PATIENCE_SECONDS);
    direct({""});
    for (int round = 0; round < 2; round++) {
        submit_to(NULL, 5, &answer);
        wait_for(ask_status()->waiting_requests == 1);
        fail_a_load();
        direct({"", .waits = true});
        fail_a_load();
        assert_int_equal(ask_status()->waiting_requests, 1);
        direct({""});
        fail_a_load();
        assert_int_equal(ask_status()->waiting_requests, 0);
        take_all_events();
        expect_failure(answer, LLM_ERROR_RUNTIME, "could not load the model");
        stop_replica(add_ready(1, NULL), SIGTERM);
    }
}

/* ---- Shapes ---- */

static void begin_answer(int max_tokens, Answer *out, int count) {
    submit_to(NULL, max_tokens, out);
    while (out->count < count)
        take_event();
}

static void moving_a_request_counts_as_no_death(void **state) {
    start_own_coordinator(PATIENCE_SECONDS);
    char *names[] = {"r0", "r1", "r2", "r3"};
    Process *last = add_ready(1, "--name", names[0], "--pause-at", "3");
    begin_answer(9, &answer, 3);
    for (size_t i = 1; i < COUNT_OF(names); i++) { /* with no token in between */
        Process *next = add_ready(2, "--name", names[i], "--pause-at", "3");
        direct({""}, {.moves = names[i - 1]});
        assert_true(ask_status()->replicas[0]->active_requests == 0 &&
                    cluster.status->replicas[1]->active_requests == 1);
        stop_replica(last, SIGTERM);
        last = next;
    }
    add_ready(2, NULL);
    direct({""}, {.moves = names[3]});
    take_all_events();
    expect_whole(answer, 9);
    assert_int_equal(ask_status()->failovers, 0);
    expect_http("/metrics", "", "\nllm_moved_requests_total 4\n");
}

static void requests_wait_for_a_shape_that_is_on_its_way(void **state) {
    start_own_coordinator(0.1f);
    Process *old = add_ready(1, "--name", "old", "--context", "20", "--pause-at", "3");
    begin_answer(LLM_REST_OF_CONTEXT, &answer, 3);
    direct({"", .waits = true}, {"unpromised"}, {.moves = "old"});
    stop_replica(old, SIGTERM);
    Answer arrival;
    submit_to(NULL, 5, &arrival);
    expect_failure(ask(id_request(18)), LLM_ERROR_INPUT, "ask for 17 at most");
    expect_failure(ask(request_for("unpromised", 1)), LLM_ERROR_RUNTIME, "no replica joined");
    start_replica("--context", "40");
    take_all_events();
    expect_whole(answer, 17);
    expect_whole(arrival, 5);
}

static void an_answer_that_a_smaller_shape_would_cut_short_ends_where_it_is(void **state) {
    start_own_coordinator(PATIENCE_SECONDS);
    add_ready(1, "--name", "old", "--context", "40", "--pause-at", "3");
    Answer short_one;
    begin_answer(9, &short_one, 3);
    submit_to(NULL, LLM_REST_OF_CONTEXT, &answer);
    ask_status();
    Process *small = add_ready(2, "--context", "20");
    direct({""}, {.moves = "old"});
    expect_failure(ask(id_request(30)), LLM_ERROR_INPUT, "ask for 17 at most");
    while (short_one.last.kind != LLM_EVENT_DONE)
        take_event();
    expect_whole(short_one, 9);
    assert_int_equal(ask_status()->replicas[0]->active_requests, 1);
    assert_int_equal(count_in_log(small, "submit"), 1);
    expect_http("/metrics", "", "\nllm_moved_requests_total 1\n");
}

/* ---- What clients learn ---- */

static void a_client_is_told_no_host_pid_or_path(void **state) {
    start_own_coordinator(0.1f);
    direct({"a", .waits = true});
    Process *first = add_ready(1, "--served-name", "a", "--weights", "1", "--pause-at", "0");
    Process *other = start_replica("--served-name", "a", "--weights", "2");
    expect_exit(other, 2, TINY_MODEL);
    assert_non_null(strstr(ask_status()->last_failure, TINY_MODEL));
    stop_replica(first, SIGTERM);
    direct({"a"});
    assert_string_equal(
        ask(id_request(1)).error.message,
        "no replica joined the coordinator within 0.1 s; start llm-worker. Earlier, replica 2 has "
        "other weights than the model being served");
}

#define own_test(test) cmocka_unit_test_setup_teardown(test, cluster_set_up, tear_down)

int main(void) {
    signal(SIGPIPE, SIG_IGN);
    const struct CMUnitTest tests[] = {
        own_test(requests_go_to_the_model_that_they_name),
        own_test(a_model_with_no_name_takes_any_until_another_is_served),
        own_test(a_stuck_model_with_a_full_queue_holds_up_no_other),
        own_test(an_unloaded_model_finishes_what_it_has),
        own_test(an_answer_stays_with_the_version_that_began_it),
        own_test(a_prompt_that_changes_version_is_tokenized_again),
        own_test(all_the_choices_of_a_query_come_from_one_version),
        own_test(a_version_that_cannot_load_fails_nothing),
        own_test(loads_that_keep_failing_hold_no_request_for_ever),
        own_test(moving_a_request_counts_as_no_death),
        own_test(requests_wait_for_a_shape_that_is_on_its_way),
        own_test(an_answer_that_a_smaller_shape_would_cut_short_ends_where_it_is),
        own_test(a_client_is_told_no_host_pid_or_path),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
