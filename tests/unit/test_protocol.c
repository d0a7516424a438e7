/* Peers that are not ours: raw sockets that send frames written by hand. */
#include "proto/wire.h"
#include "tests/unit/cluster.h"

#include <pthread.h>

#define FRAME(literal) ((Bytes){literal, sizeof(literal) - 1})

/* Field 2 (submit): id 1, prompt_ids [11], options with only top_p and repetition_penalty not 0
 * and max_tokens -1, and timeout_ms 0. */
#define SUBMIT_FRAME                                                                                    \
    FRAME("LLM\x01\x12\x2e\x08\x01\x1a\x01\x0b\x22\x25\x08\x01\x18\0\x25\0\0\0\0\x28\0\x35\0\0\x80\x3f" \
          "\x3d\0\0\x80\x3f\x45\0\0\0\0\x4d\0\0\0\0\x50\0\x58\0\x60\0\x30\0")

#define GOODBYE_FRAME FRAME("LLM\x01\x62\0")

static void *context, *raw;
static Wire__Message *received;

static int set_up(void **state) {
    context = zmq_ctx_new();
    raw = received = NULL;
    return cluster_set_up(state);
}

static int tear_down(void **state) {
    wire_free(received);
    zmq_close(raw);
    wire_end_context(context);
    return cluster_tear_down(state);
}

static void open_raw(int type) {
    Error err;
    raw = wire_socket(context, type, &err);
    assert_ok(raw, err);
    wire_set_option(raw, ZMQ_RCVTIMEO, 1000 * PATIENCE_SECONDS);
}

static void connect_raw(void) {
    open_raw(ZMQ_DEALER);
    assert_int_equal(zmq_connect(raw, cluster.endpoint), 0);
}

static void send_raw(Bytes frame) {
    assert_int_equal(zmq_send(raw, frame.data, frame.size, 0), frame.size);
}

static Wire__Message *receive(void) {
    Error err;
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    require(zmq_msg_recv(&frame, raw, 0) >= 0);
    wire_free(received);
    received = wire_decode(&frame, &err);
    zmq_msg_close(&frame);
    assert_ok(received, err);
    return received;
}

static void expect_refusal(const char *words) {
    while (receive()->body_case != WIRE__MESSAGE__BODY_REFUSAL)
        continue;
    if (!strstr(received->refusal->message, words))
        fail_msg("\"%s\" lacks \"%s\"", received->refusal->message, words);
}

static void frames_written_by_hand_work(void **state) {
    start_cluster("5");
    connect_raw();
    send_raw(FRAME("LLM\x01\x0a\0\xf8\x07\x01")); /* hello, and field 127 from some later release */
    assert_int_equal(receive()->body_case, WIRE__MESSAGE__BODY_HEARTBEAT);
    send_raw(SUBMIT_FRAME);
    while (receive()->body_case != WIRE__MESSAGE__BODY_EVENT)
        continue;
    assert_int_equal(received->event->kind_case, WIRE__EVENT__KIND_TOKEN);
    assert_int_equal(received->event->token->id, 11);
    send_raw(SUBMIT_FRAME);
    expect_refusal("the id of one in flight");
    wait_for(count_in_log(cluster.replica, "cancel"));
}

static void malformed_frames_are_refused(void **state) {
    const struct {
        Bytes frame;
        const char *words;
    } CASES[] = {{FRAME(""), "does not speak"},
                 {FRAME("hello there"), "does not speak"},
                 {FRAME("LLM\x02\x0a\0"), "protocol version 2, but this program speaks version 1"},
                 {FRAME("LLM\x01"), "malformed"},
                 {FRAME("LLM\x01\x12\0"), "malformed"},
                 {FRAME("LLM\x01\x12\xff\xff\xff\xff\x07"), "malformed"},
                 {FRAME("LLM\x01\x7a\0"), "only a coordinator sends"}};
    start_cluster("0");
    connect_raw();
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        send_raw(CASES[i].frame);
        expect_refusal(CASES[i].words);
    }
    zmq_send(raw, "LLM\x01\x0a\0", 6, ZMQ_SNDMORE);
    send_raw(FRAME("LLM\x01\x0a\0"));
    expect_refusal("does not speak");
    expect_served();
}

static void damaged_requests_harm_no_one(void **state) {
    start_cluster("5");
    connect_raw();
    const Bytes whole = SUBMIT_FRAME;
    for (size_t bit = 0; bit < 8 * whole.size; bit++) {
        char copy[64];
        memcpy(copy, whole.data, whole.size);
        copy[bit / 8] = (char)(copy[bit / 8] ^ (1 << bit % 8));
        send_raw((Bytes){copy, whole.size});
        send_raw((Bytes){whole.data, bit / 8});
    }
    send_raw(FRAME("LLM\x63"));
    expect_refusal("");
    while (!strstr(received->refusal->message, "version 99"))
        expect_refusal("");
    expect_served();
}

static void a_routing_id_of_ones_own_is_refused(void **state) {
    start_coordinator();
    open_raw(ZMQ_DEALER);
    zmq_setsockopt(raw, ZMQ_ROUTING_ID, "mine", 4);
    zmq_connect(raw, cluster.endpoint);
    send_raw(FRAME("LLM\x01\x0a\0"));
    expect_refusal("routing id");
}

static void a_client_that_stops_reading_is_cut_off_and_told(void **state) {
    start_cluster("0");
    connect_raw();
    send_raw(SUBMIT_FRAME);
    wait_for(count_in_log(cluster.replica, "cancel"));
    expect_served();
    expect_refusal("stopped reading");
}

/* As a coordinator would, if it gave one answer to everything. */
static void answer_next_peer(Bytes frame) {
    char id[255];
    int size = zmq_recv(raw, id, sizeof id, 0);
    require(size > 0 && zmq_recv(raw, &(char){0}, 1, 0) >= 0);
    zmq_send(raw, id, (size_t)size, ZMQ_SNDMORE);
    send_raw(frame);
}

static void clients_and_replicas_name_a_wrong_coordinator(void **state) {
    static const char MISMATCH[] = "speaks protocol version 2, but this program speaks version 1";
    open_raw(ZMQ_ROUTER);
    assert_int_equal(zmq_bind(raw, cluster.endpoint), 0);
    Process *example = start(EXAMPLE, "Hi", cluster.endpoint);
    answer_next_peer(FRAME("LLM\x02"));
    expect_exit(example, 2, MISMATCH);
    start_replica(NULL);
    answer_next_peer(FRAME("LLM\x02"));
    expect_exit(cluster.replica, 2, MISMATCH);

    example = start(EXAMPLE, "Hi", cluster.endpoint);
    answer_next_peer(FRAME("LLM\x01\x3a\0"));           /* a heartbeat */
    answer_next_peer(FRAME("LLM\x01\x2a\x02\x08\x01")); /* an event of no kind */
    expect_exit(example, 1, "malformed event");
}

static void join(int max_requests, bool steers) {
    Wire__Limits limits = WIRE__LIMITS__INIT;
    limits.vocabulary = limits.max_context = limits.max_input_tokens = 100;
    limits.max_requests = max_requests;
    Wire__Rank rank = WIRE__RANK__INIT;
    Wire__Description description = WIRE__DESCRIPTION__INIT;
    description.limits = &limits;
    description.ranks = (Wire__Rank *[]){&rank};
    description.n_ranks = 1;
    description.has_steers = description.steers = steers;
    Wire__Join message = WIRE__JOIN__INIT;
    message.description = &description;
    Error err;
    assert_ok(wire_send(raw, WIRE_MESSAGE(JOIN, join, &message), &err), err);
}

static void a_replica_that_talks_nonsense_is_dropped(void **state) {
    start_coordinator_with("--replica-wait", "2");
    connect_client();
    connect_raw();
    join(0, false);
    expect_refusal("not positive");
    join(1, false);
    assert_int_equal(receive()->body_case, WIRE__MESSAGE__BODY_HEARTBEAT);
    Answer answer;
    LlmRequest request = id_request(1);
    submit(&request, &answer);
    ask_status();
    send_raw(FRAME("LLM\x01\x5a\x04\x0a\x02\x08\x01")); /* events: one of no kind */
    take_all_events();
    expect_failure(answer, LLM_ERROR_RUNTIME, "sent a malformed event");
    assert_int_equal(ask_status()->replica_count, 0);
}

static void report(Wire__State state, uint64_t draft_tokens) {
    Wire__Report message = WIRE__REPORT__INIT;
    message.state = state;
    message.has_draft_tokens = message.has_accepted_tokens = true;
    message.draft_tokens = draft_tokens;
    message.accepted_tokens = draft_tokens / 2;
    Error err;
    assert_ok(wire_send(raw, WIRE_MESSAGE(REPORT, report, &message), &err), err);
}

static void counts_of_drafts_outlive_their_replica(void **state) {
    start_coordinator();
    connect_client();
    connect_raw();
    for (uint64_t round = 0; round < 2; round++) { /* it joins again with the counts that it had */
        join(1, false);
        report(WIRE__STATE__READY, 10 * round);
        report(WIRE__STATE__READY, 10 * round + 10);
        send_raw(GOODBYE_FRAME);
        wait_for(count_in_log(cluster.coordinator, "was stopped") > (int)round);
    }
    assert_int_equal(ask_status()->draft_tokens, 20);
    assert_int_equal(cluster.status->accepted_tokens, 10);
}

static void a_replica_that_does_not_steer_gets_no_such_request(void **state) {
    start_coordinator_with("--replica-wait", "0.5");
    connect_client();
    connect_raw();
    join(1, true);
    report(WIRE__STATE__READY, 0);
    wait_for(count_replicas(LLM_REPLICA_READY) == 1);
    LlmRequest request = id_request(5);
    request.min_tokens = 2;
    Answer answer;
    submit(&request, &answer);
    while (receive()->body_case != WIRE__MESSAGE__BODY_ASSIGN)
        continue;
    void *steering = raw; /* It leaves only once the other is there, or the request could find none at all. */
    connect_raw();
    join(1, false);
    report(WIRE__STATE__READY, 0);
    wait_for(count_replicas(LLM_REPLICA_READY) == 2);
    zmq_send(steering, GOODBYE_FRAME.data, GOODBYE_FRAME.size, 0);
    take_all_events();
    zmq_close(steering);
    expect_failure(answer, LLM_ERROR_RUNTIME, "too old");
    expect_failure(ask(request), LLM_ERROR_INPUT, "too old for min_tokens");
}

static void *ask_with_a_salt(void *answer) {
    LlmRequest request = id_request(1);
    request.cache_salt = "a";
    LlmClient *client = llm_connect(cluster.endpoint, NULL, NULL);
    const LlmEvent *event = client && llm_submit(client, &request, NULL) ? llm_next(client, -1) : NULL;
    if (event && event->error)
        ((Answer *)answer)->error = *event->error;
    llm_close(client);
    return NULL;
}

static void a_coordinator_of_the_first_version_cannot_drop_a_wish(void **state) {
    open_raw(ZMQ_ROUTER);
    assert_int_equal(zmq_bind(raw, cluster.endpoint), 0);
    Answer answer = {0};
    pthread_t thread;
    require(pthread_create(&thread, NULL, ask_with_a_salt, &answer) == 0);
    answer_next_peer(FRAME("LLM\x01\x3a\0")); /* a bare heartbeat, to each of two hellos */
    answer_next_peer(FRAME("LLM\x01\x3a\0"));
    pthread_join(thread, NULL);
    expect_error(&answer.error, LLM_ERROR_INPUT, "is too old");
}

#define raw_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        raw_test(frames_written_by_hand_work),
        raw_test(malformed_frames_are_refused),
        raw_test(damaged_requests_harm_no_one),
        raw_test(a_routing_id_of_ones_own_is_refused),
        raw_test(a_client_that_stops_reading_is_cut_off_and_told),
        raw_test(clients_and_replicas_name_a_wrong_coordinator),
        raw_test(a_replica_that_talks_nonsense_is_dropped),
        raw_test(counts_of_drafts_outlive_their_replica),
        raw_test(a_replica_that_does_not_steer_gets_no_such_request),
        raw_test(a_coordinator_of_the_first_version_cannot_drop_a_wish),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
