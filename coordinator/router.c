#include "coordinator/router.h"

#include "common/clock.h"
#include "proto/convert.h"

#include <math.h>

/* Finding the jobs that have timed out visits them all, so it is done no more often than this. */
#define DEADLINE_STEP_SECONDS 0.02

enum { DEATHS_OF_A_SUSPECT = 2 };

/* Declares `job`, which the body may end or move. */
#define FOR_EACH_JOB(list)                                                                          \
    for (Job *job = TAILQ_FIRST(&(list)->jobs), *next; job && (next = TAILQ_NEXT(job, link), true); \
         job = next)

bool router_open(Router *router, Fleet *fleet, const Settings *settings, Error *err) {
    *router = (Router){.fleet = fleet,
                       .next_deadline = INFINITY,
                       .max_queue = settings->max_queue,
                       .max_jobs = settings->max_concurrent_requests,
                       .replica_wait = settings->replica_wait,
                       .reasoning = settings->reasoning,
                       .uses_defaults = settings->sampling_defaults == SAMPLING_DEFAULTS_MODEL};
    job_list_init(&router->fresh);
    job_list_init(&router->encoding);
    job_list_init(&router->waiting);
    job_list_init(&router->suspects);
    shares_init(&router->shares);
    if (!job_check_random(err))
        return false;
    /* A replica that rejoins may still report on the last coordinator's ids, so ours start elsewhere. */
    router->last_id = job_random();
    router->encoder = encoder_create(err);
    return router->encoder != NULL;
}

void router_close(Router *router) {
    encoder_free(router->encoder);
    shares_free(&router->shares);
}

int router_waiting(const Router *router) {
    return router->fresh.count + router->encoding.count + router->waiting.count + router->suspects.count;
}

bool router_is_ready(const Router *router) {
    const Replica *replica;
    TAILQ_FOREACH(replica, &router->fleet->replicas, link) {
        if (fleet_is_open(replica))
            return !router->draining;
    }
    return false;
}

/* ---- Ending ---- */

/* Tells the job's replica, if it has one, to drop it. */
static void recall(Router *router, Job *job) {
    Wire__Id cancel = WIRE__ID__INIT;
    cancel.id = job->id;
    if (job->replica)
        fleet_send(router->fleet, job->replica, WIRE_MESSAGE(CANCEL, cancel, &cancel));
    job->replica = NULL;
    if (job == router->on_trial)
        router->on_trial = NULL;
}

/* After the last event. */
static void forget(Router *router, Job *job, Outcome outcome) {
    recall(router, job);
    router->metrics.requests[outcome]++;
    encoder_cancel(router->encoder, job->id);
    shares_leave(&router->shares, job);
    id_map_remove(&router->jobs, job->id);
    router->job_count--;
    router->bytes -= job->bytes;
    job_free(job);
}

static void finish(Router *router, Job *job, Wire__Finish reason) {
    bool cancelled = reason == WIRE__FINISH__CANCELLED;
    if (!cancelled)
        histogram_add(&router->metrics.request, clock_seconds() - job->arrived);
    job_deliver_done(job, reason);
    forget(router, job, cancelled ? OUTCOME_CANCELLED : OUTCOME_DONE);
}

static void fail(Router *router, Job *job, const Error *cause) {
    job_deliver_failure(&job->sink, cause);
    forget(router, job, OUTCOME_FAILED);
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

/* ---- Replicas coming and going ---- */

static void put_back(Router *router, Job *job) {
    job_move_to_front(job, &router->waiting);
    shares_put_back(&router->shares, job);
}

static void take_back(Router *router, Job *job, bool died, const Error *cause) {
    bool was_alone = job == router->on_trial;
    job->replica = NULL;
    recall(router, job);
    if (died && was_alone) {
        Error verdict;
        error_set(&verdict, ERROR_RUNTIME,
                  "this request is given up, because %d replicas in a row went down with it, the last while "
                  "running nothing else: %s",
                  job->deaths + 1, cause->message);
        router->metrics.poison_requests++;
        fail(router, job, &verdict);
        return;
    }
    job->deaths += died;
    router->metrics.failovers++;
    if (job->deaths < DEATHS_OF_A_SUSPECT) {
        put_back(router, job);
        return;
    }
    job_move_to_front(job, &router->suspects);
    shares_set(&router->shares, job, STANDING_ASIDE);
}

static void fail_unadmitted(Router *router, JobList *list, const Error *cause) {
    FOR_EACH_JOB(list) {
        if (!fleet_admits(router->fleet, job, NULL))
            fail(router, job, cause);
    }
}

void router_drop_replica(Router *router, Replica *replica, Departure departure, const Error *cause) {
    bool died = departure != DEPARTURE_STOPPED;
    router->metrics.replicas_lost += died;
    for (Job *job; (job = job_list_last(&replica->running));)
        take_back(router, job, died, cause);
    fleet_remove(router->fleet, replica);
    if (departure != DEPARTURE_CANNOT_LOAD)
        return;
    fail_unadmitted(router, &router->waiting, cause);
    fail_unadmitted(router, &router->suspects, cause);
    if (!router->fleet->model) {
        fail_list(router, &router->fresh, cause);
        fail_list(router, &router->encoding, cause);
    }
}

static const Error REPLACED = {ERROR_RUNTIME,
                               "its replica is gone, and the one that joined has another model or dtype"};

void router_fail_begun(Router *router) {
    JobList *lists[] = {&router->waiting, &router->suspects};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        FOR_EACH_JOB(lists[i]) {
            if (job->first_context)
                fail(router, job, &REPLACED);
        }
    }
}

void router_check_model(Router *router) {
    JobList *lists[] = {&router->fresh, &router->encoding, &router->waiting, &router->suspects};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        FOR_EACH_JOB(lists[i]) {
            if (job->model && job->epoch != router->fleet->epoch)
                fail(router, job, &REPLACED);
        }
    }
}

/* ---- Arriving ---- */

/* New jobs go to replicas in batches, so those that will find a free place do not count as waiting. */
bool router_has_room(Router *router, int count, Error *err) {
    int64_t excess = (int64_t)router_waiting(router) + count - router->max_queue;
    if (router->draining)
        error_set(err, ERROR_RUNTIME, "the coordinator is shutting down and takes no new request");
    else if (router->max_jobs && router->job_count + count > router->max_jobs)
        error_set(err, ERROR_RUNTIME,
                  "the queue is full: at most %d requests may run or wait (--max-concurrent-requests); try "
                  "again when some have ended",
                  router->max_jobs);
    else if (excess > 0 && excess > fleet_free_places(router->fleet))
        error_set(
            err, ERROR_RUNTIME,
            "the queue is full: at most %d requests may wait (--max-queue); try again when some have ended",
            router->max_queue);
    else
        return true;
    router->metrics.requests[OUTCOME_REFUSED] += (uint64_t)count;
    return false;
}

static bool check_bytes(const Router *router, const Job *job, Error *err) {
    if (router->bytes + job->bytes > ROUTER_MAX_BYTES)
        return error_runtime(
            err, "the queue is full: it holds %zu MiB of prompts at most; try again when some have ended",
            ROUTER_MAX_BYTES / MIB);
    return true;
}

Job *router_submit(Router *router, const Wire__Submit *submit, const Job *sibling, JobSink sink, Error *err) {
    if (!router_has_room(router, 1, err))
        return NULL;
    Job *job = job_create(++router->last_id, submit, sibling, sink, err);
    if (!job || !check_bytes(router, job, err) || !shares_join(&router->shares, job, err) ||
        !id_map_add(&router->jobs, job, err)) {
        router->metrics.requests[OUTCOME_REFUSED]++;
        if (job)
            shares_leave(&router->shares, job);
        job_free(job);
        return NULL;
    }
    router->job_count++;
    router->bytes += job->bytes;
    router->next_deadline = fmin(router->next_deadline, job->deadline);
    job_move(job, &router->fresh);
    return job;
}

/* The tokens that the largest context has left after the prompt. */
static int find_room(const Fleet *fleet, const Job *job) {
    int context = 0;
    const Replica *replica;
    TAILQ_FOREACH(replica, &fleet->replicas, link) {
        context = MAX(context, replica->description->limits->max_context);
    }
    return context - (int)MIN(job->prompt.count, (size_t)context);
}

static bool admit(const Router *router, Job *job, Error *err) {
    int room = find_room(router->fleet, job);
    if (router->uses_defaults)
        defaults_apply(&job->model->defaults, job->left_out, room, &job->options);
    job->left_out = 0;
    if (job->wishes && job->wishes->caps_max_tokens && job->options.max_tokens > room)
        job->options.max_tokens = -1;
    job->overflows = !fleet_admits(router->fleet, job, err);
    return !job->overflows && fleet_check_age(router->fleet, job, err);
}

/* For a job whose prompt is ids by now. */
static void enqueue(Router *router, Job *job) {
    Error err;
    const Fleet *fleet = router->fleet;
    if (!fleet->model) {
        job_move(job, &router->fresh);
        return;
    }
    int vocabulary = TAILQ_FIRST(&fleet->replicas)->description->limits->vocabulary;
    if (!job_truncate(job, &err) || !admit(router, job, &err) ||
        !job_prepare(job, job->model->tokenizer, vocabulary, &err)) {
        fail(router, job, &err);
        return;
    }
    job_move(job, &router->waiting);
    shares_set(&router->shares, job, STANDING_WAITING);
}

static void start_fresh(Router *router) {
    FOR_EACH_JOB(&router->fresh) {
        Error err;
        if (!job->model)
            job->model = model_retain(router->fleet->model);
        job->epoch = router->fleet->epoch;
        PromptKind kind = job->is_chat ? PROMPT_MESSAGES : job->text.data ? PROMPT_TEXT : PROMPT_IDS;
        if (job->is_encoded)
            enqueue(router, job);
        else if (encoder_add(router->encoder, job->id, job->model, &job->text, kind, job->wishes, &err))
            job_move(job, &router->encoding);
        else
            fail(router, job, &err);
    }
}

static void collect_encoded(Router *router) {
    Encoded encoded;
    while (encoder_take(router->encoder, &encoded)) {
        Job *job = id_map_find(&router->jobs, encoded.id);
        job->is_encoded = true;
        if (!job->prompt.ids)
            job->prompt = encoded.tokens;
        job->turn = encoded.turn;
        job->has_bad_wishes = encoded.has_bad_wishes;
        router->bytes -= job->bytes;
        job->bytes = job_count_bytes(job);
        bool ok =
            encoded.error.kind == ERROR_NONE && (!job->turn || check_bytes(router, job, &encoded.error));
        router->bytes += job->bytes;
        if (ok)
            enqueue(router, job);
        else
            fail(router, job, &encoded.error);
    }
}

/* ---- Running ---- */

static bool assign(Router *router, Job *job, Replica *replica) {
    bool is_first = !job->first_context;
    if (!fleet_assign(router->fleet, replica, job))
        return false;
    shares_set(&router->shares, job, STANDING_RUNNING);
    job->hopeless_beats = 0;
    if (is_first)
        histogram_add(&router->metrics.queue, clock_seconds() - job->arrived);
    return true;
}

/* The job takes a new id, so that tokens which are already on their way are not taken for its next ones. */
static void evict(Router *router, Job *job) {
    Error err;
    recall(router, job);
    id_map_remove(&router->jobs, job->id);
    job->id = ++router->last_id;
    if (id_map_add(&router->jobs, job, &err))
        put_back(router, job);
    else
        fail(router, job, &err);
}

/* One at a time, so that the other replicas go on serving. */
static void try_suspect(Router *router) {
    for (Job *job = TAILQ_FIRST(&router->suspects.jobs); job && !router->on_trial;
         job = TAILQ_NEXT(job, link)) {
        Replica *replica = fleet_choose_emptiest(router->fleet, job);
        if (!replica)
            continue;
        for (Job *other; (other = job_list_last(&replica->running));)
            evict(router, other);
        if (assign(router, job, replica))
            router->on_trial = job;
    }
}

static void assign_waiting(Router *router) {
    const Replica *taken = router->on_trial ? router->on_trial->replica : NULL;
    for (Job *job; (job = shares_next(&router->shares));) {
        bool overbooks = shares_is_underserved(&router->shares, job);
        Replica *replica = fleet_choose(router->fleet, job, taken, overbooks);
        if (replica)
            assign(router, job, replica); /* where it fails, that replica is not chosen again */
        else if (fleet_choose(router->fleet, NULL, taken, false))
            shares_pass_over(&router->shares, job);
        else
            break;
    }
    shares_restore(&router->shares);
}

static void count_token(Metrics *metrics, Job *job, const Wire__Event *event, double now) {
    if (job->generated == 0 && job->scored == 0) {
        job->cached_tokens = MIN(MAX(event->cached_tokens, 0), (int)job->prompt.count);
        metrics->prompt_tokens += job->prompt.count;
        metrics->cached_tokens += (uint64_t)job->cached_tokens;
    }
    if (event->kind_case != WIRE__EVENT__KIND_TOKEN)
        return;
    metrics->generated_tokens++;
    if (job->generated == 0)
        histogram_add(&metrics->first_token, now - job->arrived);
    else
        histogram_add(&metrics->token, now - job->last_token);
    job->last_token = now;
}

/* The next turn of a conversation begins with this answer. */
static void remember_answer(Replica *replica, const Job *job) {
    if (!job->options.no_cache)
        prefixes_add(&replica->prefixes, job_cache_space(job), job->prompt.ids, job_token_count(job));
}

static void take_token(Router *router, Job *job, const Wire__Event *event, double now) {
    if (event->kind_case == WIRE__EVENT__KIND_PROMPT_TOKEN && event->prompt_token->position <= job->scored)
        return;
    job->deaths = 0;
    if (job == router->on_trial)
        router->on_trial = NULL;
    count_token(&router->metrics, job, event, now);
    Error err;
    bool stopped;
    if (!job_deliver_token(job, event, &stopped, &err))
        fail(router, job, &err);
    else if (stopped) {
        remember_answer(job->replica, job);
        finish(router, job, WIRE__FINISH__STOP_SEQUENCE);
    }
}

static void take_end(Router *router, Job *job, const Wire__Event *event) {
    Replica *replica = job->replica;
    job->replica = NULL; /* it needs no Cancel */
    if (event->kind_case == WIRE__EVENT__KIND_DONE) {
        remember_answer(replica, job);
        finish(router, job, event->done->finish);
    } else {
        Error cause = convert_failure(event->failed);
        fail(router, job, &cause);
    }
}

bool router_take_events(Router *router, const Replica *replica, const Wire__Events *events, Error *err) {
    double now = clock_seconds();
    for (size_t i = 0; i < events->n_events; i++) {
        const Wire__Event *event = events->events[i];
        if (!convert_event_is_sound(event))
            return error_input(err, "sent a malformed event");
        Job *job = id_map_find(&router->jobs, event->id);
        if (!job || job->replica != replica)
            continue;
        if (convert_event_is_last(event))
            take_end(router, job, event);
        else if (job_expects(job, event))
            take_token(router, job, event, now);
        else
            return error_input(err, "sent a token out of order");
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
    expire_list(router, &router->suspects, now);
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
    try_suspect(router);
    assign_waiting(router);
}

static void give_up(Router *router, Job *job) {
    const Fleet *fleet = router->fleet;
    Error cause;
    if (fleet->model)
        error_set(&cause, ERROR_RUNTIME,
                  "for %g s, each replica has been draining, stuck in loading, or too old or too small for "
                  "this request; "
                  "see `llm-cluster status`",
                  router->replica_wait);
    else
        error_set(&cause, ERROR_RUNTIME,
                  "no replica joined the coordinator within %g s; start llm-worker%s%s", router->replica_wait,
                  fleet->last_failure.kind ? ". Earlier, " : "", fleet->last_failure.message);
    fail(router, job, &cause);
}

static void count_hopeless(Router *router, JobList *list) {
    FOR_EACH_JOB(list) {
        job->hopeless_beats = fleet_may_serve(router->fleet, job) ? 0 : job->hopeless_beats + 1;
        if (job->hopeless_beats * WIRE_BEAT_SECONDS > router->replica_wait)
            give_up(router, job);
    }
}

void router_beat(Router *router) {
    count_hopeless(router, &router->fresh);
    count_hopeless(router, &router->waiting);
    count_hopeless(router, &router->suspects);
}
