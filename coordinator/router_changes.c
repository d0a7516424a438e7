/* What becomes of jobs when replicas go and models change. */
#include "coordinator/choice.h"
#include "coordinator/router.h"
#include "coordinator/router_jobs.h"

/* ---- A replica goes ---- */

static void take_back(Router *router, Job *job, bool died, const Error *cause) {
    bool was_alone = job == job->pool->on_trial;
    job->replica = NULL;
    jobs_recall(job);
    if (died && was_alone) {
        Error verdict;
        error_set(&verdict, ERROR_RUNTIME,
                  "this request is given up, because %d replicas in a row went down with it, the last while "
                  "running nothing else: %s",
                  job->deaths + 1, cause->message);
        router->metrics.poison_requests++;
        jobs_fail(router, job, &verdict);
        return;
    }
    job->deaths += died;
    router->metrics.failovers++;
    jobs_put_back(job);
}

static void fail_stranded(Router *router, const Pool *pool, JobList *list, const Error *cause) {
    FOR_EACH_JOB(list) {
        if (TAILQ_EMPTY(&pool->replicas) || (job->stream && !pool_admits(pool, job, NULL)))
            jobs_fail(router, job, cause);
    }
}

/* `serve` gets a second try, since the first may only have met a host that was going. It would try for ever,
 * and each try would give the jobs new hope. */
static bool may_load_yet(const Pool *pool) {
    return pool->served->waits || (pool->is_directed && pool->failed_loads < 2);
}

void router_drop_replica(Router *router, Replica *replica, Departure departure, const Error *cause) {
    Pool *pool = replica->pool;
    bool died = departure != DEPARTURE_STOPPED && replica->retirement != RETIREMENT_MOVES;
    router->metrics.replicas_lost += died;
    if (departure != DEPARTURE_STOPPED)
        pool->served->last_loss = *cause;
    FOR_EACH_JOB_BACKWARDS(&replica->running) {
        take_back(router, job, died, cause);
    }
    fleet_remove(router->fleet, replica);
    pool->failed_loads += departure == DEPARTURE_CANNOT_LOAD;
    if (departure != DEPARTURE_CANNOT_LOAD || may_load_yet(pool) || !pool->is_current)
        return;
    fail_stranded(router, pool, &pool->waiting, cause);
    fail_stranded(router, pool, &pool->suspects, cause);
    fail_stranded(router, pool, &pool->encoding, cause);
    fail_stranded(router, pool, &pool->served->fresh, cause);
}

/* ---- A model changes ---- */

/* `cause` fails the jobs that cannot start again. With NULL they stay. */
static void restart_list(Router *router, JobList *list, const Error *cause) {
    FOR_EACH_JOB_BACKWARDS(list) {
        if (!job->kin->is_committed)
            jobs_restart(router, job);
        else if (cause)
            jobs_fail(router, job, cause);
    }
}

/* The newest first, since each goes to the front. */
static void restart_waiting(Router *router, Pool *pool, const Error *cause) {
    restart_list(router, &pool->encoding, cause);
    restart_list(router, &pool->waiting, cause);
    restart_list(router, &pool->suspects, cause);
}

void router_replace_model(Router *router, Pool *pool) {
    static const Error REPLACED = {ERROR_RUNTIME,
                                   "its replica is gone, and the one that joined has another model or dtype"};
    restart_waiting(router, pool, &REPLACED);
}

static void leave_old_versions(Router *router, const ServedModel *served) {
    Pool *pool;
    TAILQ_FOREACH(pool, &served->pools, link) {
        if (pool == served->current)
            continue;
        restart_waiting(router, pool, NULL);
        Replica *replica;
        TAILQ_FOREACH(replica, &pool->replicas, pool_link) {
            restart_list(router, &replica->running, NULL);
        }
    }
}

static void hand_over(Router *router, Replica *replica) {
    FOR_EACH_JOB_BACKWARDS(&replica->running) {
        if (choice_needs_leaver(replica->pool, job))
            continue;
        router->metrics.moved_requests++;
        jobs_evict(router, job);
    }
}

bool router_direct(Router *router, const Wire__Directive *directive, Error *err) {
    Fleet *fleet = router->fleet;
    if (!fleet_direct(fleet, directive, err))
        return false;
    const ServedModel *served;
    TAILQ_FOREACH(served, &fleet->catalog.models, link) {
        leave_old_versions(router, served);
    }
    Replica *replica;
    TAILQ_FOREACH(replica, &fleet->replicas, link) {
        if (replica->retirement == RETIREMENT_MOVES)
            hand_over(router, replica);
    }
    return true;
}
