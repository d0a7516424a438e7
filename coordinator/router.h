/* Takes each job from its arrival to its last event:
 *
 *     fresh --a model is known--> encoding --> waiting --a replica has room--> that replica's `running`
 *
 * Those that wait take turns as coordinator/shares.h says. When a replica goes, its jobs return to the front
 * with their output so far. One that has seen two replicas die with no token in between is a suspect: it is
 * tried with a replica to itself until its next token, and fails if that replica dies too. */
#pragma once

#include "common/id_map.h"
#include "common/settings/settings.h"
#include "coordinator/encoder.h"
#include "coordinator/fleet.h"
#include "coordinator/metrics.h"
#include "coordinator/shares.h"

#define ROUTER_MAX_BYTES GIB /* of prompts, stop strings, tools and constraints, over all jobs */

typedef struct Router {
    Fleet *fleet;
    Encoder *encoder;
    IdMap jobs;
    int job_count;
    size_t bytes;
    JobList fresh, encoding, waiting, suspects;
    Shares shares;
    Job *on_trial; /* the suspect that has a replica to itself, or NULL */
    uint64_t last_id;
    double next_deadline;    /* when router_advance must next be called */
    int max_queue, max_jobs; /* the latter is 0 for no limit */
    float replica_wait;      /* a job fails after this many seconds with no replica that might serve it */
    bool uses_defaults;      /* the model's, for what a request leaves out */
    Reasoning reasoning;     /* for HTTP's chat completions */
    bool draining;           /* no new job is taken */
    Metrics metrics;
} Router;

/* Call router_close even on failure. */
bool router_open(Router *router, Fleet *fleet, const Settings *settings, Error *err);

/* No job may be left. */
void router_close(Router *router);

/* Whether a job would find a replica now. */
bool router_is_ready(const Router *router);

/* Whether `count` more jobs may wait. If not, counts them as refused. */
bool router_has_room(Router *router, int count, Error *err);

/* Delivers nothing yet. The job stays valid until its last event. `sibling` is as in job_create. */
Job *router_submit(Router *router, const Wire__Submit *submit, const Job *sibling, JobSink sink, Error *err);

/* Delivers the job's last event at once. */
void router_cancel(Router *router, Job *job);

void router_fail_all(Router *router, const Error *cause);

/* Ignores events of jobs that have ended. False if one is malformed. */
bool router_take_events(Router *router, const Replica *replica, const Wire__Events *events, Error *err);

typedef enum {
    DEPARTURE_STOPPED,
    DEPARTURE_LOST,
    DEPARTURE_CANNOT_LOAD, /* nor would its successor, so the jobs that no other replica admits fail */
} Departure;

/* Takes back the replica's jobs, and removes it from the fleet. */
void router_drop_replica(Router *router, Replica *replica, Departure departure, const Error *cause);

/* Call this when a replica has joined. Fails the jobs that were begun with another model. */
void router_check_model(Router *router);

/* Fails the waiting jobs that a replica has worked on, since the weights that began them are gone. */
void router_fail_begun(Router *router);

/* Moves every job as far as it can go. Call it after anything has happened. */
void router_advance(Router *router);

/* Call this once a heartbeat. */
void router_beat(Router *router);

/* The jobs that are not yet on a replica. */
int router_waiting(const Router *router);
