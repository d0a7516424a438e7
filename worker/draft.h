/* A replica's draft model. Rank 0 holds all of it, on a backend of its own on the same device, and no other
 * rank needs its files. Without --draft-model, each function does nothing. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "engine/budget.h"
#include "engine/drafts/small_model.h"
#include "engine/forward.h"
#include "worker/device.h"

/* Starts as {0}. */
typedef struct {
    DraftRoom room; /* on every rank, as are the paths. The rest is rank 0's */
    ModelPaths paths;
    Checkpoint *checkpoint;
    Model model;
    Shard shard;
    Placement placement;
    Weights weights;
    Limits limits;
    Forward *forward; /* NULL until it is loaded */
    SmallModelTally tally;
} RankDraft;

/* For rank 0. Given `paths` and `checkpoint`, it refuses a model that cannot draft for `target`, and fills
 * `room`. The budget is the replica's without it. */
bool rank_draft_open(RankDraft *draft, const Settings *settings, const ModelPaths *target,
                     const Budget *budget, Error *err);

/* `pool` is what it will compute on. The stream lacks its source. `pages` are those that the budget has
 * granted. */
bool rank_draft_load(RankDraft *draft, const Settings *settings, const RankGpu *gpu, Pool *pool,
                     Stream stream, int pages, Error *err);

/* It must be loaded. */
Drafter *rank_draft_drafter(RankDraft *draft, const Model *target, Error *err);

/* Logs how good its guesses were. */
void rank_draft_log_tally(const RankDraft *draft);

void rank_draft_free(RankDraft *draft);
