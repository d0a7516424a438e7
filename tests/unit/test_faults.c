/* Each party dies, freezes or never comes. The slow tests wait out the real limits. */
#include "tests/unit/cluster.h"

static Answer answer;

static void no_coordinator_is_an_error(void **state) {
    assert_null(llm_connect(cluster.endpoint, &(LlmOptions){sizeof(LlmOptions), 200, 2000}, &cluster.error));
    expect_error(&cluster.error, LLM_ERROR_RUNTIME, "no coordinator answered at ipc://");
}

static void no_replica_is_an_error(void **state) {
    start_coordinator();
    connect_client();
    expect_failure(ask(id_request(1)), LLM_ERROR_RUNTIME, "within 30 s; start llm-worker");
}

static void a_killed_replica_fails_only_its_own_requests(void **state) {
    start_cluster("5");
    Process *victim = cluster.replica;
    start_streaming(&answer);
    start_replica("--step-ms", "5");
    wait_for(count_replicas(LLM_REPLICA_READY) == 2);
    Answer survivor;
    start_streaming(&survivor);
    end_process(victim, SIGKILL);
    while (llm_in_flight(cluster.client) == 2)
        take_event();
    expect_failure(answer, LLM_ERROR_RUNTIME, "died");
    assert_non_null(strstr(ask_status()->last_failure, "replica 1 on node-a"));
    assert_int_equal(take_event()->kind, LLM_EVENT_TOKEN);
    expect_served();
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
    expect_failure(answer, LLM_ERROR_RUNTIME, "failed: the disk caught fire");
    assert_non_null(strstr(ask_status()->last_failure, "the disk caught fire"));
    start_replica(NULL);
    expect_served();
    assert_string_equal(ask_status()->last_failure, "");
}

static void a_stopped_replica_says_so(void **state) {
    start_cluster("5");
    start_streaming(&answer);
    assert_int_equal(end_process(cluster.replica, SIGTERM), 0);
    take_all_events();
    expect_failure(answer, LLM_ERROR_RUNTIME, "was stopped");
}

static void a_frozen_replica_is_dropped_and_rejoins(void **state) {
    start_cluster("5");
    start_streaming(&answer);
    freeze(cluster.replica);
    take_all_events();
    expect_failure(answer, LLM_ERROR_RUNTIME, "frozen");
    kill(cluster.replica->pid, SIGCONT);
    expect_served();
    assert_int_equal(count_in_log(cluster.replica, "cancel all"), 1);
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
    assert_int_equal(end_process(cluster.coordinator, SIGTERM), 0);
    take_all_events();
    expect_failure(answer, LLM_ERROR_RUNTIME, "the coordinator was stopped");
    start_coordinator();
    expect_served();
    assert_int_equal(end_process(cluster.coordinator, SIGUSR1), 0);
    assert_int_equal(end_process(cluster.replica, 0), 0);
}

static void a_frozen_coordinator_hangs_no_one(void **state) {
    start_cluster("5");
    start_streaming(&answer);
    freeze(cluster.coordinator);
    LlmRequest request = id_request(1);
    request.timeout_ms = 100;
    expect_failure(ask(request), LLM_ERROR_RUNTIME, "timed out");
    take_all_events();
    expect_failure(answer, LLM_ERROR_RUNTIME, "has said nothing for 10 s");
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
    sleep(3);
    take_all_events();
    assert_int_equal(answer.count, 50000);
    expect_served();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cluster_test(no_coordinator_is_an_error),
        cluster_test(no_replica_is_an_error),
        cluster_test(a_killed_replica_fails_only_its_own_requests),
        cluster_test(a_failed_load_reaches_those_who_wait),
        cluster_test(a_stopped_replica_says_so),
        cluster_test(a_frozen_replica_is_dropped_and_rejoins),
        cluster_test(a_killed_coordinator_is_replaced),
        cluster_test(a_stopped_coordinator_says_so),
        cluster_test(a_frozen_coordinator_hangs_no_one),
        cluster_test(a_killed_client_frees_its_request),
        cluster_test(a_busy_client_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
