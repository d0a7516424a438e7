/* One rank of a replica. start.c builds it; then rank 0 leads (lead.c) and the others follow (follow.c). */
#pragma once

#include "checkpoint/checkpoint.h"
#include "common/file.h"
#include "common/settings/settings.h"
#include "engine/budget.h"
#include "engine/forward.h"
#include "worker/draft.h"
#include "worker/grammars.h"
#include "worker/link.h"
#include "worker/pipeline.h"
#include "worker/pulse.h"
#include "worker/supply.h"
#include "worker/trace.h"
#include "worker/vigil.h"

#include <signal.h>

typedef struct {
    World world;
    Settings settings;
    ModelPaths paths;
    volatile sig_atomic_t *stop_wanted; /* the signal. All but SIGINT drain */
    bool out_of_step;                   /* other ranks may be anywhere, so the job can only be aborted */
    bool gives_signs;                   /* see signs.h */

    Pulse *pulse;
    Vigil *vigil;                /* rank 0 only, while it starts */
    double loaded_share;         /* of the slowest rank */
    Supply supply, draft_supply; /* while it starts */
    Checkpoint *checkpoint;
    Model model; /* the checkpoint's, with the settings' group size and the tokenizer's end token */
    RankResources *ranks;
    int sharer, sharers; /* its place among the ranks that share its cores, and their count */
    Plan plan;
    Limits limits;
    uint64_t loading_bytes;
    RankGpu gpu;
    Pool *pool;
    Placement placement;
    Weights weights;
    uint64_t weights_digest; /* of the whole replica; rank 0 only */
    Pipeline pipeline;
    Forward *forward;
    RankDraft draft;
    Link *link;         /* rank 0 only */
    Grammars *grammars; /* likewise */
} Worker;

/* Takes every rank from its `world` and rank 0's `settings` to a loaded shard. On failure all ranks have the
 * same error, which is ERROR_NONE if they were asked to stop. `ok` and `err` carry in an earlier failure. */
bool worker_start(Worker *worker, bool ok, Error *err);

/* Ends a phase of the start in which the others may be waiting on their GPUs for a rank that has failed. That
 * rank gives them `grace` seconds to fail too, and then ends the job with its own reason. */
bool worker_agree_soon(Worker *worker, bool ok, double grace, Error *err);

/* Runs the rank's share of the step in hand. */
static inline bool worker_compute(Worker *worker, TokenLogprob *results, Error *err) {
    Step *step = worker->pipeline.step;
    Batch batch = pipeline_samples(&worker->pipeline) ? step_batch(step) : step_batch_without_sampling(step);
    trace_set_rows(worker->world.trace, batch.count.rows);
    Activity before = trace_enter(worker->world.trace, ACTIVITY_COMPUTE);
    bool ok = forward_step(worker->forward, &batch, results, err);
    trace_enter(worker->world.trace, before);
    return ok;
}

/* Serves until told to stop. */
bool worker_lead(Worker *worker, Error *err);
bool worker_follow(Worker *worker, Error *err);

/* Frees all but the world and the link. Every rank calls it. */
void worker_free(Worker *worker);
