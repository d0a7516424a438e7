/* A request as the scheduler holds it: its tokens, how far it has come, its KV pages and its slots. */
#pragma once

#include "engine/drafts/drafter.h"
#include "engine/masks.h"
#include "engine/pages.h"
#include "engine/request.h"
#include "engine/slots.h"
#include "engine/window.h"

#include <sys/queue.h>

/* Places in a sequence's masks: that of its next token, and then those that follow the guesses of one step.
 */
enum { OWN_MASK, FIRST_GUESS_MASK };

typedef struct Sequence {
    TAILQ_ENTRY(Sequence) link;
    Request request; /* it owns what that points to, but for `tokens`, which are not kept */
    int32_t *tokens; /* the `count` that are known, and then its guesses */
    int count, capacity;
    int end;       /* the count at which it ends */
    int scheduled; /* tokens whose keys and values are in its pages, or on their way. All its guesses are */
    int scored;    /* the next prompt position to report; prompt_count where none is left */
    Masks masks;
    int lag; /* the known tokens that its constraint has yet to pass, and 1 for its own mask. See steering.h
              */
    double steering_seconds; /* that its constraint has taken */

    int32_t *pages; /* room for `capacity` tokens */
    int page_count;
    int known_pages;   /* how many of its first pages the prefix cache has seen */
    Prefix prefix;     /* the cache's name for the tokens in those pages */
    Window window;     /* its pages in the layers that have a window */
    Slots slots;       /* its recurrent state */
    int cached_tokens; /* -1 until it first runs */
    int likely_cached; /* while it waits: the tokens that it could have skipped when it began to */

    float chances[MAX_GUESSES]; /* of its guesses, oldest first. Any constraint stands after them all */
    int misses;                 /* how often its guesses have been wrong */
    DraftMemo *memos[MAX_DRAFTERS];

    uint64_t turn;      /* see engine/roster.h */
    bool has_overtaken; /* likewise */
    uint64_t last_step; /* the number of the newest that it was in, counting from 1 */
    int steps_in_flight;
    bool is_running;
    bool ended;       /* and waiting for those steps */
    bool is_answered; /* its last event is out, so it was not cancelled */
} Sequence;

typedef TAILQ_HEAD(SequenceList, Sequence) SequenceList;

/* Checks the request against the limits, and copies it. Takes over its constraint, on failure too. A pool is
 * NULL if the limits have none. */
Sequence *sequence_create(const Request *request, const Model *model, const Limits *limits,
                          Pages *window_pool, Pages *slot_pool, Error *err);
void sequence_free(Sequence *sequence);

/* ---- Its tokens ---- */

/* Makes room for so many, guesses included. */
bool sequence_reserve(Sequence *sequence, int tokens, Error *err);

/* Whether this would be an end token. */
bool sequence_ends_at(const Sequence *sequence, int32_t token);

/* Takes one off its `lag`, which must not be 0. */
bool sequence_follow(Sequence *sequence, Error *err);

/* Schedules the token that has been put after its scheduled ones, as the step's `index`th guess of this
 * sequence. There must be room in every pool. False if the request could not go on with that token. */
bool sequence_guess(Sequence *sequence, Pages *pages, float chance, int index);

/* The chance that all its guesses are right. */
float sequence_worth(const Sequence *sequence);

/* Takes its next token if that is its oldest guess. */
bool sequence_confirm(Sequence *sequence, int32_t token);

/* Takes a next token that was not guessed, and drops all its guesses. More must follow the token. */
bool sequence_append(Sequence *sequence, Pages *pages, int32_t token, Error *err);

/* The tokens that have to pass through the model: all, but the last if nothing follows from it. */
int sequence_inputs(const Sequence *sequence);

/* Whether it has only its newest token to compute, or is waiting for that token. */
bool sequence_is_decoding(const Sequence *sequence);

/* How many of its inputs are still to be scheduled, as far as can be told while it waits. */
int sequence_unread(const Sequence *sequence);

/* ---- Its pages ---- */

/* Sets `likely_cached`, for a sequence that has no pages. */
void sequence_note_cached(Sequence *sequence, const Pages *pages);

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

/* Gives up the windowed pages that only its known, scheduled tokens see. The step that is being filled must
 * hold none of those tokens. */
void sequence_advance_window(Sequence *sequence);

/* Caches the pages that its first `computed` tokens fill, and the snapshots after those. */
void sequence_publish_pages(Sequence *sequence, Pages *pages, int computed);

/* The same for a prompt that stops half read, so that a retry goes on from there. No step may hold it. No
 * result has shown that its rows are finite, so a backend must not let a row spoil those before it. */
void sequence_publish_unfinished(Sequence *sequence, Pages *pages);

/* It will be computed afresh if it runs again. */
void sequence_release_pages(Sequence *sequence, Pages *pages);
