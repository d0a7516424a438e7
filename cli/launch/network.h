/* Which network a cluster's hosts talk over. Left to itself, Open MPI tries every interface, and hangs on one
 * such as docker0, which has the same address on each host. */
#pragma once

#include "cli/launch/hosts.h"
#include "common/host/interface.h"
#include "common/settings/settings.h"

typedef struct {
    char for_mpi[64]; /* as its tcp_if_include takes it; empty to leave the choice to it */
    char address[16]; /* this host's on it; empty if it is not known */
} Network;

/* That of --interface, or else the one subnet of this host's that holds all the others, unless Open MPI's own
 * settings choose. `mpirun` is its path. */
bool network_choose(const Settings *settings, const Hosts *hosts, const char *mpirun, Network *out,
                    Error *err);

/* A TCP port that is free on all of this host's addresses. */
bool network_free_port(int *out, Error *err);
