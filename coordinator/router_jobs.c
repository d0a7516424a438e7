#include "coordinator/router_jobs.h"

#include "common/clock.h"

enum { DEATHS_OF_A_SUSPECT = 2 };

/* ---- Accounts ---- */

void jobs_enter(Job *job, ServedModel *served) {
    job->served = served;
    served->job_count++;
    served->bytes += job->bytes;
    job_move(job, &served->fresh);
}

void jobs_exit(Job *job) {
    job->served->job_count--;
    job->served->bytes -= job->bytes;
}

void jobs_recount(Job *job) {
    job->served->bytes -= job->bytes;
    job->bytes = job_count_bytes(job);
    job->served->bytes += job->bytes;
}

/* ---- Taking back ---- */

void jobs_recall(Job *job) {
    Wire__Id cancel = WIRE__ID__INIT;
    cancel.id = job->id;
    if (job->replica)
        replica_send(job->replica, WIRE_MESSAGE(CANCEL, cancel, &cancel));
    job->replica = NULL;
    if (job->pool && job == job->pool->on_trial)
        job->pool->on_trial = NULL;
}

void jobs_put_back(Job *job) {
    Pool *pool = job->pool;
    if (job->deaths < DEATHS_OF_A_SUSPECT) {
        job_move_to_front(job, &pool->waiting);
        shares_put_back(&pool->shares, job);
    } else {
        job_move_to_front(job, &pool->suspects);
        shares_set(&pool->shares, job, STANDING_ASIDE);
    }
}

/* So that tokens which are already on their way are not taken for its next ones. False if the job has failed.
 */
static bool renumber(Router *router, Job *job) {
    Error err;
    id_map_remove(&router->jobs, job->id);
    job->id = ++router->last_id;
    if (id_map_add(&router->jobs, job, &err))
        return true;
    jobs_fail(router, job, &err);
    return false;
}

void jobs_evict(Router *router, Job *job) {
    jobs_recall(job);
    if (renumber(router, job))
        jobs_put_back(job);
}

static void leave_pool(Router *router, Job *job) {
    if (!job->pool)
        return;
    jobs_recall(job);
    encoder_cancel(router->encoder, job->id);
    shares_leave(&job->pool->shares, job);
    job->pool->job_count--;
    job->pool = NULL;
}

void jobs_restart(Router *router, Job *job) {
    leave_pool(router, job);
    job_reset(job);
    jobs_recount(job);
    if (renumber(router, job))
        job_move_to_front(job, &job->served->fresh);
}

/* ---- Ending ---- */

/* After the last event. */
static void forget(Router *router, Job *job, Outcome outcome) {
    router->metrics.requests[outcome]++;
    job->served->metrics.requests[outcome]++;
    leave_pool(router, job);
    jobs_exit(job);
    id_map_remove(&router->jobs, job->id);
    router->job_count--;
    job_free(job);
}

void jobs_finish(Router *router, Job *job, Wire__Finish reason) {
    bool cancelled = reason == WIRE__FINISH__CANCELLED;
    if (!cancelled) {
        double seconds = clock_seconds() - job->arrived;
        histogram_add(&router->metrics.request, seconds);
        histogram_add(&job->served->metrics.request, seconds);
        job_commit(job);
    }
    job_deliver_done(job, reason);
    forget(router, job, cancelled ? OUTCOME_CANCELLED : OUTCOME_DONE);
}

void jobs_fail(Router *router, Job *job, const Error *cause) {
    job_deliver_failure(&job->sink, cause);
    forget(router, job, OUTCOME_FAILED);
}
