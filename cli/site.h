/* The ranks that `plan` reasons about: those of this host, or of hosts and GPUs that the user describes. */
#pragma once

#include "engine/budget.h"

/* Each text is one value for all hosts, or one for each with commas between. NULL or 0 where not given. */
typedef struct {
    int hosts;
    const char *host_memory, *gpu_memory, *gpus_per_host;
} SiteOptions;

/* All replicas' ranks against the GPUs that there are. It is all 0 on CPUs. */
typedef struct {
    int needed, available; /* the second is 0 if nothing tells */
    int most_on_a_host;
    bool are_slots;        /* a hostfile's slots were taken for its hosts' GPUs */
    Error shortage;        /* if some rank would have no GPU of its own */
    bool lacks_only_slots; /* and not GPUs. The shortage then names its own cure */
} GpuCount;

typedef struct {
    RankResources *ranks;     /* of each replica in turn; the caller frees them */
    int replicas, rank_count; /* the second is for one replica */
    int host_count;
    GpuCount gpus;
    bool lacks_gpu[MAX_REPLICAS]; /* for one of its ranks */
    bool assumed;                 /* some other host was taken to have as much free as this one */
} Site;

/* Whatever the options leave open is as on this host. Only --memory stands alone: it then bounds each rank,
 * whatever this host has. */
bool site_describe(const Settings *settings, const SiteOptions *options, Site *out, Error *err);
