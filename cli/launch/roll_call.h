/* Follows one start of a replica by its signs (proto/signs.h): how far it has come, and whether its ranks
 * are on the hosts that they were meant for. mpirun and batch systems may put them elsewhere without a word.
 */
#pragma once

#include "cli/launch/hosts.h"
#include "common/host/host.h"

typedef struct {
    HostIdentity identity;
    int ranks;
} Arrival;

/* Set `hosts` and `ranks`; the rest starts as 0. */
typedef struct {
    const Hosts *hosts;
    Range ranks; /* see hosts_count_ranks */

    int launched;
    bool have_met;
    int arrival_count;
    Arrival arrivals[MAX_HOSTS];
} RollCall;

/* Returns whether the line of the replica's output was a sign. */
bool roll_call_hear(RollCall *roll, const char *line);

bool roll_call_is_complete(const RollCall *roll);

/* For a roll that is complete. Fails if the ranks are not where they were planned. */
bool roll_call_check_hosts(const RollCall *roll, Error *err);

/* What a start that has stopped short is waiting for, and what may help. */
void roll_call_explain_wait(const RollCall *roll, Error *out);
