#include "tests/unit/cluster.h"

#include "common/file.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>

Cluster cluster;

int cluster_set_up(void **state) {
    cluster = (Cluster){.folder = "/tmp/llm-test-XXXXXX"}; /* a socket's path must be short */
    require(mkdtemp(cluster.folder));
    snprintf(cluster.endpoint, sizeof cluster.endpoint, "ipc://%s/socket", cluster.folder);
    return 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place) {
    return remove(path);
}

static Bytes read_log(const Process *process) {
    Error err;
    Bytes log;
    assert_ok(file_read(process->log, 64 * MIB, &log, &err), err);
    return log;
}

static void print_log(const Process *process) {
    Bytes log = read_log(process);
    fputs(log.data, stderr);
    free(log.data);
}

int cluster_tear_down(void **state) {
    llm_status_free(cluster.status);
    llm_close(cluster.client);
    int failures = 0;
    for (int i = cluster.process_count - 1; i >= 0; i--) {
        Process *process = &cluster.processes[i];
        if (process->pid)
            kill(process->pid, SIGCONT);
        if ((process->pid && end_process(process, SIGTERM) != 0) || count_in_log(process, "Sanitizer")) {
            print_log(process);
            failures++;
        }
    }
    nftw(cluster.folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    return failures;
}

/* ---- Processes ---- */

Process *start_process(const char *const *argv) {
    require(cluster.process_count < (int)COUNT_OF(cluster.processes));
    Process started = {0};
    snprintf(started.log, sizeof started.log, "%s/%d.log", cluster.folder, cluster.process_count);
    int log = open(started.log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    started.pid = fork();
    require(log >= 0 && started.pid >= 0);
    if (started.pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(log, STDOUT_FILENO);
        dup2(log, STDERR_FILENO);
        char options[8192]; /* none of the user's LLM_ variables */
        snprintf(options, sizeof options, "TSAN_OPTIONS=%s",
                 getenv("TSAN_OPTIONS") ? getenv("TSAN_OPTIONS") : "");
        execve(argv[0], (char **)argv, (char *[]){options, NULL});
        _exit(127);
    }
    close(log);
    cluster.processes[cluster.process_count] = started;
    return &cluster.processes[cluster.process_count++];
}

void await_coordinator(Process *process) {
    cluster.coordinator = process;
    wait_for(count_in_log(process, "listening on"));
}

void start_coordinator(void) {
    start_coordinator_with(NULL);
}

void connect_client(void) {
    LlmOptions options = LLM_OPTIONS_INIT;
    options.connect_timeout_ms = 1000 * PATIENCE_SECONDS;
    cluster.client = llm_connect(cluster.endpoint, &options, &cluster.error);
    assert_ok(cluster.client, cluster.error);
}

void start_cluster(const char *step_ms) {
    start_coordinator();
    start_replica("--step-ms", step_ms);
    connect_client();
    wait_for(count_replicas(LLM_REPLICA_READY) == 1);
}

int end_process(Process *process, int signal_number) {
    int status;
    require(process->pid > 0);
    kill(process->pid, signal_number);
    wait_for(waitpid(process->pid, &status, WNOHANG) == process->pid);
    process->pid = 0;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void freeze(const Process *process) {
    require(process->pid > 0);
    kill(process->pid, SIGSTOP);
    waitpid(process->pid, NULL, WUNTRACED);
}

int count_in_log(const Process *process, const char *words) {
    Bytes log = read_log(process);
    int count = 0;
    for (const char *at = log.data; (at = strstr(at, words)); at++)
        count++;
    free(log.data);
    return count;
}

void expect_exit(Process *process, int status, const char *words) {
    int actual = end_process(process, 0);
    if (actual != status || !count_in_log(process, words)) {
        print_log(process);
        fail_msg("exit status %d; expected %d and \"%s\"", actual, status, words);
    }
}

/* ---- The client ---- */

const LlmStatus *ask_status(void) {
    llm_status_free(cluster.status);
    cluster.status = llm_status(cluster.client, &cluster.error);
    assert_ok(cluster.status, cluster.error);
    return cluster.status;
}

int count_replicas(LlmReplicaState state) {
    const LlmStatus *status = ask_status();
    int count = 0;
    for (int i = 0; i < status->replica_count; i++)
        count += status->replicas[i]->state == state;
    return count;
}

uint64_t submit(LlmRequest *request, Answer *answer) {
    *answer = (Answer){0};
    request->user = answer;
    uint64_t id = llm_submit(cluster.client, request, &cluster.error);
    assert_ok(id, cluster.error);
    return id;
}

const LlmEvent *take_event(void) {
    const LlmEvent *event = llm_next(cluster.client, 1000 * PATIENCE_SECONDS);
    require(event);
    Answer *answer = event->user;
    assert_true(answer->last.kind != LLM_EVENT_DONE && answer->last.kind != LLM_EVENT_FAILED);
    assert_int_equal(event->text[event->text_size], 0);
    size_t size = strlen(answer->text);
    snprintf(answer->text + size, sizeof answer->text - size, "%s", event->text);
    if (event->kind == LLM_EVENT_TOKEN && answer->count++ < (int)COUNT_OF(answer->ids))
        answer->ids[answer->count - 1] = event->token.id;
    if (event->kind == LLM_EVENT_FAILED)
        answer->error = *event->error;
    answer->last = *event;
    return event;
}

void take_all_events(void) {
    while (llm_in_flight(cluster.client))
        take_event();
}

Answer ask(LlmRequest request) {
    Answer answer;
    submit(&request, &answer);
    while (answer.last.kind != LLM_EVENT_DONE && answer.last.kind != LLM_EVENT_FAILED)
        take_event();
    return answer;
}

LlmRequest text_request(const char *prompt, int max_tokens) {
    LlmRequest request = LLM_REQUEST_INIT;
    request.prompt = prompt;
    request.max_tokens = max_tokens;
    return request;
}

LlmRequest id_request(int max_tokens) {
    static const int32_t IDS[] = {11, 12, 13};
    LlmRequest request = text_request(NULL, max_tokens);
    request.prompt_ids = IDS;
    request.prompt_id_count = COUNT_OF(IDS);
    return request;
}

uint64_t start_streaming(Answer *answer) {
    LlmRequest request = id_request(LLM_REST_OF_CONTEXT);
    uint64_t id = submit(&request, answer);
    while (answer->count == 0)
        take_event();
    return id;
}

void expect_served(void) {
    Answer answer = ask(id_request(4));
    assert_string_equal(answer.error.message, "");
    assert_int_equal(answer.count, 4);
    assert_memory_equal(answer.ids, ((int32_t[]){11, 12, 13, 11}), 4 * sizeof(int32_t));
}

void expect_error(const LlmError *error, LlmErrorKind kind, const char *words) {
    if (error->kind != kind || !strstr(error->message, words))
        fail_msg("got error %d, \"%s\"; expected %d and \"%s\"", error->kind, error->message, kind, words);
}

void expect_failure(Answer answer, LlmErrorKind kind, const char *words) {
    expect_error(&answer.error, kind, words);
}
