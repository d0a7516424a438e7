/* Gives waiting jobs to replicas, and takes their tokens. */
#include "common/clock.h"
#include "coordinator/choice.h"
#include "coordinator/router.h"
#include "coordinator/router_jobs.h"
#include "proto/convert.h"

/* ---- To replicas ---- */

static bool assign(Router *router, Job *job, Replica *replica) {
    bool is_first = !job->first_context;
    if (!replica_assign(replica, job))
        return false;
    replica->last_turn = ++job->pool->turns;
    shares_set(&job->pool->shares, job, STANDING_RUNNING);
    job->hopeless_beats = 0;
    if (is_first)
        histogram_add(&router->metrics.queue, clock_seconds() - job->arrived);
    return true;
}

/* One at a time, so that the other replicas go on serving. */
static void try_suspect(Router *router, Pool *pool) {
    for (Job *job = TAILQ_FIRST(&pool->suspects.jobs); job && !pool->on_trial; job = TAILQ_NEXT(job, link)) {
        Replica *replica = choice_emptiest(pool, job);
        if (!replica)
            continue;
        for (Job *other; (other = job_list_last(&replica->running));)
            jobs_evict(router, other);
        if (assign(router, job, replica))
            pool->on_trial = job;
    }
}

static void assign_waiting(Router *router, Pool *pool) {
    const Replica *taken = pool->on_trial ? pool->on_trial->replica : NULL;
    for (Job *job; (job = shares_next(&pool->shares));) {
        bool overbooks = shares_is_underserved(&pool->shares, job);
        Replica *replica = choice_best(pool, job, taken, overbooks);
        if (replica)
            assign(router, job, replica); /* where it fails, that replica is not chosen again */
        else if (choice_best(pool, NULL, taken, false))
            shares_pass_over(&pool->shares, job);
        else
            break;
    }
    shares_restore(&pool->shares);
}

void dispatch_advance(Router *router, Pool *pool) {
    try_suspect(router, pool);
    assign_waiting(router, pool);
}

/* ---- From replicas ---- */

static void take_first_event(Metrics *metrics, Job *job, const Wire__Event *event) {
    job->cached_tokens = MIN(MAX(event->cached_tokens, 0), (int)job->prompt.count);
    metrics->prompt_tokens += job->prompt.count;
    metrics->cached_tokens += (uint64_t)job->cached_tokens;
    job->served->metrics.prompt_tokens += job->prompt.count;
    job_commit(job);
    jobs_recount(job);
}

static void count_token(Metrics *metrics, Job *job, double now) {
    metrics->generated_tokens++;
    job->served->metrics.generated_tokens++;
    job->replica->generated_tokens++;
    if (job->generated == 0) {
        histogram_add(&metrics->first_token, now - job->arrived);
        histogram_add(&job->served->metrics.first_token, now - job->arrived);
    } else {
        histogram_add(&metrics->token, now - job->last_token);
    }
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
    if (job == job->pool->on_trial)
        job->pool->on_trial = NULL;
    if (job->generated == 0 && job->scored == 0)
        take_first_event(&router->metrics, job, event);
    if (event->kind_case == WIRE__EVENT__KIND_TOKEN)
        count_token(&router->metrics, job, now);
    Error err;
    bool stopped;
    if (!job_deliver_token(job, event, &stopped, &err))
        jobs_fail(router, job, &err);
    else if (stopped) {
        remember_answer(job->replica, job);
        jobs_finish(router, job, WIRE__FINISH__STOP_SEQUENCE);
    }
}

static void take_end(Router *router, Job *job, const Wire__Event *event) {
    Replica *replica = job->replica;
    job->replica = NULL; /* it needs no Cancel */
    if (event->kind_case == WIRE__EVENT__KIND_DONE) {
        remember_answer(replica, job);
        jobs_finish(router, job, event->done->finish);
    } else {
        Error cause = convert_failure(event->failed);
        jobs_fail(router, job, &cause);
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
