/* One replica that has joined, and what is said to it. */
#pragma once

#include "coordinator/job.h"
#include "coordinator/listener.h"
#include "coordinator/prefixes.h"

typedef enum { RETIREMENT_NONE, RETIREMENT_FINISHES, RETIREMENT_MOVES } Retirement; /* as in a Directive */

struct Replica {
    Listener *listener;
    Peer peer;
    uint64_t id;
    char name[128]; /* "replica 2 on node-a (pid 4711)", which no client may see */
    Wire__Description *description;
    Wire__Report report;
    Pool *pool;
    Retirement retirement;
    JobList running;
    Prefixes prefixes;
    uint64_t generated_tokens;
    uint64_t last_turn;      /* when it was last given a job, by its pool's `turns` */
    bool has_weights_digest; /* it is its pool's */
    bool unreachable;        /* a send has failed. Its last messages may yet be read */
    int silent_beats;        /* since its last message */
    int stalled_beats;       /* since its loading last advanced */
    TAILQ_ENTRY(Replica) link, pool_link;
};

/* Guesses that replicas have checked, and the right ones. */
typedef struct {
    uint64_t drafted, accepted;
} DraftCounts;

/* Checks the description, and borrows it. The replica is in no pool yet. */
Replica *replica_create(Listener *listener, Peer peer, uint64_t id, Wire__Description *description,
                        Error *err);

/* Leaves the description to the caller. */
void replica_free(Replica *replica);

/* Whether it is ready and reachable. */
static inline bool replica_is_open(const Replica *replica) {
    return replica->report.state == WIRE__STATE__READY && !replica->unreachable;
}

/* Whether it is ready, or is getting there. */
bool replica_is_hopeful(const Replica *replica);

/* The name of something in the job that the replica is too old to know of, or NULL. */
const char *replica_find_unknown(const Replica *replica, const Job *job);

/* Whether a job whose prompt is ids fits it, and would be honoured in full. */
bool replica_can_run(const Replica *replica, const Job *job);

/* Whether its context may end the job's answer sooner than that of the job's first replica would have. */
bool replica_may_cut_short(const Replica *replica, const Job *job);

/* Marks the replica unreachable on failure. */
bool replica_send(Replica *replica, const Wire__Message *message);

/* Sends a job, with its output so far, and moves it to `running`. */
bool replica_assign(Replica *replica, Job *job);

/* Sends it its heartbeat. False if it is lost, with words that follow its name. */
bool replica_beat(Replica *replica, float silence_timeout, Error *err);

/* Adds the guesses that are new in the report to `drafts`. */
bool replica_take_report(Replica *replica, const Wire__Report *report, DraftCounts *drafts, Error *err);
