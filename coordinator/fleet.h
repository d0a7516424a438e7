/* The replicas that have joined. All hold one model in one dtype: that of the first, until the last leaves.
 */
#pragma once

#include "coordinator/job.h"
#include "coordinator/listener.h"
#include "coordinator/model.h"

struct Replica {
    Peer peer;
    uint64_t id;
    char name[128]; /* "replica 2 on node-a (pid 4711)" */
    Wire__Description *description;
    Wire__Report report;
    JobList running;
    bool unreachable;  /* a send has failed. Its last messages may yet be read */
    int silent_beats;  /* since its last message */
    int stalled_beats; /* since its loading last advanced */
    TAILQ_ENTRY(Replica) link;
};

typedef struct {
    Listener *listener;
    TAILQ_HEAD(, Replica) replicas;
    Model *model; /* NULL while there is no replica */
    uint64_t last_id;
    Error last_failure;
} Fleet;

void fleet_init(Fleet *fleet, Listener *listener);

/* On success, takes the description out of `join`. */
Replica *fleet_add(Fleet *fleet, Peer peer, Wire__Join *join, Error *err);

/* The replica must have no jobs, and the last one may leave only once no job is prepared. */
void fleet_remove(Fleet *fleet, Replica *replica);

Replica *fleet_find(const Fleet *fleet, Peer peer);

/* The reachable, ready replica with the least load that has room for the job, or NULL. With no job, for any.
 */
Replica *fleet_choose(const Fleet *fleet, const Job *job);

/* Whether any replica but `except` has limits that admit a prepared job. `err` may be NULL. */
bool fleet_admits(const Fleet *fleet, const Job *job, const Replica *except, Error *err);

/* Whether any replica is ready or is getting there, among those that admit the job if it is prepared. */
bool fleet_may_serve(const Fleet *fleet, const Job *job);

/* Marks the replica unreachable on failure. */
bool fleet_send(Fleet *fleet, Replica *replica, const Wire__Message *message);

/* Whether there are replicas and all have gone, which the next beats will make official. */
bool fleet_is_dying(Fleet *fleet);

/* Sends the replica its heartbeat. False, with the cause, if it is lost. */
bool fleet_beat(Fleet *fleet, Replica *replica, Error *err);

bool fleet_take_report(Replica *replica, const Wire__Report *report, Error *err);

/* Answers an AskStatus. */
void fleet_send_status(const Fleet *fleet, Peer peer, uint64_t question, int waiting_requests);
