#include "coordinator/fleet.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_RETIREES = 4096 };

bool fleet_open(Fleet *fleet, Listener *listener, const Settings *settings, Error *err) {
    *fleet = (Fleet){.listener = listener, .silence_timeout = settings->silence_timeout};
    memcpy(fleet->tool_format, settings->tool_format, sizeof fleet->tool_format);
    TAILQ_INIT(&fleet->replicas);
    return catalog_open(&fleet->catalog, err);
}

void fleet_close(Fleet *fleet) {
    for (Replica *replica = TAILQ_FIRST(&fleet->replicas), *next; replica; replica = next) {
        next = TAILQ_NEXT(replica, link);
        fleet_remove(fleet, replica);
    }
    catalog_close(&fleet->catalog);
    free(fleet->retirees);
}

static Retirement find_retirement(const Fleet *fleet, const Replica *replica) {
    for (size_t i = 0; i < fleet->retiree_count; i++)
        if (strcmp(fleet->retirees[i].replica, replica->description->name) == 0)
            return fleet->retirees[i].retirement;
    return RETIREMENT_NONE;
}

Replica *fleet_add(Fleet *fleet, Pool *pool, Peer peer, Wire__Join *join, bool *replaced, Error *err) {
    Replica *replica = replica_create(fleet->listener, peer, fleet->last_id + 1, join->description, err);
    if (!replica)
        return NULL;
    if (!pool_add(pool, replica, join, fleet->tool_format, replaced, err)) {
        replica_free(replica);
        return NULL;
    }
    join->description = NULL;
    replica->retirement = find_retirement(fleet, replica);
    catalog_welcome(&fleet->catalog, pool->served, TAILQ_EMPTY(&fleet->replicas));
    TAILQ_INSERT_TAIL(&fleet->replicas, replica, link);
    fleet->last_id++;
    fleet->last_failure = (Error){0};
    return replica;
}

void fleet_remove(Fleet *fleet, Replica *replica) {
    TAILQ_REMOVE(&fleet->replicas, replica, link);
    pool_remove(replica->pool, replica);
    replica_free(replica);
}

Replica *fleet_find(const Fleet *fleet, Peer peer) {
    Replica *replica;
    TAILQ_FOREACH(replica, &fleet->replicas, link) {
        if (replica->peer == peer)
            break;
    }
    return replica;
}

static bool read_retirees(const Wire__Directive *directive, Retiree *out, Error *err) {
    for (size_t i = 0; i < directive->n_retiring; i++) {
        const Wire__Directive__Retirement *entry = directive->retiring[i];
        if (!entry->replica[0] || strlen(entry->replica) >= sizeof out->replica)
            return error_input(err, "a retiring replica's name must have from 1 to %zu bytes",
                               sizeof out->replica - 1);
        snprintf(out[i].replica, sizeof out->replica, "%s", entry->replica);
        out[i].retirement = entry->moves ? RETIREMENT_MOVES : RETIREMENT_FINISHES;
    }
    return true;
}

bool fleet_direct(Fleet *fleet, const Wire__Directive *directive, Error *err) {
    if (directive->n_retiring > MOST_RETIREES)
        return error_input(err, "at most %d replicas may retire at once", MOST_RETIREES);
    Retiree *retirees = calloc(directive->n_retiring + 1, sizeof *retirees);
    if (!retirees)
        return error_no_memory(err);
    if (!read_retirees(directive, retirees, err) || !catalog_direct(&fleet->catalog, directive, err)) {
        free(retirees);
        return false;
    }
    free(fleet->retirees);
    fleet->retirees = retirees;
    fleet->retiree_count = directive->n_retiring;
    Replica *replica;
    TAILQ_FOREACH(replica, &fleet->replicas, link) {
        replica->retirement = find_retirement(fleet, replica);
    }
    return true;
}
