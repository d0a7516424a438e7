/* One version of one served model: its replicas, and the jobs that it has tokenized. The replicas may differ
 * in shape, but all hold one model in one dtype: that of the first, until the last leaves. */
#pragma once

#include "coordinator/replica.h"
#include "coordinator/shares.h"

struct Pool {
    ServedModel *served;
    char version[MODEL_VERSION_BYTES];
    bool is_current;  /* new requests come here */
    bool is_directed; /* someone replaces its replicas, so it stays known while it has none */
    bool has_been_ready;
    int failed_loads; /* since a replica last said that it was ready */

    TAILQ_HEAD(, Replica) replicas;
    TextModel *model;            /* NULL until a replica has joined */
    Wire__Description *departed; /* of the last replica to leave */
    Wire__Limits last_limits;    /* the same, but a failed load does not displace those that have served */
    uint64_t weights_digest;     /* of the last replica that loaded; 0 if none has said */
    uint64_t turns;

    /* These are the router's. */
    int job_count;
    JobList encoding, waiting, suspects;
    Shares shares;
    Job *on_trial; /* the suspect that has a replica to itself, or NULL */

    TAILQ_ENTRY(Pool) link;
};

Pool *pool_create(ServedModel *served, const char *version, Error *err);

/* It must have no replica and no job. */
void pool_free(Pool *pool);

/* ---- Joining and leaving ---- */

/* Refuses a replica whose model is not that of the others. Where they have all gone, it sets `*replaced`
 * instead. On success the pool owns the description. `tool_format` is as in model_create. */
bool pool_add(Pool *pool, Replica *replica, const Wire__Join *join, const char *tool_format, bool *replaced,
              Error *err);

/* The replica must have no jobs. */
void pool_remove(Pool *pool, Replica *replica);

/* Replicas can compare every weight only once they have loaded. This does so as pool_add does. */
bool pool_check_weights(Pool *pool, Replica *replica, const Wire__Report *report, bool *replaced, Error *err);

/* Whether there are replicas and all have gone, which the next beats will make official. */
bool pool_is_dying(Pool *pool);

/* ---- What it takes ---- */

/* Whether its tokenizer and limits can be used. */
bool pool_is_known(const Pool *pool);

/* Whether jobs may be tied to it. A replacement gets none until it has shown that it loads. */
bool pool_takes_jobs(const Pool *pool);

/* These three are for a pool that has had a replica. Its id is what replies call the model: the served name,
 * or else the path. Its limits are the longest of each length, and the sum of the replicas' requests. */
const Wire__Description *pool_description(const Pool *pool);
const char *pool_id(const Pool *pool);
Wire__Limits pool_limits(const Pool *pool);

/* Whether a job whose prompt is ids is within the limits of some replica. Where there is none for now, those
 * of the last one count. */
bool pool_admits(const Pool *pool, const Job *job, Error *err);

/* Whether one of those would also honour all that the job asks. */
bool pool_check_age(const Pool *pool, const Job *job, Error *err);

/* Whether any replica is ready or is getting there, among those that admit the job if it is prepared. */
bool pool_may_serve(const Pool *pool, const Job *job);

/* Whether the replica leaves the pool's work to the others. */
static inline bool pool_is_left_by(const Pool *pool, const Replica *replica) {
    return replica->retirement == RETIREMENT_MOVES ||
           (replica->retirement == RETIREMENT_FINISHES && pool->is_current);
}

/* Whether an open replica is staying. */
bool pool_is_open(const Pool *pool);
