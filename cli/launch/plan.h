/* Everything that is decided and checked before a cluster's first process starts. */
#pragma once

#include "cli/launch/command_lines.h"
#include "cli/launch/secrets.h"
#include "proto/desk.h"

typedef struct {
    Programs programs;
    Hosts hosts;
    Network network;
    Secrets secrets;
    Settings coordinator, worker; /* as each should get them; `worker.ranks` is never 0 */
    DeskName desk;                /* empty for a private cluster */

    /* These two are 0 unless the replicas were fitted in among others. */
    uint64_t rank_room[MAX_HOSTS]; /* the bytes that a rank may plan on, for each host */
    int skipped_gpus;              /* on the first host */
} LaunchPlan;

/* `out` starts as {0}. With `socket_folder`, the coordinator listens there and nowhere else, and logs only
 * trouble. */
bool launch_plan_make(const Settings *settings, const char *socket_folder, LaunchPlan *out, Error *err);

/* The same for more replicas of the cluster that `running` started. `hosts` stand for the hostfile. If the
 * coordinator needs a second address for them, `out` has that and its keys. */
bool launch_plan_add(const LaunchPlan *running, const Settings *settings, const Hosts *hosts, LaunchPlan *out,
                     Error *err);

/* The ranks of all replicas on a host. */
int launch_plan_count_ranks(const LaunchPlan *plan, int host);

/* The GPUs of a replica's first host that are left to others. */
int launch_plan_first_gpu(const LaunchPlan *plan, int replica);

/* Where a replica's rank 0 runs, which alone talks to the coordinator. */
const Host *launch_plan_first_host(const LaunchPlan *plan, int replica);

/* The ranks of a replica, numbered across all replicas. */
Range launch_plan_ranks(const LaunchPlan *plan, int replica);
