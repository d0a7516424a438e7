/* A drafter guesses a request's next tokens. Each guess becomes a row of a step, and is kept only if the
 * sampler then chooses the same token, so a drafter can change the speed and nothing else.
 *
 * Drafters are asked in turn, the cheapest first. Each goes on from the guesses of those before it, or puts a
 * likelier one in the place of theirs.
 *
 * A model's own prediction head would be a drafter like small_model.h, with the same shadows, opinions and
 * thrift. It would also need the residual of each accepted row, which the last stage would have to send back
 * with the tokens, and its tensors, which checkpoints now pass over. */
#pragma once

#include "engine/request.h"
#include "kernels/batch.h"

enum { MAX_DRAFTERS = 4 };

/* The start of whatever a drafter keeps for one request. It is destroyed when the request stops running. */
typedef struct DraftMemo {
    void (*destroy)(struct DraftMemo *);
} DraftMemo;

typedef struct {
    const Request *request; /* any constraint stands after the first `begin` tokens */
    DraftMemo **memo;       /* this drafter's for the request; NULL until it makes one */
    int32_t *tokens;        /* the prompt, the output so far and the guesses, with room up to `limit` */
    int known;              /* the tokens that are certain. It never falls, and they never change */
    int begin;              /* where this draft starts. Guesses before that are being checked */
    int end, limit;
    /* For each token from `begin` to `end`, the chance that it is right if all before it are. */
    float chances[MAX_DRAFT_ROWS + 1];
    float worth_at_begin,
        worth; /* the chance that all the tokens before `begin` are right, and before `end` */
} Draft;

/* What guessing costs in the step that is being filled. */
typedef struct {
    float least_worth; /* a guess that is worth less cannot pay for its row */
    /* What the step and those in flight are expected to give with no further guess, and at which rate. A
     * drafter's own time has to be won back at that rate, which is 0 until a step has been timed. */
    double tokens, seconds_a_token;
} Stakes;

typedef struct Drafter Drafter;

struct Drafter {
    /* Adds guesses with draft_add. One that lacks memory adds none; only a broken device is a failure. */
    bool (*extend)(Drafter *, Draft *drafts, int count, Stakes stakes, Error *);
    void (*destroy)(Drafter *);
};

/* Adds a guess if there is room for it, and it is worth enough. */
bool draft_add(Draft *draft, int32_t token, float chance, Stakes stakes);

/* Drops the guesses from a position on, to make way for a better one. */
void draft_cut(Draft *draft, int end);

/* The chance that all the tokens before a position are right. */
float draft_worth_before(const Draft *draft, int position);

/* Moves any constraint past the guesses before `end`, as far as it allows them, and returns the position that
 * it has reached. It must then be rewound. */
int draft_advance_constraint(const Draft *draft, int end);
void draft_rewind_constraint(const Draft *draft, int reached);
