/* One pass of a draft model, over several requests. Each guess is sampled just as the request's own token at
 * that position will be, with the same random numbers. So two models that nearly agree on the chances mostly
 * agree on the token, at any temperature. */
#pragma once

#include "engine/drafts/policy.h"
#include "engine/drafts/shadow.h"
#include "engine/masks.h"
#include "engine/step.h"

/* A shadow's part: rows of its backlog before a position. If they are all of it, it guesses the token there.
 */
typedef struct {
    Shadow *shadow;
    const Draft *draft;
    int position, rows;
    bool guesses;
} Passage;

typedef struct {
    Limits limits; /* the draft model's */
    Masks masks;   /* over the replica's vocabulary */
    Step *step;
    Passage passages[FULL_BATCH];
    BatchCounts count; /* the sum over them */
} Round;

/* `target` is the replica's model. Close it even on failure. */
bool round_open(Round *round, const Model *target, const Limits *limits, Error *err);
void round_close(Round *round);

void round_clear(Round *round);

/* Adds up to `most_rows` of a shadow's backlog, if the round and the shadow's pools have room. */
bool round_add(Round *round, Shadow *shadow, const Draft *draft, int position, int most_rows);

/* The shadows count it as read, so it must then be computed. It has a result for each passage that guesses.
 */
Batch round_pack(Round *round);
