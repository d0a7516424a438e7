#include "coordinator/choice.h"

#include <math.h>

/* A replica gets more than it runs at once, so that it has the next request at hand when one ends. The rest
 * stay here, for whichever replica is free first. */
enum { REQUESTS_PER_SLOT = 2 };

/* A wholly cached prompt is worth this many requests of load. More would leave replicas idle wherever all
 * prompts begin alike. */
#define CACHE_WORTH_REQUESTS 4.0

/* A replica that does not steer serves its queue in order, so a place at the end of it is no gain. */
static int64_t free_places(const Replica *replica, bool overbooks) {
    int64_t per_slot = REQUESTS_PER_SLOT + (overbooks && replica->description->steers);
    int64_t places = per_slot * replica->description->limits->max_requests;
    return replica_is_open(replica) ? places - replica->running.count : 0;
}

int64_t choice_free_places(const Pool *pool) {
    int64_t places = 0;
    const Replica *replica;
    TAILQ_FOREACH(replica, &pool->replicas, pool_link) {
        if (!pool_is_left_by(pool, replica))
            places += MAX(free_places(replica, false), 0);
    }
    return places;
}

bool choice_needs_leaver(const Pool *pool, const Job *job) {
    const Replica *replica;
    TAILQ_FOREACH(replica, &pool->replicas, pool_link) {
        if (replica_is_open(replica) && !pool_is_left_by(pool, replica) && replica_can_run(replica, job) &&
            !replica_may_cut_short(replica, job))
            return false;
    }
    return pool_is_open(pool);
}

/* With no job: whether it would take some. */
static bool would_take(const Pool *pool, const Replica *replica, const Job *job) {
    if (!job)
        return !pool_is_left_by(pool, replica);
    return replica_can_run(replica, job) &&
           (!pool_is_left_by(pool, replica) || choice_needs_leaver(pool, job));
}

static double cached_share(const Replica *replica, const Job *job) {
    if (job->options.no_cache || job->options.prompt_logprobs)
        return 0;
    size_t count = job_token_count(job);
    return (double)prefixes_match(&replica->prefixes, job_cache_space(job), job->prompt.ids, count) /
           (double)count;
}

/* Equals take turns, so that conversations spread over all the caches. */
Replica *choice_best(const Pool *pool, const Job *job, const Replica *except, bool overbooks) {
    Replica *replica, *best = NULL;
    double least = INFINITY;
    TAILQ_FOREACH(replica, &pool->replicas, pool_link) {
        const Wire__Limits *limits = replica->description->limits;
        if (replica == except || free_places(replica, overbooks) <= 0 || !would_take(pool, replica, job))
            continue;
        if (!job)
            return replica;
        bool has_slot = replica->running.count < limits->max_requests;
        double saving = has_slot ? CACHE_WORTH_REQUESTS * cached_share(replica, job) : 0;
        double cost = (replica->running.count - saving) / limits->max_requests;
        if (replica_may_cut_short(replica, job))
            cost += 2 * REQUESTS_PER_SLOT + CACHE_WORTH_REQUESTS; /* a last resort */
        if (!best || cost < least || (cost == least && replica->last_turn < best->last_turn)) {
            best = replica;
            least = cost;
        }
    }
    return best;
}

Replica *choice_emptiest(const Pool *pool, const Job *job) {
    Replica *replica, *best = NULL;
    TAILQ_FOREACH(replica, &pool->replicas, pool_link) {
        if (replica_is_open(replica) && would_take(pool, replica, job) &&
            (!best || replica->running.count < best->running.count))
            best = replica;
    }
    return best;
}
