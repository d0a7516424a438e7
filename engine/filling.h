/* Chooses the known tokens of a step: decoding requests first, and then chunks of prompts.
 *
 * Prompts are read in order, since one that is finished can answer, and can leave its start cached for the
 * next. But half of each step is offered to prompts that are more urgent than the first, so a short one never
 * waits for a long one. While such a prompt waits or any request decodes, chunks are kept small enough not to
 * hold it up for long. */
#pragma once

#include "engine/chunk.h"
#include "engine/roster.h"

typedef struct {
    int stages;
    double longest_gap;   /* the seconds that prompts may put between a stream's tokens; 0 for no bound */
    double seconds_a_row; /* that a stage lately took in a step with prompts; 0 until there has been one */
} Pace;

/* Fills an empty step. Returns whether it holds a prompt, or leaves a request waiting for pages. */
bool filling_fill(const Pace *pace, Roster *roster, Chunks *step);

/* Takes the time of one stage's share of a step with prompts. */
void filling_note_time(Pace *pace, int rows, double seconds);
