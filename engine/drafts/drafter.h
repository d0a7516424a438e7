/* A drafter guesses a request's next tokens. Each guess becomes a row of a step, and is kept only if the
 * sampler then chooses the same token, so a drafter can change the speed and nothing else.
 *
 * Drafters are asked in turn, and each goes on from the guesses of those before it. */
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
    double
        seconds_a_token; /* of a step with no guess. A drafter's own time has to be won back at this rate */
} Stakes;

typedef struct Drafter Drafter;

struct Drafter {
    /* Adds guesses with draft_add. One that lacks memory adds none; only a broken device is a failure. */
    bool (*extend)(Drafter *, Draft *drafts, int count, Stakes stakes, Error *);
    void (*destroy)(Drafter *);
};

/* Adds a guess if there is room for it, and it is worth enough. */
static inline bool draft_add(Draft *draft, int32_t token, float chance, Stakes stakes) {
    if (draft->end == draft->limit || draft->worth * chance < stakes.least_worth)
        return false;
    draft->chances[draft->end - draft->begin] = chance;
    draft->tokens[draft->end++] = token;
    draft->worth *= chance;
    return true;
}
