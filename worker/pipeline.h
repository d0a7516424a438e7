/* How steps, residuals, logits and results travel between ranks.
 *
 * Every rank but 0 hears of each step from one rank: in the first stage from rank 0, and otherwise from a
 * rank of the stage before, which sends the residual right after it. The last stage's leader returns the
 * results to rank 0. Only leaders are sent the sampler's part of a step, and each passes it to the next.
 *
 * On CPUs all of the last stage's ranks sample. They hear of a step from their leader, each with what
 * concerns its own tokens. What leaves a stage goes by a courier, so no rank waits for another stage to
 * finish its step. Between GPUs, tensors go by NCCL. */
#pragma once

#include "engine/collectives.h"
#include "engine/step.h"
#include "model/plan.h"
#include "worker/courier.h"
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
    Courier *courier;    /* NULL on a GPU, and where nothing leaves the stage from this rank */
    int vocabulary;
    Step *shared_step; /* for the leader of ranks that all sample: the step in hand, as one of them gets it */
    Step *step;        /* the one in hand */
    size_t step_room;
} Pipeline;

/* Every rank of the job calls these two at the same time. Close it even if opening fails. */
bool pipeline_open(Pipeline *pipeline, const World *world, const Plan *plan, const Limits *limits,
                   const RankGpu *gpu, Error *err);
void pipeline_close(Pipeline *pipeline);

/* Opens every connection that GPUs which have joined their groups will use, for steps of up to `rows` rows,
 * and reads again what is free on the rank's own. Every rank calls it. The plan's layers do not matter. */
bool pipeline_rehearse(RankGpu *gpu, const Plan *plan, int rank, int rows, int hidden, Error *err);

/* Rank 0: starts the step in hand on its stage's other ranks. */
bool pipeline_announce(Pipeline *pipeline, Error *err);

/* Other ranks: sleeps until there is a step in hand. */
bool pipeline_await_step(Pipeline *pipeline, Error *err);

/* The same for a step that is known to be on its way, so the wait has a deadline. */
bool pipeline_await_due_step(Pipeline *pipeline, Error *err);

/* Hands a STEP_STOP on to the next stage, if there is one, and waits until all that the rank has sent has
 * gone. */
bool pipeline_pass_step(Pipeline *pipeline, Error *err);

/* Whether this rank's steps have the sampler's part. */
bool pipeline_samples(const Pipeline *pipeline);

/* The rank that makes the results. */
int pipeline_sampling_rank(const Pipeline *pipeline);

/* For the step in hand, where the sampling rank is not rank 0. */
bool pipeline_send_results(Pipeline *pipeline, TokenLogprob *results, Error *err);
Delivery pipeline_expect_results(Pipeline *pipeline, TokenLogprob *results);
