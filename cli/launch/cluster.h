/* The processes that a cluster starts with: a coordinator, and one mpirun for each replica. */
#pragma once

#include "cli/launch/lineup.h"

/* What every command that starts a cluster honours. */
#define SETTINGS_OF_LAUNCH                                                              \
    (SETTINGS_OF_REPLICA | SETTING_BIT(SETTING_RANKS) | SETTING_BIT(SETTING_HOSTFILE) | \
     SETTING_BIT(SETTING_SILENCE_TIMEOUT))

typedef struct {
    LaunchPlan plan; /* the coordinator's */
    Member *coordinator;
    Lineup *lineup; /* NULL once someone has taken it, who must then free it before cluster_stop */
    int desk;       /* see proto/desk.h; -1 for a private cluster */
    double last_look;
} Cluster;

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

/* member_check for each program. Call it often. */
bool cluster_check(Cluster *cluster, Error *err);

/* member_observe for each program. Call it every second or so. Returns the seconds that it counted. */
double cluster_observe(Cluster *cluster, const LlmStatus *status);
