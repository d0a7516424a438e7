/* The shard plan: which rank holds what. A pure function of the model and the ranks.
 *
 * Ranks form a pipeline of stages, each a run of ranks that holds a run of layers. */
#pragma once

#include "common/error.h"
#include "model/shard.h"

typedef struct {
    int ranks;
    const int *hosts; /* a number for each rank's host. One host's ranks are adjacent */
    const uint64_t
        *memory; /* that each rank has, which a stage's share of the layers follows; NULL for equal */
    int tp, pp;  /* 0 where not given */
    Dtype dtype; /* as for shard_shape */
} PlanInput;

typedef struct {
    int tp, pp; /* tp is the widest stage */
    int ranks;
    Shard *shards;
} Plan;

bool plan_make(const Model *model, const PlanInput *input, Plan *out, Error *err);
void plan_free(Plan *plan);

/* What a rank holds of a tensor that no rank before it holds. It may have no rows or no columns. */
Rect plan_own_rect(const Model *model, const Plan *plan, int rank, TensorId tensor);
