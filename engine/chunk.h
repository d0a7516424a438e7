/* The scheduler decides a step as a list of chunks. This writes them out as the arrays that ranks compute
 * from. */
#pragma once

#include "engine/sequence.h"
#include "engine/step.h"

/* One sequence's part of a step. Its outputs are its scores, and then its choices. */
typedef struct {
    Sequence *sequence;
    Range positions;
    Range scores; /* the prompt positions that it scores */
    int choices;  /* how many of its last rows choose the token after them */
    int guesses;  /* how many of those rows are guesses */
    int misses;   /* the sequence's at the time. After one more, this chunk follows a wrong guess */
} Chunk;

/* A step has at most one chunk of each sequence. */
typedef struct {
    Chunk *list;       /* with room for the step's capacity */
    BatchCounts count; /* the sum over them */
} Chunks;

/* NULL if the sequence has none in the step. */
Chunk *chunks_find(const Chunks *chunks, const Sequence *sequence);

/* Whether the step has room for what any chunk of the sequence's known tokens brings besides its rows. */
bool chunks_have_room(const Chunks *chunks, const Sequence *sequence, BatchCounts capacity);

/* Schedules up to `most` of the sequence's tokens, from the first that is not yet scheduled. */
void chunks_add(Chunks *chunks, Sequence *sequence, int most);

/* These come before and after sequence_guess. A sequence that has no chunk gets one. */
bool chunks_have_room_for_guess(const Chunks *chunks, Sequence *sequence, BatchCounts capacity);
void chunks_add_guess(Chunks *chunks, Sequence *sequence);

/* `step` has room for the counts. Afterwards the sequences give up the slots that only this step uses. */
void chunks_pack(const Chunks *chunks, Step *step);
