/* What the router holds. coordinator/router.h says what it does. */
#pragma once

#include "common/id_map.h"
#include "common/settings/settings.h"
#include "coordinator/encoder.h"
#include "coordinator/fleet.h"
#include "coordinator/metrics.h"

#define ROUTER_MAX_BYTES GIB /* of prompts, stop strings, tools and constraints, for each model */

typedef struct Router {
    Fleet *fleet;
    Encoder *encoder;
    IdMap jobs;
    int job_count;
    uint64_t last_id;
    double next_deadline;    /* when router_advance must next be called */
    double last_expiry;      /* when the deadlines were last checked */
    int max_queue, max_jobs; /* for each model. The latter is 0 for no limit */
    float replica_wait;      /* a job fails after this many seconds with no replica that might serve it */
    bool uses_defaults;      /* the model's, for what a request leaves out */
    Reasoning reasoning;     /* for HTTP's chat completions */
    bool draining;           /* no new job is taken */
    Metrics metrics;
} Router;
