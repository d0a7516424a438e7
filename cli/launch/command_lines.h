/* The command lines of a cluster's programs. */
#pragma once

#include "cli/launch/network.h"
#include "cli/launch/programs.h"
#include "cli/launch/words.h"

void command_line_of_coordinator(const Programs *programs, const Settings *settings, Words *out);

/* Where one MPI job runs. */
typedef struct {
    const Hosts *hosts;
    Range ranks; /* see hosts_count_ranks */
    const Network *network;
    const char *scratch;
    bool sends_keys; /* to other hosts; ranks on this one inherit them */
} Placing;

/* From mpirun up to the worker's path. */
void command_line_of_ranks(const Programs *programs, const Placing *placing, Words *out);

typedef struct {
    Placing placing;
    const Settings *settings; /* as the worker should get them */
    const char *name;
    const uint64_t *rank_room; /* see LaunchPlan */
    int first_gpu;
} ReplicaLaunch;

void command_line_of_replica(const Programs *programs, const ReplicaLaunch *launch, Words *out);
