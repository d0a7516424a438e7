/* How steps, residuals, logits and results travel between ranks.
 *
 * Every rank but 0 hears of each step from one rank: in the first stage from rank 0, and otherwise from a
 * rank of the stage before, which sends the residual right after it. The last stage's leader returns the
 * results to rank 0. Only leaders are sent the sampler's part of a step, and each passes it to the next.
 * Between GPUs, tensors go by NCCL. */
#pragma once

#include "engine/collectives.h"
#include "engine/step.h"
#include "model/plan.h"
#include "worker/delivery.h"
#include "worker/device.h"
#include "worker/reduce.h"

typedef struct {
    Collectives collectives; /* first, so that the table is the pipeline */
    Collectives untraced;    /* what those call, where there is a trace */
    const World *world;
    const Plan *plan;
    const Shard *shard;
    Reducer reducer;
    const RankGpu *gpu;
    Range *vocabularies; /* of the stage's ranks */
    Step *step;          /* the one in hand */
    size_t step_room;
} Pipeline;

/* Every rank of the job calls these two at the same time. Close it even if opening fails. */
bool pipeline_open(Pipeline *pipeline, const World *world, const Plan *plan, const Limits *limits,
                   const RankGpu *gpu, Error *err);
void pipeline_close(Pipeline *pipeline);

/* Rank 0: starts the step in hand on its stage's other ranks. */
bool pipeline_announce(Pipeline *pipeline, Error *err);

/* Other ranks: sleeps until there is a step in hand. */
bool pipeline_await_step(Pipeline *pipeline, Error *err);

/* Hands the step on to the next stage, if there is one. The forward pass does this for the steps that it
 * computes. */
bool pipeline_pass_step(Pipeline *pipeline, Error *err);

/* The rank that makes the results. */
int pipeline_sampling_rank(const Pipeline *pipeline);

/* For the step in hand, where the sampling rank is not rank 0. */
bool pipeline_send_results(Pipeline *pipeline, TokenLogprob *results, Error *err);
Delivery pipeline_expect_results(Pipeline *pipeline, TokenLogprob *results);
