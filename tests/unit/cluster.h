/* A test's own coordinator, fake replicas and client, on a private ipc:// endpoint. */
#pragma once

#include "client/llmclient.h"
#include "common/clock.h"
#include "tests/unit/fake_replica.h"
#include "tests/unit/unit.h"

#include <signal.h>
#include <unistd.h>

enum { PATIENCE_SECONDS = 60 };

typedef struct {
    pid_t pid; /* 0 once it has been waited for */
    char log[64];
} Process;

typedef struct {
    char folder[32], endpoint[64];
    Process processes[16];
    int process_count;
    Process *coordinator, *replica; /* the latest of each */
    LlmClient *client;
    LlmStatus *status; /* the latest */
    LlmError error;
} Cluster;

extern Cluster cluster;

int cluster_set_up(void **state);

/* Stops what still runs, and fails unless that ends cleanly. */
int cluster_tear_down(void **state);

#define cluster_test(test) cmocka_unit_test_setup_teardown(test, cluster_set_up, cluster_tear_down)

/* ---- Processes. Their stdout and stderr go to one log. ---- */

Process *start_process(const char *const *argv);
#define start(...) start_process((const char *const[]){__VA_ARGS__, NULL})

/* The flags end with NULL. */
#define start_replica(...) \
    (cluster.replica =     \
         start(FAKE_REPLICA, "--coordinator", cluster.endpoint, "--model", TINY_MODEL, __VA_ARGS__))

#define start_coordinator_with(...) \
    await_coordinator(start(COORDINATOR, "--coordinator", cluster.endpoint, "--http", "off", __VA_ARGS__))
void await_coordinator(Process *process);
void start_coordinator(void);
void connect_client(void);

/* A coordinator, a client, and a ready replica that takes `step_ms` a token. */
void start_cluster(const char *step_ms);

/* Sends `signal_number` unless it is 0, and returns the exit status, or 128 plus a signal. */
int end_process(Process *process, int signal_number);

/* Returns once every thread of the process has stopped. */
void freeze(const Process *process);

int count_in_log(const Process *process, const char *words);

/* Waits for the process to exit with `status`, having logged `words`. */
void expect_exit(Process *process, int status, const char *words);

#define wait_for(condition)                                                                \
    for (double give_up = clock_seconds() + PATIENCE_SECONDS; !(condition); usleep(10000)) \
    require(clock_seconds() < give_up && #condition)

/* ---- The client ---- */

/* Valid until the next call. */
const LlmStatus *ask_status(void);
int count_replicas(LlmReplicaState state);

typedef struct {
    char text[1024]; /* cut short if need be, as are the ids */
    int32_t ids[64];
    int count;
    LlmError error;
    LlmEvent last; /* its pointers are stale */
} Answer;

/* `request->user` becomes `answer`. */
uint64_t submit(LlmRequest *request, Answer *answer);

/* Adds the next event to its answer. */
const LlmEvent *take_event(void);
void take_all_events(void);

Answer ask(LlmRequest request);

LlmRequest text_request(const char *prompt, int max_tokens);

/* The prompt is 11, 12, 13. */
LlmRequest id_request(int max_tokens);

/* Submits a request that outlasts the test, and waits for its first token. */
uint64_t start_streaming(Answer *answer);

void expect_served(void);
void expect_error(const LlmError *error, LlmErrorKind kind, const char *words);
void expect_failure(Answer answer, LlmErrorKind kind, const char *words);
