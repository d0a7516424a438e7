/* A sequence's slots of recurrent state: one of its own while it runs, and the snapshots that it leaves for
 * the prefix cache.
 *
 * A state cannot be wound back, so a prefix can be skipped only up to a snapshot. That is the state after a
 * whole page, and the pool knows it by that page's name. Slots that no request runs in hold snapshots, and
 * the one that has been idle longest goes first. As with windows, a slot may be given up while a step in
 * flight still uses it, because every stage runs the steps in order.
 *
 * A snapshot costs no copy: the step saves the state after that row to another slot, and carries on from
 * there. Guesses are taken back in the same way: each saves the state to a slot of its own, which becomes the
 * sequence's if the guess is right. */
#pragma once

#include "engine/pages.h"
#include "kernels/batch.h"

/* Of one sequence, over all the steps in flight. */
enum { MAX_GUESSES = 60 };

/* Where a later request is likely to go on from. When room is short, they are lost in this order. */
typedef enum {
    SNAPSHOT_EARLIER, /* the answer's last whole page but one, while the last is very near its end */
    SNAPSHOT_LATEST,  /* the answer's last whole page */
    SNAPSHOT_FORK,    /* where it parted from an earlier sequence, such as after a system prompt */
    SNAPSHOT_PROMPT,  /* near the prompt's end, for a template that rewrites the answer */
    SNAPSHOT_KINDS,
} SnapshotKind;

typedef struct {
    int position; /* how many tokens it has seen; 0 if none is wanted */
    int32_t slot;
    Ticket ticket; /* 0 until it is scheduled */
} Snapshot;

typedef struct {
    Pages *pool; /* NULL if the model has no such state, and then nothing below may be called */
    int32_t own; /* NO_SLOT unless it runs */
    /* The slot with the state after its known, scheduled tokens: `own`, a snapshot that it holds, or NO_SLOT.
     */
    int32_t newest;
    int answer; /* the position after which its answer's pages get snapshots */
    Snapshot snapshots[SNAPSHOT_KINDS];
    int32_t guessed[MAX_GUESSES]; /* the state after each of its guesses, oldest first */
    int guess_count;
} Slots;

/* Holds nothing, and will leave no snapshot. */
Slots slots_empty(Pages *pool);

/* Starts from the snapshot after the page that continues `before` with these tokens. It must be cached. */
void slots_share(Slots *slots, Prefix before, const int32_t *tokens);

/* Chooses the snapshots of a sequence that skips `shared` pages, and has `fork` in common with another. */
void slots_plan_snapshots(Slots *slots, int shared, int fork, int prompt_count);

/* One must be available. */
void slots_take_own(Slots *slots);

/* Takes slots for the snapshots in a chunk, as far as any are available. The sequence has `inputs` tokens. */
void slots_schedule(Slots *slots, Range positions, int inputs);

/* Says where a chunk's rows save the state, and returns the slot that it starts from. Its known tokens are at
 * `positions`, and its newest guesses follow. `saves` has NO_SLOT for each row until then. */
int32_t slots_fill_saves(const Slots *slots, Range positions, int guesses, int32_t *saves);

/* Gives up the slots that only this chunk uses. Its step must be full, so that no other chunk takes them. */
void slots_advance(Slots *slots, Range positions);

/* Takes a slot for one more guess. One must be available. */
void slots_guess(Slots *slots);

/* The oldest guess, which is at `position`, was right. */
void slots_confirm(Slots *slots, int position);

void slots_drop_guesses(Slots *slots);

/* Makes its own state a snapshot, as it stops running after `position` tokens, which fill whole pages. */
void slots_leave_own(Slots *slots, int position);

/* Caches the snapshot after the page at a place, if it took one and still has it. */
void slots_publish(Slots *slots, int place, Prefix before, const int32_t *tokens);

/* Snapshots beyond the first `published` pages are forgotten. */
void slots_release(Slots *slots, int published);
