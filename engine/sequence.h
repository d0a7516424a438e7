/* A request as the scheduler holds it: its tokens, how far it has come, its KV pages and its slots. */
#pragma once

#include "engine/pages.h"
#include "engine/request.h"
#include "engine/slots.h"
#include "engine/window.h"

#include <sys/queue.h>

typedef struct Sequence {
    TAILQ_ENTRY(Sequence) link;
    Request request; /* its `tokens` are not kept */
    int32_t *tokens;
    int count, capacity;
    int end;        /* the count at which it ends */
    int scheduled;  /* tokens whose keys and values are in its pages, or on their way */
    int scored;     /* the next prompt position to report; prompt_count where none is left */
    int32_t *pages; /* room for `capacity` tokens */
    int page_count;
    int known_pages;   /* how many of its first pages the prefix cache has seen */
    Prefix prefix;     /* the cache's name for the tokens in those pages */
    Window window;     /* its pages in the layers that have a window */
    Slots slots;       /* its recurrent state */
    int cached_tokens; /* -1 until it first runs */
    int steps_in_flight;
    bool ended; /* and waiting for those steps */
} Sequence;

typedef TAILQ_HEAD(SequenceList, Sequence) SequenceList;

/* Checks the request against the limits, and copies it. A pool is NULL if the limits have none. */
Sequence *sequence_create(const Request *request, const Limits *limits, Pages *window_pool, Pages *slot_pool,
                          Error *err);
void sequence_free(Sequence *sequence);

bool sequence_append(Sequence *sequence, int32_t token, Error *err);

/* The tokens that have to pass through the model: all, but the last if nothing follows from it. */
int sequence_inputs(const Sequence *sequence);

/* Whether it has only its newest token to compute, or is waiting for that token. */
bool sequence_is_decoding(const Sequence *sequence);

/* Starts a sequence that has no pages after the longest prefix that is cached and that it can skip. */
void sequence_share_pages(Sequence *sequence, Pages *pages);

/* The pages that its inputs need beyond those that it has. */
int sequence_pages_lacking(const Sequence *sequence);
void sequence_take_pages(Sequence *sequence, Pages *pages);

/* How many more of its tokens the pool of windowed pages has room for; INT_MAX if there is no such pool. */
int sequence_window_room(const Sequence *sequence);

/* Counts `count` more tokens as scheduled, and takes their windowed pages and their snapshots' slots. There
 * must be room for the pages. */
void sequence_schedule(Sequence *sequence, int count);

/* Gives up the windowed pages that only its scheduled tokens see. The step that is being filled must hold
 * none of those tokens. */
void sequence_advance_window(Sequence *sequence);

/* Caches the pages that its first `computed` tokens fill, and the snapshots after those. */
void sequence_publish_pages(Sequence *sequence, Pages *pages, int computed);

/* It will be computed afresh if it runs again. */
void sequence_release_pages(Sequence *sequence, Pages *pages);
