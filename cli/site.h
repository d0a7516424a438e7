/* The ranks that `plan` reasons about: those of this host, or of hosts and GPUs that the user describes. */
#pragma once

#include "engine/budget.h"

/* Each text is one size for all hosts, or one for each with commas between. NULL or 0 where not given. */
typedef struct {
    int hosts;
    const char *host_memory, *gpu_memory;
} SiteOptions;

typedef struct {
    RankResources *ranks; /* of the first replica; the caller frees them */
    int rank_count;
    bool assumed; /* some other host was taken to have as much free as this one */
} Site;

/* Whatever the options leave open is as on this host. Only --memory stands alone: it then bounds each rank,
 * whatever this host has. */
bool site_describe(const Settings *settings, const SiteOptions *options, Site *out, Error *err);
