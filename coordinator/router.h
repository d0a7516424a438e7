/* Takes each job from its arrival to its last event:
 *
 *     fresh --a model is known--> encoding --> waiting --a replica has room--> that replica's `running` */
#pragma once

#include "common/id_map.h"
#include "coordinator/encoder.h"
#include "coordinator/fleet.h"

#define ROUTER_MAX_JOBS 200000
#define ROUTER_MAX_BYTES GIB         /* of prompts and stop strings, over all jobs */
#define ROUTER_NO_REPLICA_SECONDS 30 /* a job fails after this long with no replica that might serve it */

typedef struct {
    Fleet *fleet;
    Encoder *encoder;
    IdMap jobs;
    int job_count;
    size_t bytes;
    JobList fresh, encoding, waiting;
    uint64_t last_id;
    double next_deadline; /* when router_advance must next be called */
} Router;

/* Call router_close even on failure. */
bool router_open(Router *router, Fleet *fleet, Error *err);

/* No job may be left. */
void router_close(Router *router);

/* Delivers nothing yet. The job stays valid until its last event. */
Job *router_submit(Router *router, const Wire__Submit *submit, JobSink sink, Error *err);

/* Delivers the job's last event at once. */
void router_cancel(Router *router, Job *job);

void router_fail_all(Router *router, const Error *cause);

/* Ignores events of jobs that have ended. False if one is malformed. */
bool router_take_events(Router *router, const Replica *replica, const Wire__Events *events, Error *err);

/* Fails the replica's jobs, and the waiting ones that no other can take, and removes it from the fleet. */
void router_drop_replica(Router *router, Replica *replica, const Error *cause);

/* Moves every job as far as it can go. Call it after anything has happened. */
void router_advance(Router *router);

/* Call this once a heartbeat. */
void router_beat(Router *router);

/* The jobs that are not yet on a replica. */
int router_waiting(const Router *router);
