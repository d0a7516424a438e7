/* The processes of a cluster: a coordinator, and one mpirun for each replica. */
#pragma once

#include "client/llmclient.h"
#include "common/settings/settings.h"

/* What every command that starts a cluster honours. */
#define SETTINGS_OF_LAUNCH                                                              \
    (SETTINGS_OF_REPLICA | SETTING_BIT(SETTING_RANKS) | SETTING_BIT(SETTING_HOSTFILE) | \
     SETTING_BIT(SETTING_SILENCE_TIMEOUT))

typedef struct Cluster Cluster;

typedef enum {
    CLUSTER_PRIVATE, /* on a socket that only this user can reach */
    CLUSTER_PUBLIC,  /* on --coordinator */
} ClusterKind;

/* Returns as soon as the processes exist. */
Cluster *cluster_start(const Settings *settings, ClusterKind kind, Error *err);

/* Returns when no process or temporary file is left. Accepts NULL. */
void cluster_stop(Cluster *cluster);

const char *cluster_endpoint(const Cluster *cluster);

/* The key that admits us, as LlmOptions takes it. */
const char *cluster_client_key(const Cluster *cluster);

/* Call one of these two often: they pass on the programs' output, and never wait. When a program has ended,
 * or ranks are on other hosts than planned, the first fails, and the second starts it again after a delay
 * that grows while it keeps failing. The first too tries a start again that was stuck, but only a few times.
 */
bool cluster_check(Cluster *cluster, Error *err);
void cluster_supervise(Cluster *cluster);

/* Ends the programs that are frozen or stuck: those that have gone unseen for --silence-timeout. Until a
 * replica joins, its signs count instead. Call it every second or so, with NULL if the coordinator did not
 * answer. */
void cluster_observe(Cluster *cluster, const LlmStatus *status);

/* Has the coordinator end once its requests have. It is not started again, but replicas still are. */
void cluster_drain(Cluster *cluster);

bool cluster_has_coordinator(const Cluster *cluster);
