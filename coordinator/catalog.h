/* The models that are served, by name, and the version of each that takes new requests.
 *
 * A Directive says which they are. Until the first one, they are the names that replicas bring, each with the
 * empty version, in the order of their coming; and before any replica, one model with no name. A model or a
 * version that is no longer wanted stays for as long as it has a replica or a job. */
#pragma once

#include "coordinator/metrics.h"
#include "coordinator/pool.h"

enum { CATALOG_MAX_MODELS = 128 };

struct ServedModel {
    char name[MODEL_NAME_BYTES]; /* may be empty */
    bool is_listed;              /* requests can ask for it */
    bool waits;                  /* a replica is on its way */
    TAILQ_HEAD(, Pool) pools;
    Pool *current;
    Pool *previous; /* or NULL. It answers for the model until the current one takes jobs */
    int idle_beats; /* spent with no replica and no job */

    /* These are the router's. */
    JobList fresh; /* the jobs that are in no pool yet */
    int job_count;
    size_t bytes;
    Error last_loss; /* why a replica last went, in words for clients; empty once another has joined */
    ModelMetrics metrics;

    TAILQ_ENTRY(ServedModel) link;
};

/* It must not move. */
typedef struct {
    TAILQ_HEAD(, ServedModel) models; /* the first one that is listed takes the requests that name none */
    int count;
    bool is_directed;
} Catalog;

/* Call catalog_close even on failure, when there is no replica and no job. */
bool catalog_open(Catalog *catalog, Error *err);
void catalog_close(Catalog *catalog);

/* The listed model that a request means by `name`, which may be empty. Any name will do where the only model
 * has none. `err` may be NULL. */
ServedModel *catalog_resolve(const Catalog *catalog, const char *name, Error *err);

/* Finds a pool, or adds one that takes no request. */
Pool *catalog_pool(Catalog *catalog, const char *name, const char *version, Error *err);

/* Call this when a replica has joined. One that `is_alone` in the fleet with a new name replaces the first
 * model. */
void catalog_welcome(Catalog *catalog, ServedModel *served, bool is_alone);

/* Takes the directive's models. On failure, what is served has not changed. */
bool catalog_direct(Catalog *catalog, const Wire__Directive *directive, Error *err);

/* Frees what is no longer needed. With no directive, a model but the first is dropped after `patience` idle
 * seconds. Call this once a heartbeat. */
void catalog_beat(Catalog *catalog, float patience);

/* The pool whose tokenizer and limits stand for the model now, or NULL if none is known. */
const Pool *served_pool(const ServedModel *served);

/* As pool_id. Empty for a model with no name, while no path is known. */
const char *served_id(const ServedModel *served);

/* Its jobs that are not on a replica. */
int served_waiting(const ServedModel *served);
