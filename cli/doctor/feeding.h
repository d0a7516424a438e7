/* What doctor says of hosts that lack the model, and would be fed it by those that have it. */
#pragma once

#include "checkpoint/paths.h"
#include "cli/doctor/probes.h"

/* What a host's probe found it to lack. */
Lack feeding_lack(const Probe *probe);

/* Whether the host's copy is whole and sound, so that it can feed. */
bool feeding_has_model(const Probe *probe);

typedef struct {
    uint64_t bytes; /* that it would fetch, or 0 if that is not known */
    double seconds; /* likewise */
} FeedEstimate;

/* One for each host, for a replica that takes every slot, with the default split. `rates` has the bytes a
 * second from the first host to each, or 0. It needs the model on this host, and else leaves `out` alone. */
void feeding_estimate(const Survey *survey, const Probe *probes, const double *rates, FeedEstimate *out);
