/* The replicas that have joined. All hold one model in one dtype: that of the first, until the last leaves.
 */
#pragma once

#include "coordinator/job.h"
#include "coordinator/listener.h"
#include "coordinator/model.h"
#include "coordinator/prefixes.h"

struct Replica {
    Peer peer;
    uint64_t id;
    char name[128]; /* "replica 2 on node-a (pid 4711)" */
    Wire__Description *description;
    Wire__Report report;
    JobList running;
    Prefixes prefixes;
    uint64_t last_turn;      /* when it was last given a job, by the fleet's `turns` */
    bool has_weights_digest; /* it is the fleet's */
    bool unreachable;        /* a send has failed. Its last messages may yet be read */
    int silent_beats;        /* since its last message */
    int stalled_beats;       /* since its loading last advanced */
    TAILQ_ENTRY(Replica) link;
};

typedef struct {
    Listener *listener;
    TAILQ_HEAD(, Replica) replicas;
    TextModel *model; /* NULL while there is no replica */
    uint64_t epoch;   /* advances when a first replica brings another model or dtype than the last one had */
    Wire__Description *departed; /* that last one's */
    uint64_t weights_digest;     /* of the last replica that loaded; 0 if none has said */
    float silence_timeout;
    char tool_format[sizeof((Settings *)0)->tool_format];
    uint64_t last_id, turns;
    uint64_t draft_tokens, accepted_tokens; /* of all replicas, past and present, since each joined */
    Error last_failure;
} Fleet;

void fleet_init(Fleet *fleet, Listener *listener, const Settings *settings);

/* No replica may have jobs. */
void fleet_close(Fleet *fleet);

/* On success, takes the description out of `join`. */
Replica *fleet_add(Fleet *fleet, Peer peer, Wire__Join *join, Error *err);

/* The replica must have no jobs. */
void fleet_remove(Fleet *fleet, Replica *replica);

Replica *fleet_find(const Fleet *fleet, Peer peer);

/* Whether a replica is ready and reachable. */
bool fleet_is_open(const Replica *replica);

/* The open replica but `except` that suits the job best, by its load and by what it has cached. NULL if none
 * has room for the job or, with no job, for any. A job that `overbooks` may join a replica's own queue though
 * that is full, so as to get its next free slot. */
Replica *fleet_choose(const Fleet *fleet, const Job *job, const Replica *except, bool overbooks);

/* The open replica with the fewest jobs among those that admit this one, however many that is; or NULL. */
Replica *fleet_choose_emptiest(const Fleet *fleet, const Job *job);

/* How many more jobs the open replicas would take. */
int64_t fleet_free_places(const Fleet *fleet);

/* Sends a job, with its output so far, and moves it to the replica's `running`. */
bool fleet_assign(Fleet *fleet, Replica *replica, Job *job);

/* Whether any replica has limits that admit a job whose prompt is ids. `err` may be NULL. */
bool fleet_admits(const Fleet *fleet, const Job *job, Error *err);

/* Whether one of those would also honour all that the job asks. */
bool fleet_check_age(const Fleet *fleet, const Job *job, Error *err);

/* Whether any replica is ready or is getting there, among those that admit the job if it is prepared. */
bool fleet_may_serve(const Fleet *fleet, const Job *job);

/* Marks the replica unreachable on failure. */
bool fleet_send(Fleet *fleet, Replica *replica, const Wire__Message *message);

/* Whether there are replicas and all have gone, which the next beats will make official. */
bool fleet_is_dying(Fleet *fleet);

/* Sends the replica its heartbeat. False, with the cause, if it is lost. */
bool fleet_beat(Fleet *fleet, Replica *replica, Error *err);

/* Replicas can compare every weight only once they have loaded. This refuses one whose weights differ from
 * another's. Where the others have all gone, it sets `*replaced` instead. Call it before fleet_take_report.
 */
bool fleet_check_weights(Fleet *fleet, Replica *replica, const Wire__Report *report, bool *replaced,
                         Error *err);

bool fleet_take_report(Fleet *fleet, Replica *replica, const Wire__Report *report, Error *err);

/* Completes `status` with what the fleet knows, and sends it. */
void fleet_send_status(const Fleet *fleet, Peer peer, Wire__Status status);
