/* Everything that is decided and checked before a cluster's first process starts. */
#pragma once

#include "cli/launch/command_lines.h"
#include "cli/launch/secrets.h"

typedef struct {
    Programs programs;
    Hosts hosts;
    Network network;
    Secrets secrets;
    Settings coordinator, worker; /* as each should get them; `worker.ranks` is never 0 */
} LaunchPlan;

/* `out` starts as {0}. With `socket_folder`, the coordinator listens there and nowhere else, and logs only
 * trouble. */
bool launch_plan_make(const Settings *settings, const char *socket_folder, LaunchPlan *out, Error *err);

/* Where a replica's rank 0 runs, which alone talks to the coordinator. */
const Host *launch_plan_first_host(const LaunchPlan *plan, int replica);

/* The ranks of a replica, numbered across all replicas. */
Range launch_plan_ranks(const LaunchPlan *plan, int replica);
