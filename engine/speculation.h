/* Adds guesses to a step, as rows after each decoding sequence's own.
 *
 * The sampler's random numbers are keyed by position, so every row is sampled as it would be alone, and a
 * guess stands if the row before it chose that token. A wrong guess takes all later ones with it, those in
 * later steps too: stages run in order, so what their rows wrote is simply written over.
 *
 * Where no sequence has a token to compute, a step may be all guesses, which follow those in flight. That is
 * how every stage comes to work for a single request. */
#pragma once

#include "engine/chunk.h"
#include "engine/drafts/policy.h"
#include "engine/steering.h"

typedef struct {
    Drafter *drafters[MAX_DRAFTERS];
    int drafter_count;
    StepCosts costs;
} Speculation;

/* The step must hold no prompt. `ahead` is the outlook of those in flight, and `*out` gets its own. On
 * failure it has no guesses. */
bool speculation_fill(Speculation *speculation, Roster *roster, Steering *steering, Chunks *step,
                      Outlook ahead, Outlook *out, Error *err);
