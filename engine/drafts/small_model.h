/* Guesses with a draft model: a small one whose ids mean the same as the replica's.
 *
 * It comes after the drafters that cost nothing, and is asked only where it should do better than they have:
 * past the end of their guesses, or in place of a weak one. Each pass adds a guess to all the drafts that
 * want one, and is run only if those are expected to save more time than it takes (engine/drafts/thrift.h).
 */
#pragma once

#include "engine/drafts/drafter.h"
#include "model/model.h"

/* What it has done. Guesses count once the true token is known, and only if all before them were right. */
typedef struct {
    uint64_t guesses, right_guesses;
    double seconds;
} SmallModelTally;

typedef struct {
    void *context;
    bool (*compute)(void *context, const Batch *, TokenLogprob *results, Error *); /* as forward_step */
    double (*clock)(void *context);                                                /* seconds */
    Limits limits;
    SmallModelTally *tally; /* which the drafter keeps up to date */
} SmallModel;

/* `target` is the replica's model. It, and what `small` points to, must outlive the result. */
Drafter *small_model_drafter_create(const SmallModel *small, const Model *target, Error *err);
