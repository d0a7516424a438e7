/* Each party dies, freezes or never comes. Time limits are shortened only where a test waits one out. */
#include "tests/unit/cluster.h"

static Answer answer;

static void no_coordinator_is_an_error(void **state) {
    assert_null(llm_connect(cluster.endpoint, &(LlmOptions){sizeof(LlmOptions), 200, 2000}, &cluster.error));
    expect_error(&cluster.error, LLM_ERROR_RUNTIME, "no coordinator answered at ipc://");
}

static void no_replica_is_an_error(void **state) {
    start_coordinator_with("--replica-wait", "0.5");
    connect_client();
    expect_failure(ask(id_request(1)), LLM_ERROR_RUNTIME, "within 0.5 s; start llm-worker");
}

/* A freeze is noticed within 15 s, and a drain ends before the 30 s after which SIGKILL usually follows. */
static void the_default_limits_keep_their_promises(void **state) {
    start_coordinator();
    wait_for(count_in_log(cluster.coordinator, "settings: "));
    assert_true(
        count_in_log(cluster.coordinator, "silence-timeout=10 (default), drain-timeout=25 (default)"));
    assert_true(count_in_log(cluster.coordinator, "replica-wait=30 (default)"));
    assert_int_equal(((LlmOptions)LLM_OPTIONS_INIT).silence_timeout_ms, 10000);
}

static void a_failed_load_reaches_those_who_wait(void **state) {
    start_coordinator();
    start_replica("--hold");
    connect_client();
    LlmRequest request = text_request("Hi", 1);
    submit(&request, &answer);
    wait_for(count_replicas(LLM_REPLICA_LOADING) && count_in_log(cluster.replica, "started"));
    assert_int_equal(end_process(cluster.replica, SIGUSR2), 2);
    take_all_events();
    expect_failure(answer, LLM_ERROR_RUNTIME, "replica 1 could not load the model; its log says why");
    assert_null(strstr(answer.error.message, "disk"));
    wait_for(count_in_log(cluster.coordinator, "failed: the disk caught fire"));
    assert_non_null(strstr(ask_status()->last_failure, "the disk caught fire"));
    start_replica(NULL);
    expect_served();
    assert_string_equal(ask_status()->last_failure, "");
}

static void a_lost_replica_that_has_no_successor_is_named(void **state) {
    start_coordinator_with("--replica-wait", "0.5");
    start_replica("--step-ms", "5");
    connect_client();
    wait_for(count_replicas(LLM_REPLICA_READY));
    start_streaming(&answer);
    end_process(cluster.replica, SIGKILL);
    take_all_events();
    expect_failure(answer, LLM_ERROR_RUNTIME, "Earlier, replica 1 died");
    assert_non_null(strstr(ask_status()->last_failure, "replica 1 on node-a (pid "));
    assert_non_null(strstr(cluster.status->last_failure, "died"));
}

static void a_frozen_replica_is_dropped_and_rejoins(void **state) {
    start_coordinator_with("--silence-timeout", "2");
    start_replica("--step-ms", "5");
    connect_client();
    start_streaming(&answer);
    freeze(cluster.replica);
    wait_for(ask_status()->replica_count == 0);
    assert_non_null(strstr(cluster.status->last_failure, "has said nothing for 2 s; it is frozen"));
    kill(cluster.replica->pid, SIGCONT);
    expect_served();
    assert_int_equal(count_in_log(cluster.replica, "cancel all"), 1);
    for (int count = answer.count; answer.count < count + 3;)
        take_event();
    assert_int_equal(answer.last.position, 2 + answer.count);
}

static void a_killed_coordinator_is_replaced(void **state) {
    start_cluster("5");
    start_streaming(&answer);
    end_process(cluster.coordinator, SIGKILL);
    take_all_events();
    expect_failure(answer, LLM_ERROR_RUNTIME, "lost the connection");
    wait_for(count_in_log(cluster.replica, "cancel all"));
    start_coordinator();
    expect_served();

    end_process(cluster.coordinator, SIGKILL); /* this time the client is idle */
    start_coordinator();
    wait_for(count_in_log(cluster.coordinator, "is ready"));
    expect_served();
}

static void a_stopped_coordinator_says_so(void **state) {
    start_cluster("5");
    start_streaming(&answer);
    assert_int_equal(end_process(cluster.coordinator, SIGINT), 0);
    take_all_events();
    expect_failure(answer, LLM_ERROR_RUNTIME, "the coordinator was stopped");
    start_coordinator();
    expect_served();
    assert_int_equal(end_process(cluster.coordinator, SIGUSR1), 0);
    assert_int_equal(end_process(cluster.replica, 0), 0);
}

static void a_frozen_coordinator_hangs_no_one(void **state) {
    start_coordinator();
    start_replica("--step-ms", "5", "--silence-timeout", "3");
    cluster.client = llm_connect(cluster.endpoint, &(LlmOptions){sizeof(LlmOptions), 60000, 3000}, NULL);
    require(cluster.client);
    start_streaming(&answer);
    freeze(cluster.coordinator);
    LlmRequest request = id_request(1);
    request.timeout_ms = 100;
    expect_failure(ask(request), LLM_ERROR_RUNTIME, "timed out");
    take_all_events();
    expect_failure(answer, LLM_ERROR_RUNTIME, "has said nothing for 3 s");
    wait_for(count_in_log(cluster.replica, "cancel all"));
    kill(cluster.coordinator->pid, SIGCONT);
    wait_for(count_replicas(LLM_REPLICA_READY) == 1 && cluster.status->replicas[0]->id == 2);
    expect_served();
}

/* With no token to send, only the heartbeat can find that the client has gone. */
static void a_killed_client_frees_its_request(void **state) {
    start_cluster("600000");
    Process *example = start(EXAMPLE, "Hi", cluster.endpoint);
    wait_for(count_in_log(cluster.replica, "submit"));
    end_process(example, SIGKILL);
    wait_for(count_in_log(cluster.replica, "cancel"));
    assert_int_equal(ask_status()->replicas[0]->active_requests, 0);
    end_process(cluster.replica, SIGKILL);
}

static void a_busy_client_loses_nothing(void **state) {
    start_cluster("0");
    llm_close(cluster.client);
    cluster.client = llm_connect(cluster.endpoint, &(LlmOptions){sizeof(LlmOptions), 60000, 2000}, NULL);
    require(cluster.client);
    LlmRequest request = id_request(50000);
    submit(&request, &answer);
    usleep(2500000);
    take_all_events();
    assert_int_equal(answer.count, 50000);
    expect_served();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cluster_test(no_coordinator_is_an_error),
        cluster_test(no_replica_is_an_error),
        cluster_test(the_default_limits_keep_their_promises),
        cluster_test(a_failed_load_reaches_those_who_wait),
        cluster_test(a_lost_replica_that_has_no_successor_is_named),
        cluster_test(a_frozen_replica_is_dropped_and_rejoins),
        cluster_test(a_killed_coordinator_is_replaced),
        cluster_test(a_stopped_coordinator_says_so),
        cluster_test(a_frozen_coordinator_hangs_no_one),
        cluster_test(a_killed_client_frees_its_request),
        cluster_test(a_busy_client_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
