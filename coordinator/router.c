#include "coordinator/router.h"

#include "common/clock.h"
#include "proto/convert.h"

#include <math.h>

/* Finding the jobs that have timed out visits them all, so it is done no more often than this. */
#define DEADLINE_STEP_SECONDS 0.02

/* Declares `job`, which the body may end or move. */
#define FOR_EACH_JOB(list)                                                                          \
    for (Job *job = TAILQ_FIRST(&(list)->jobs), *next; job && (next = TAILQ_NEXT(job, link), true); \
         job = next)

bool router_open(Router *router, Fleet *fleet, Error *err) {
    /* A replica that rejoins may still report on the last coordinator's ids, so ours start elsewhere. */
    *router = (Router){.fleet = fleet, .last_id = job_random(), .next_deadline = INFINITY};
    job_list_init(&router->fresh);
    job_list_init(&router->encoding);
    job_list_init(&router->waiting);
    router->encoder = encoder_create(err);
    return router->encoder != NULL;
}

void router_close(Router *router) {
    encoder_free(router->encoder);
}

int router_waiting(const Router *router) {
    return router->fresh.count + router->encoding.count + router->waiting.count;
}

/* ---- Ending ---- */

/* After the last event. A replica that still has the job is told to drop it. */
static void forget(Router *router, Job *job) {
    Wire__Id cancel = WIRE__ID__INIT;
    cancel.id = job->id;
    if (job->replica)
        fleet_send(router->fleet, job->replica, WIRE_MESSAGE(CANCEL, cancel, &cancel));
    encoder_cancel(router->encoder, job->id);
    id_map_remove(&router->jobs, job->id);
    router->job_count--;
    router->bytes -= job->bytes;
    job_free(job);
}

static void finish(Router *router, Job *job, Wire__Finish reason) {
    job_deliver_done(job, reason);
    forget(router, job);
}

static void fail(Router *router, Job *job, const Error *cause) {
    job_deliver_failure(&job->sink, cause);
    forget(router, job);
}

static void fail_list(Router *router, JobList *list, const Error *cause) {
    FOR_EACH_JOB(list) {
        fail(router, job, cause);
    }
}

void router_cancel(Router *router, Job *job) {
    finish(router, job, WIRE__FINISH__CANCELLED);
}

void router_fail_all(Router *router, const Error *cause) {
    for (Job *job; (job = id_map_any(&router->jobs));)
        fail(router, job, cause);
}

void router_drop_replica(Router *router, Replica *replica, const Error *cause) {
    Fleet *fleet = router->fleet;
    fail_list(router, &replica->running, cause);
    FOR_EACH_JOB(&router->waiting) {
        if (!fleet_admits(fleet, job, replica, NULL))
            fail(router, job, cause);
    }
    fleet_remove(fleet, replica);
    if (!fleet->model) {
        fail_list(router, &router->fresh, cause);
        fail_list(router, &router->encoding, cause);
    }
}

/* ---- Arriving ---- */

static bool check_room(const Router *router, const Job *job, Error *err) {
    if (router->job_count >= ROUTER_MAX_JOBS || router->bytes + job->bytes > ROUTER_MAX_BYTES)
        return error_runtime(err,
                             "the coordinator is full: it holds %d requests or %zu MiB of prompts at most; "
                             "try again when some have ended",
                             ROUTER_MAX_JOBS, ROUTER_MAX_BYTES / MIB);
    return true;
}

Job *router_submit(Router *router, const Wire__Submit *submit, JobSink sink, Error *err) {
    Job *job = job_create(++router->last_id, submit, sink, err);
    if (!job || !check_room(router, job, err) || !id_map_add(&router->jobs, job, err)) {
        job_free(job);
        return NULL;
    }
    router->job_count++;
    router->bytes += job->bytes;
    router->next_deadline = fmin(router->next_deadline, job->deadline);
    job_move(job, &router->fresh);
    return job;
}

/* For a job whose prompt is ids by now. */
static void enqueue(Router *router, Job *job) {
    Error err;
    const Fleet *fleet = router->fleet;
    int vocabulary = TAILQ_FIRST(&fleet->replicas)->description->limits->vocabulary;
    if (fleet_admits(fleet, job, NULL, &err) && job_prepare(job, fleet->model->tokenizer, vocabulary, &err))
        job_move(job, &router->waiting);
    else
        fail(router, job, &err);
}

static void start_fresh(Router *router) {
    FOR_EACH_JOB(&router->fresh) {
        Error err;
        if (!job->text.data)
            enqueue(router, job);
        else if (encoder_add(router->encoder, job->id, router->fleet->model, &job->text, &err))
            job_move(job, &router->encoding);
        else
            fail(router, job, &err);
    }
}

static void collect_encoded(Router *router) {
    Encoded encoded;
    while (encoder_take(router->encoder, &encoded)) {
        Job *job = id_map_find(&router->jobs, encoded.id);
        job->prompt = encoded.tokens;
        if (encoded.error.kind == ERROR_NONE)
            enqueue(router, job);
        else
            fail(router, job, &encoded.error);
    }
}

/* ---- Running ---- */

static void assign(Router *router, Job *job, Replica *replica) {
    Wire__Assign message = WIRE__ASSIGN__INIT;
    message.id = job->id;
    message.tokens = job->prompt.ids;
    message.n_tokens = job->prompt.count;
    message.prompt_count = (uint32_t)job->prompt.count;
    message.options = &job->options;
    if (fleet_send(router->fleet, replica, WIRE_MESSAGE(ASSIGN, assign, &message))) {
        job->replica = replica;
        job_move(job, &replica->running);
    }
}

static void assign_waiting(Router *router) {
    FOR_EACH_JOB(&router->waiting) {
        Replica *replica = fleet_choose(router->fleet, job);
        if (replica)
            assign(router, job, replica);
        else if (!fleet_choose(router->fleet, NULL))
            break;
    }
}

static void take_event(Router *router, Job *job, const Wire__Event *event) {
    Error err;
    bool stopped;
    if (convert_event_is_last(event))
        job->replica = NULL; /* it needs no Cancel */
    if (event->kind_case == WIRE__EVENT__KIND_DONE)
        finish(router, job, event->done->finish);
    else if (event->kind_case == WIRE__EVENT__KIND_FAILED) {
        err = convert_failure(event->failed);
        fail(router, job, &err);
    } else if (!job_deliver_token(job, event, &stopped, &err))
        fail(router, job, &err);
    else if (stopped)
        finish(router, job, WIRE__FINISH__STOP_SEQUENCE);
}

bool router_take_events(Router *router, const Replica *replica, const Wire__Events *events, Error *err) {
    for (size_t i = 0; i < events->n_events; i++) {
        const Wire__Event *event = events->events[i];
        if (!convert_event_is_sound(event))
            return error_input(err, "sent a malformed event");
        Job *job = id_map_find(&router->jobs, event->id);
        if (job && job->replica == replica)
            take_event(router, job, event);
    }
    return true;
}

/* ---- Time limits ---- */

static void expire_list(Router *router, JobList *list, double now) {
    FOR_EACH_JOB(list) {
        if (job->deadline > now) {
            router->next_deadline = fmin(router->next_deadline, job->deadline);
            continue;
        }
        Error cause;
        error_set(&cause, ERROR_RUNTIME, "the request timed out after %u ms%s", job->timeout_ms,
                  job->replica ? "" : ", while waiting for a replica");
        fail(router, job, &cause);
    }
}

static void expire(Router *router) {
    double now = clock_seconds();
    if (now < router->next_deadline)
        return;
    router->next_deadline = INFINITY;
    expire_list(router, &router->fresh, now);
    expire_list(router, &router->encoding, now);
    expire_list(router, &router->waiting, now);
    Replica *replica;
    TAILQ_FOREACH(replica, &router->fleet->replicas, link) {
        expire_list(router, &replica->running, now);
    }
    router->next_deadline = fmax(router->next_deadline, now + DEADLINE_STEP_SECONDS);
}

void router_advance(Router *router) {
    expire(router);
    collect_encoded(router);
    if (router->fleet->model)
        start_fresh(router);
    assign_waiting(router);
}

static void give_up(Router *router, Job *job) {
    const Fleet *fleet = router->fleet;
    Error cause;
    if (fleet->model)
        error_set(&cause, ERROR_RUNTIME,
                  "no replica is ready, and loading has stopped advancing; see its log");
    else
        error_set(&cause, ERROR_RUNTIME,
                  "no replica joined the coordinator within %d s; start llm-worker%s%s",
                  ROUTER_NO_REPLICA_SECONDS, fleet->last_failure.kind ? ". Earlier, " : "",
                  fleet->last_failure.message);
    fail(router, job, &cause);
}

static void count_hopeless(Router *router, JobList *list) {
    FOR_EACH_JOB(list) {
        job->hopeless_beats = fleet_may_serve(router->fleet, job) ? 0 : job->hopeless_beats + 1;
        if (job->hopeless_beats * WIRE_BEAT_SECONDS > ROUTER_NO_REPLICA_SECONDS)
            give_up(router, job);
    }
}

void router_beat(Router *router) {
    count_hopeless(router, &router->fresh);
    count_hopeless(router, &router->waiting);
}
