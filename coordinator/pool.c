#include "coordinator/pool.h"

#include "coordinator/likeness.h"

#include <stdio.h>
#include <stdlib.h>

Pool *pool_create(ServedModel *served, const char *version, Error *err) {
    Pool *pool = malloc(sizeof *pool);
    if (!pool) {
        error_no_memory(err);
        return NULL;
    }
    *pool = (Pool){.served = served};
    snprintf(pool->version, sizeof pool->version, "%s", version);
    TAILQ_INIT(&pool->replicas);
    job_list_init(&pool->encoding);
    job_list_init(&pool->waiting);
    job_list_init(&pool->suspects);
    shares_init(&pool->shares);
    return pool;
}

void pool_free(Pool *pool) {
    shares_free(&pool->shares);
    model_release(pool->model);
    wire__description__free_unpacked(pool->departed, NULL);
    free(pool);
}

/* ---- Joining and leaving ---- */

bool pool_add(Pool *pool, Replica *replica, const Wire__Join *join, const char *tool_format, bool *replaced,
              Error *err) {
    *replaced = false;
    const Replica *other;
    TAILQ_FOREACH(other, &pool->replicas, pool_link) {
        if (!likeness_check(other->description, replica->description, err))
            return false;
    }
    if (TAILQ_EMPTY(&pool->replicas)) {
        TextModel *model = model_create(join, tool_format, err);
        if (!model)
            return false;
        model_release(pool->model);
        pool->model = model;
        Error difference;
        *replaced = pool->departed && !likeness_check(pool->departed, replica->description, &difference);
    }
    if (*replaced)
        pool->last_limits = (Wire__Limits)WIRE__LIMITS__INIT;
    replica->pool = pool;
    TAILQ_INSERT_TAIL(&pool->replicas, replica, pool_link);
    return true;
}

void pool_remove(Pool *pool, Replica *replica) {
    TAILQ_REMOVE(&pool->replicas, replica, pool_link);
    wire__description__free_unpacked(pool->departed, NULL);
    pool->departed = replica->description;
    if (replica->report.state != WIRE__STATE__LOADING || !pool->has_been_ready ||
        !pool->last_limits.max_context)
        pool->last_limits = *replica->description->limits;
}

bool pool_check_weights(Pool *pool, Replica *replica, const Wire__Report *report, bool *replaced,
                        Error *err) {
    *replaced = false;
    if (!report->has_weights_digest || replica->has_weights_digest)
        return true;
    const Replica *other;
    TAILQ_FOREACH(other, &pool->replicas, pool_link) {
        if (other->has_weights_digest && report->weights_digest != pool->weights_digest)
            return likeness_refuse(other->description, replica->description, "they differ in some weights",
                                   err) ||
                   error_context(err, "has loaded");
    }
    *replaced = pool->weights_digest && report->weights_digest != pool->weights_digest;
    pool->weights_digest = report->weights_digest;
    replica->has_weights_digest = true;
    return true;
}

bool pool_is_dying(Pool *pool) {
    Replica *replica;
    TAILQ_FOREACH(replica, &pool->replicas, pool_link) {
        if (replica_send(replica, WIRE_EMPTY(HEARTBEAT, heartbeat)))
            return false;
    }
    return !TAILQ_EMPTY(&pool->replicas);
}

/* ---- What it takes ---- */

bool pool_is_known(const Pool *pool) {
    return !TAILQ_EMPTY(&pool->replicas) || (pool->model && pool->is_directed);
}

bool pool_takes_jobs(const Pool *pool) {
    return pool_is_known(pool) && (pool->has_been_ready || !pool->version[0]);
}

bool pool_is_open(const Pool *pool) {
    const Replica *replica;
    TAILQ_FOREACH(replica, &pool->replicas, pool_link) {
        if (replica_is_open(replica) && !pool_is_left_by(pool, replica))
            return true;
    }
    return false;
}

const Wire__Description *pool_description(const Pool *pool) {
    const Replica *first = TAILQ_FIRST(&pool->replicas);
    return first ? first->description : pool->departed;
}

const char *pool_id(const Pool *pool) {
    const Wire__Description *description = pool_description(pool);
    return description->served_name[0] ? description->served_name : description->model;
}

/* A retiring replica's limits count until another is ready. */
static bool sets_limits(const Pool *pool, const Replica *replica) {
    return !pool_is_left_by(pool, replica) || !pool_is_open(pool);
}

/* So do those of a shape that has gone, since it comes back if the next one fails to load. */
static bool keeps_last_limits(const Pool *pool) {
    return TAILQ_EMPTY(&pool->replicas) ||
           (pool->is_directed && pool->last_limits.max_context && !pool_is_open(pool));
}

static void widen(Wire__Limits *joined, const Wire__Limits *limits) {
    joined->vocabulary = limits->vocabulary;
    joined->max_context = MAX(joined->max_context, limits->max_context);
    joined->max_input_tokens =
        MAX(joined->max_input_tokens, MIN(limits->max_input_tokens, limits->max_context - 1));
    joined->max_batch_tokens = MAX(joined->max_batch_tokens, limits->max_batch_tokens);
}

Wire__Limits pool_limits(const Pool *pool) {
    Wire__Limits joined = WIRE__LIMITS__INIT;
    const Replica *replica;
    TAILQ_FOREACH(replica, &pool->replicas, pool_link) {
        const Wire__Limits *limits = replica->description->limits;
        if (!sets_limits(pool, replica))
            continue;
        widen(&joined, limits);
        joined.max_requests += MIN(limits->max_requests, INT32_MAX - joined.max_requests);
    }
    if (keeps_last_limits(pool)) {
        widen(&joined, &pool->last_limits);
        joined.max_requests = MAX(joined.max_requests, pool->last_limits.max_requests);
    }
    return joined;
}

bool pool_admits(const Pool *pool, const Job *job, Error *err) {
    const Wire__Limits *roomiest = keeps_last_limits(pool) ? &pool->last_limits : NULL;
    if (roomiest && job_fits(job, roomiest, NULL))
        return true;
    const Replica *replica;
    TAILQ_FOREACH(replica, &pool->replicas, pool_link) {
        const Wire__Limits *limits = replica->description->limits;
        if (!sets_limits(pool, replica))
            continue;
        if (job_fits(job, limits, NULL))
            return true;
        if (!roomiest || limits->max_context > roomiest->max_context)
            roomiest = limits;
    }
    return job_fits(job, roomiest, err);
}

bool pool_check_age(const Pool *pool, const Job *job, Error *err) {
    const Replica *replica;
    TAILQ_FOREACH(replica, &pool->replicas, pool_link) {
        if (replica_can_run(replica, job))
            return true;
    }
    TAILQ_FOREACH(replica, &pool->replicas, pool_link) {
        const char *unknown = replica_find_unknown(replica, job);
        if (unknown)
            return error_input(err, "replica %llu is too old for %s; leave that out, or upgrade llm-worker",
                               (unsigned long long)replica->id, unknown);
    }
    return true;
}

bool pool_may_serve(const Pool *pool, const Job *job) {
    const Replica *replica;
    TAILQ_FOREACH(replica, &pool->replicas, pool_link) {
        if (replica_is_hopeful(replica) && (!job->stream || replica_can_run(replica, job)))
            return true;
    }
    return false;
}
