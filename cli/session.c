#include "cli/session.h"

#include "cli/interrupt.h"
#include "cli/progress.h"
#include "common/clock.h"
#include "common/file.h"
#include "common/log.h"

#include <poll.h>
#include <string.h>

enum {
    CHECK_MS = 100,
    FIRST_CONNECT_MS = 250,
    LAST_CONNECT_MS = 16000,
    JOIN_SECONDS = 30, /* how long someone else's coordinator may have no replica at all */
    STALL_SECONDS = 600,
    END_SECONDS = 5,
};

bool session_error(const LlmError *cause, Error *err) {
    error_set(err, cause->kind == LLM_ERROR_INPUT ? ERROR_INPUT : ERROR_RUNTIME, "%s", cause->message);
    return false;
}

static bool check(CliSession *session, Error *err) {
    return interrupt_check(err) && (!session->cluster || cluster_check(session->cluster, err));
}

/* A signal or the end of a process explains more than the client's failure that follows from it. */
static bool fail(CliSession *session, const LlmError *cause, Error *err) {
    return check(session, err) && session_error(cause, err);
}

/* The first tries are short, so that a coordinator that cannot start is noticed soon. */
static bool connect_to_own(CliSession *session, Error *err) {
    LlmOptions options = LLM_OPTIONS_INIT;
    options.key_text = cluster_client_key(session->cluster);
    LlmError cause;
    for (int ms = FIRST_CONNECT_MS; ms <= LAST_CONNECT_MS; ms *= 2) {
        options.connect_timeout_ms = ms;
        session->client = llm_connect(cluster_endpoint(session->cluster), &options, &cause);
        if (!check(session, err))
            return false;
        if (session->client)
            return true;
    }
    return session_error(&cause, err);
}

/* NULL where the coordinator lists none such. It then answers the requests, or refuses them, in its own
 * words. */
static const LlmModel *find_model(const CliSession *session) {
    const char *name = session->model ? session->model : "";
    for (int i = 0; i < session->status->model_count; i++)
        if (!*name || strcmp(name, session->status->models[i]->id) == 0)
            return session->status->models[i];
    return NULL;
}

static bool holds(const LlmReplica *replica, const LlmModel *model) {
    return strcmp(replica->served_name, model->name) == 0 &&
           strcmp(replica->model_version, model->version) == 0;
}

/* Points `replica` at one that is ready, and returns how many are. */
static int count_ready(CliSession *session, double *progress) {
    int ready = 0;
    const LlmModel *model = session->cluster ? NULL : find_model(session);
    for (int i = 0; i < session->status->replica_count; i++) {
        const LlmReplica *replica = session->status->replicas[i];
        if (model && !holds(replica, model))
            continue;
        *progress += replica->progress;
        if (replica->state == LLM_REPLICA_READY) {
            session->replica = replica;
            ready++;
        }
    }
    return ready;
}

/* `seconds` have passed since a replica last joined, loaded more, or was promised by `serve`. */
static bool keep_waiting(const CliSession *session, double seconds, Error *err) {
    const LlmStatus *status = session->status;
    if (session->cluster) /* which ends a start that is stuck */
        return true;
    if (seconds > STALL_SECONDS)
        return error_runtime(err,
                             "the cluster has come no closer to ready in %d s. Check that the hosts can "
                             "reach each other and the model's disk",
                             STALL_SECONDS);
    if (status->replica_count > 0 || seconds <= JOIN_SECONDS)
        return true;
    if (status->last_failure[0])
        return error_runtime(err, "no replica is running. Earlier, %s", status->last_failure);
    return error_runtime(
        err, "no replica joined the coordinator in %d s. Start one: mpirun -np 2 llm-worker MODEL",
        JOIN_SECONDS);
}

static bool wait_until_ready(CliSession *session, int wanted, Error *err) {
    double last_change = clock_seconds(), last_state = 0;
    for (int pause_ms = 5; check(session, err); pause_ms = MIN(pause_ms + 1, CHECK_MS)) {
        LlmError cause;
        llm_status_free(session->status);
        session->status = llm_status(session->client, &cause);
        if (!session->status)
            return fail(session, &cause, err);
        if (session->cluster)
            cluster_observe(session->cluster, session->status);
        double progress = 0;
        if (count_ready(session, &progress) >= wanted) {
            progress_clear();
            return true;
        }
        int joined = session->status->replica_count;
        if (joined + progress != last_state || session->status->awaits_replica)
            last_change = clock_seconds();
        last_state = joined + progress;
        if (!keep_waiting(session, clock_seconds() - last_change, err))
            return false;
        progress_show(joined ? "loading" : "waiting for a replica", progress / MAX(joined, wanted));
        poll(NULL, 0, pause_ms);
    }
    return false;
}

static void log_ready(const LlmReplica *replica, double seconds) {
    uint64_t weight_bytes = 0;
    for (int i = 0; i < replica->rank_count; i++)
        weight_bytes += replica->ranks[i]->weight_bytes;
    log_line("ready in %.1f s: %s in %s, %s on %d rank%s (tp %d, pp %d), %s, context %d", seconds,
             replica->family, replica->dtype, size_text(weight_bytes).text, replica->rank_count,
             replica->rank_count == 1 ? "" : "s", replica->tp, replica->pp, replica->device,
             replica->max_context);
}

bool session_start(CliSession *session, const Settings *settings, ClusterKind kind, Error *err) {
    interrupt_catch();
    double start = clock_seconds();
    session->cluster = cluster_start(settings, kind, err);
    if (!session->cluster || !connect_to_own(session, err) ||
        !wait_until_ready(session, settings->replicas, err))
        return false;
    if (!settings->quiet)
        log_ready(session->replica, clock_seconds() - start);
    return true;
}

LlmClient *session_open_client(const Settings *settings, LlmError *cause) {
    LlmOptions options = LLM_OPTIONS_INIT;
    options.key_file = settings->key_file;
    return llm_connect(settings->coordinator, &options, cause);
}

bool session_connect(CliSession *session, const Settings *settings, Error *err) {
    interrupt_catch();
    LlmError cause;
    session->model = settings->served_model_name;
    session->client = session_open_client(settings, &cause);
    return session->client ? wait_until_ready(session, 1, err) : fail(session, &cause, err);
}

void session_close(CliSession *session) {
    progress_clear();
    llm_status_free(session->status);
    llm_close(session->client);
    cluster_stop(session->cluster);
    *session = (CliSession){0};
}

bool session_submit(CliSession *session, const LlmRequest *request, Error *err) {
    LlmError cause;
    LlmRequest named = *request;
    named.model = session->model;
    return llm_submit(session->client, &named, &cause) || session_error(&cause, err);
}

/* A request fails a moment before the end of the process that caused it is known, and the end says more. */
static bool check_after_failure(CliSession *session, Error *err) {
    LlmStatus *status = llm_status(session->client, NULL);
    bool is_whole = status && status->replica_count > 0;
    llm_status_free(status);
    for (double end = clock_seconds() + END_SECONDS; !is_whole && clock_seconds() < end;
         poll(NULL, 0, CHECK_MS))
        if (!check(session, err))
            return false;
    return is_whole || error_runtime(err, "the cluster has stopped answering");
}

const LlmEvent *session_next(CliSession *session, Error *err) {
    while (interrupt_check(err)) {
        if (clock_seconds() >= session->next_check) {
            session->next_check = clock_seconds() + CHECK_MS / 1000.0;
            if (!check(session, err))
                break;
        }
        const LlmEvent *event = llm_next(session->client, CHECK_MS);
        if (!event)
            continue;
        bool is_suspect =
            session->cluster && event->kind == LLM_EVENT_FAILED && event->error->kind == LLM_ERROR_RUNTIME;
        return !is_suspect || check_after_failure(session, err) ? event : NULL;
    }
    return NULL;
}
