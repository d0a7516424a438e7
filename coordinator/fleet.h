/* The replicas that have joined, of every model and version. */
#pragma once

#include "coordinator/catalog.h"

typedef struct {
    char replica[sizeof((Settings *)0)->replica_name];
    Retirement retirement;
} Retiree;

/* It must not move. */
typedef struct {
    Listener *listener;
    TAILQ_HEAD(, Replica) replicas;
    Catalog catalog;
    Retiree *retirees; /* of the last directive, which also binds the replicas that join after it */
    size_t retiree_count;
    float silence_timeout;
    char tool_format[sizeof((Settings *)0)->tool_format];
    uint64_t last_id;
    DraftCounts drafts; /* of all replicas, past and present, since each joined */
    Error last_failure; /* with hosts and paths, for `status` alone */
} Fleet;

/* Call fleet_close even on failure. */
bool fleet_open(Fleet *fleet, Listener *listener, const Settings *settings, Error *err);

/* No job may be left. */
void fleet_close(Fleet *fleet);

/* `pool` is that of the replica's name and version, and `*replaced` is as in pool_add. On success, takes the
 * description out of `join`. */
Replica *fleet_add(Fleet *fleet, Pool *pool, Peer peer, Wire__Join *join, bool *replaced, Error *err);

/* The replica must have no jobs. */
void fleet_remove(Fleet *fleet, Replica *replica);

Replica *fleet_find(const Fleet *fleet, Peer peer);

/* Moves no job. On failure nothing has changed. */
bool fleet_direct(Fleet *fleet, const Wire__Directive *directive, Error *err);
