/* What a draft model has read of one request, in a KV cache of its own. It lags behind the request while
 * nobody asks it, and runs ahead with guesses, which it takes back by reading over them.
 *
 * Layers with a window keep every page. Full pages are shared and stay cached, as the replica's are.
 *
 * Recurrent state cannot be read over, so there a shadow keeps two: one after all that it has computed, and
 * one after tokens that are certain, from which it starts again. Such a model has no prefix cache. */
#pragma once

#include "engine/drafts/drafter.h"
#include "engine/pages.h"

enum { SHADOW_SLOTS = 2 };

typedef struct {
    Limits limits;
    Pages *pages;
    Pages *slots; /* NULL if the model has no recurrent state */
} ShadowPools;

typedef struct {
    ShadowPools *pools;
    int32_t *tokens; /* that it has read, with 0 for any that its vocabulary lacks */
    int count, capacity;
    int certain;  /* how many of them will never change */
    int computed; /* how many its cache holds. The rest are to be read again */

    int32_t *pages;
    int page_count, published;
    Prefix prefix; /* of the published pages */

    int32_t tip_slot, settled_slot; /* NO_SLOT until it has them */
    int settled;                    /* the tokens that the state in the latter has seen */
} Shadow;

/* Starts after any cached prefix of the draft's known tokens. The pools must outlive it. */
Shadow shadow_open(ShadowPools *pools, const Draft *draft);
void shadow_close(Shadow *shadow);

/* Forgets what it has read from the first token before `position` that the draft does not have. */
void shadow_follow(Shadow *shadow, const Draft *draft, int position);

/* The rows that it has to compute to guess the token at a position, which it has followed up to. */
int shadow_backlog(const Shadow *shadow, int position);

/* Whether the pools have the pages and slots for those rows. */
bool shadow_has_room(const Shadow *shadow, int position);

/* Takes them. If it cannot, it gives up all that it has, and so forgets what it has read. */
bool shadow_reserve(Shadow *shadow, const Draft *draft, int position);

/* Makes the first `rows` of that backlog the batch's next sequence. `at` counts what the batch holds. */
void shadow_read(Shadow *shadow, const Draft *draft, int position, int rows, const Batch *batch,
                 BatchCounts *at);

/* Caches its pages of certain tokens, once the batch has been computed. */
void shadow_publish(Shadow *shadow, const Draft *draft);
