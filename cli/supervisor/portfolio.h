/* The state that `serve` wants: its models, in the order in which they were first served. */
#pragma once

#include "cli/launch/lineup.h"
#include "cli/supervisor/intent.h"
#include "cli/supervisor/presence.h"

enum { MAX_SERVICES = 64 };

/* One version of a model in one shape. */
typedef struct {
    Intent intent;
    bool lost[MAX_HOSTS]; /* the hosts of the intent that it does without */
    Lineup *lineup;       /* owned; NULL until it is planned */

    /* What its replicas turned out to have, which other shapes of this version must keep. 0 until known. */
    int context;
    Device device;
} Deployment;

/* A model under its name, through all its versions and shapes. */
typedef struct {
    char name[MODEL_NAME_BYTES]; /* empty if it was given none */
    Deployment *deployment;      /* owned; NULL until its first is ready */

    Presence presence;
    double next_call;   /* to its hosts, on clock_seconds */
    int failed_rescues; /* tries to do without lost hosts, since a replica was last ready */
} Service;

/* Starts as {0}. */
typedef struct {
    Service *services[MAX_SERVICES];
    int count;
} Portfolio;

/* A copy with no lineup, or NULL. */
Deployment *deployment_copy(const Deployment *deployment, Error *err);

/* Returns once its programs have ended. Accepts NULL. */
void deployment_free(Deployment *deployment);

int deployment_count_lost(const Deployment *deployment);

/* Takes note of the coordinator's status, as member_observe does. */
void deployment_observe(Deployment *deployment, const LlmStatus *status, double seconds);

/* The member's entry in `status`, if it is ready and nothing is ending it. */
const LlmReplica *deployment_find_ready(const Member *member, const LlmStatus *status);

/* deployment_observe, for its deployment if it has one. */
void service_observe(Service *service, const LlmStatus *status, double seconds);

/* What clients call it: its name, or else its path. */
const char *service_title(const Service *service);

Service *portfolio_add(Portfolio *portfolio, const char *name, Error *err);

/* Frees the service and its deployment. */
void portfolio_remove(Portfolio *portfolio, Service *service);

/* By service_title. An empty name stands for the first. A failure lists those that there are. */
Service *portfolio_find(const Portfolio *portfolio, const char *name, Error *err);
