/* The scheduler decides a step as a list of chunks. This writes them out as the arrays that ranks compute
 * from. */
#pragma once

#include "engine/sequence.h"
#include "engine/step.h"

/* One sequence's part of a step. */
typedef struct {
    Sequence *sequence;
    Range positions;
    Range scores; /* the prompt positions that it scores */
    bool chooses; /* the token after its last */
} Chunk;

/* Up to `most` of the sequence's tokens, from the first that is not yet scheduled. */
Chunk chunk_next(Sequence *sequence, int most);

/* Its scores come first, and then its choice. */
int chunk_outputs(const Chunk *chunk);

/* Whether a step that holds `used` has room for the page tables and the history of any chunk of the sequence.
 */
bool chunk_has_room(const Sequence *sequence, BatchCounts used, BatchCounts capacity);

void chunk_add_counts(const Chunk *chunk, BatchCounts *counts);

/* `counts` is the sum over the chunks, and `step` has room for it. */
void chunks_pack(const Chunk *chunks, BatchCounts counts, Step *step);
