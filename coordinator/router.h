/* Takes each job from its arrival to its last event:
 *
 *     fresh --its model's version is known--> encoding --> waiting --a replica has room--> its `running`
 *
 * Each model has its own fresh jobs and its own limits, and each version its own queues, so none holds up
 * another. Those that wait take turns as coordinator/shares.h says. When a replica goes, its jobs return to
 * the front with their output so far. One that has seen two replicas die with no token in between is a
 * suspect: it is tried with a replica to itself until its next token, and fails if that replica dies too.
 *
 * A job and its siblings stay with their version once any of them has delivered something. Until then,
 * another version makes them all fresh again. */
#pragma once

#include "coordinator/router_state.h"

/* Call router_close even on failure. */
bool router_open(Router *router, Fleet *fleet, const Settings *settings, Error *err);

/* No job may be left. */
void router_close(Router *router);

/* Whether a job for some model would find a replica now. */
bool router_is_ready(const Router *router);

/* Whether a replica that could run a waiting job is there, or on its way. */
bool router_may_serve(const Job *job);

/* The model of that name, as in catalog_resolve. If there is none, counts `count` jobs as refused. */
ServedModel *router_resolve(Router *router, const char *name, int count, Error *err);

/* Whether `count` more jobs may wait. If not, counts them as refused. */
bool router_has_room(Router *router, ServedModel *served, int count, Error *err);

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
    DEPARTURE_CANNOT_LOAD, /* with no directive, the jobs that no other replica admits then fail */
} Departure;

/* Takes back the replica's jobs, and removes it from the fleet. `cause` reaches clients. */
void router_drop_replica(Router *router, Replica *replica, Departure departure, const Error *cause);

/* Call this when a pool that had lost its replicas has got one with another model. Its waiting jobs start
 * again, or fail if they have begun. */
void router_replace_model(Router *router, Pool *pool);

/* Moves jobs as the directive requires. On failure nothing has changed. */
bool router_direct(Router *router, const Wire__Directive *directive, Error *err);

/* Moves every job as far as it can go. Call it after anything has happened. */
void router_advance(Router *router);

/* Call this once a heartbeat. */
void router_beat(Router *router);

/* The jobs that are not yet on a replica. */
int router_waiting(const Router *router);
