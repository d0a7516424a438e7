/* Fits new replicas in among those that run: whether they fit once the old ones have gone, whether they also
 * fit beside them, and which old ones need not go at all. A pure function of what the hosts have reported.
 *
 * On a CPU a KV cache is claimed at the start and taken page by page. The claim of a replica that stays is
 * respected in full. That of one which is leaving is void, since it will not live to take it. So the new
 * replicas plan on all that they will inherit, and need room beside the old only for their weights and the
 * running requests. A GPU's cache is taken at once, and must fit whole. */
#pragma once

#include "cli/launch/plan.h"
#include "engine/budget.h"

/* What a host has at this moment. */
typedef struct {
    uint64_t free_bytes;
    int cores, gpu_count;
    Gpu gpus[MAX_GPUS]; /* not `present` where its memory is unknown */
} Ground;

enum { TENANT_OF_OTHER_MODEL = -1, TENANT_ON_CPU = -1 };

/* A running rank on one of the plan's hosts. */
typedef struct {
    int host, pid;
    int replica; /* its number among the old replicas, or TENANT_OF_OTHER_MODEL */
    int gpu;     /* its number on the host, or TENANT_ON_CPU */
    int tp, pp;  /* of its replica */
    uint64_t gpu_bytes;
    uint64_t held, untaken; /* of the host's memory */
} Tenant;

typedef struct {
    const LaunchPlan *plan;
    const Model *model, *draft; /* the second may be NULL */
    Dtype dtype;
    const Ground *grounds; /* for each of the plan's hosts */
    const Tenant *tenants;
    int tenant_count;
    int pages_in_use; /* by the requests that would move */

    const LaunchPlan *old_plan; /* NULL if none of its replicas can stay */
    const bool *old_is_ready;   /* for each of them */
} BerthQuestion;

typedef struct {
    bool has_room_for_both;
    bool keeps[MAX_REPLICAS]; /* the old replica of this number is the new one already */
    int kv_pages;             /* of the new replica that has the fewest */
    int skipped_gpus;         /* this and the next are for the LaunchPlan */
    uint64_t rank_room[MAX_HOSTS];
} Berth;

/* Fails if the plan does not fit even once the old replicas have gone. */
bool berth_find(const BerthQuestion *question, Berth *out, Error *err);
