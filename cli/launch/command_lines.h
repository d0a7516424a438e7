/* The command lines of a cluster's programs. */
#pragma once

#include "cli/launch/hosts.h"
#include "cli/launch/words.h"
#include "common/file.h"

typedef struct {
    Path coordinator, worker; /* beside llm-cluster */
    Path mpirun;              /* beside it, or on PATH */
} Programs;

bool programs_find(Programs *out, Error *err);

void command_line_of_coordinator(const Programs *programs, const Settings *settings, Words *out);

typedef struct {
    const Settings *settings; /* as the worker should get them */
    const Hosts *hosts;
    Range ranks; /* see hosts_count_ranks */
    const char *scratch;
    const char *name;
    bool sends_keys; /* to other hosts; ranks on this one inherit them */
} ReplicaLaunch;

void command_line_of_replica(const Programs *programs, const ReplicaLaunch *launch, Words *out);
