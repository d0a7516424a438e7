#include "coordinator/router.h"

#include "common/clock.h"
#include "coordinator/router_jobs.h"

#include <math.h>

/* Finding the jobs that have timed out visits them all, so it is done no more often than this. */
#define DEADLINE_STEP_SECONDS 0.02

bool router_open(Router *router, Fleet *fleet, const Settings *settings, Error *err) {
    *router = (Router){.fleet = fleet,
                       .next_deadline = INFINITY,
                       .max_queue = settings->max_queue,
                       .max_jobs = settings->max_concurrent_requests,
                       .replica_wait = settings->replica_wait,
                       .reasoning = settings->reasoning,
                       .uses_defaults = settings->sampling_defaults == SAMPLING_DEFAULTS_MODEL};
    if (!job_check_random(err))
        return false;
    /* A replica that rejoins may still report on the last coordinator's ids, so ours start elsewhere. */
    router->last_id = job_random();
    router->encoder = encoder_create(err);
    return router->encoder != NULL;
}

void router_close(Router *router) {
    encoder_free(router->encoder);
}

int router_waiting(const Router *router) {
    int count = 0;
    const ServedModel *served;
    TAILQ_FOREACH(served, &router->fleet->catalog.models, link) {
        count += served_waiting(served);
    }
    return count;
}

bool router_is_ready(const Router *router) {
    const ServedModel *served;
    TAILQ_FOREACH(served, &router->fleet->catalog.models, link) {
        if (served->is_listed && pool_is_open(served->current))
            return !router->draining;
    }
    return false;
}

bool router_may_serve(const Job *job) {
    return job->served->waits || pool_may_serve(job->pool ? job->pool : job->served->current, job);
}

void router_cancel(Router *router, Job *job) {
    jobs_finish(router, job, WIRE__FINISH__CANCELLED);
}

void router_fail_all(Router *router, const Error *cause) {
    for (Job *job; (job = id_map_any(&router->jobs));)
        jobs_fail(router, job, cause);
}

/* ---- Time limits ---- */

/* `visit` may end the job that it is given. */
static void visit_waiting(Router *router, void (*visit)(Router *, Job *)) {
    ServedModel *served;
    TAILQ_FOREACH(served, &router->fleet->catalog.models, link) {
        FOR_EACH_JOB(&served->fresh) {
            visit(router, job);
        }
        Pool *pool;
        TAILQ_FOREACH(pool, &served->pools, link) {
            JobList *lists[] = {&pool->encoding, &pool->waiting, &pool->suspects};
            for (size_t i = 0; i < COUNT_OF(lists); i++) {
                FOR_EACH_JOB(lists[i]) {
                    visit(router, job);
                }
            }
        }
    }
}

static void check_deadline(Router *router, Job *job) {
    if (job->deadline > router->last_expiry) {
        router->next_deadline = fmin(router->next_deadline, job->deadline);
        return;
    }
    Error cause;
    error_set(&cause, ERROR_RUNTIME, "the request timed out after %u ms%s", job->timeout_ms,
              job->replica ? "" : ", while waiting for a replica");
    jobs_fail(router, job, &cause);
}

static void expire(Router *router) {
    double now = clock_seconds();
    if (now < router->next_deadline)
        return;
    router->last_expiry = now;
    router->next_deadline = INFINITY;
    visit_waiting(router, check_deadline);
    Replica *replica;
    TAILQ_FOREACH(replica, &router->fleet->replicas, link) {
        FOR_EACH_JOB(&replica->running) {
            check_deadline(router, job);
        }
    }
    router->next_deadline = fmax(router->next_deadline, now + DEADLINE_STEP_SECONDS);
}

static void give_up(Router *router, Job *job) {
    const Pool *pool = job->pool ? job->pool : job->served->current;
    const Error *loss = &job->served->last_loss;
    Error cause;
    if (!TAILQ_EMPTY(&pool->replicas))
        error_set(&cause, ERROR_RUNTIME,
                  "for %g s, each replica has been draining, stuck in loading, or too old or too small for "
                  "this request; see `llm-cluster status`",
                  router->replica_wait);
    else
        error_set(&cause, ERROR_RUNTIME,
                  "no replica joined the coordinator within %g s; start llm-worker%s%s", router->replica_wait,
                  loss->kind ? ". Earlier, " : "", loss->message);
    jobs_fail(router, job, &cause);
}

static void count_hopeless(Router *router, Job *job) {
    job->hopeless_beats = router_may_serve(job) ? 0 : job->hopeless_beats + 1;
    if (job->hopeless_beats * WIRE_BEAT_SECONDS > router->replica_wait)
        give_up(router, job);
}

void router_beat(Router *router) {
    visit_waiting(router, count_hopeless);
    catalog_beat(&router->fleet->catalog, router->replica_wait);
}

void router_advance(Router *router) {
    expire(router);
    intake_advance(router);
    const ServedModel *served;
    TAILQ_FOREACH(served, &router->fleet->catalog.models, link) {
        Pool *pool;
        TAILQ_FOREACH(pool, &served->pools, link) {
            dispatch_advance(router, pool);
        }
    }
}
