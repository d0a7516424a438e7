/* Shares the time that constraints take between steps. One token of a grammar is bounded, but a batch of
 * costly ones, or the replay of a long answer, would hold up every other request.
 *
 * A sequence whose constraint lags sits out steps. That changes when its tokens come, and never which. */
#pragma once

#include "engine/roster.h"

typedef struct {
    double allowance; /* seconds of CPU time before each step. The piece of work that passes it is finished */
    double spent;     /* before the step that is being filled */
} Steering;

/* Begins a step's allowance, and spends it on the sequences that lag, those that have had least time first.
 * At least one makes progress. Those whose constraints fail go to `fail`, which must end them. */
typedef void SteeringFailure(void *context, Sequence *sequence, const Error *cause);
void steering_catch_up(Steering *steering, Roster *roster, SteeringFailure *fail, void *context);

bool steering_has_backlog(const Roster *roster);

/* Whether a sequence's constraint may be moved past guesses. True if it has none. */
bool steering_has_time_for(const Steering *steering, const Sequence *sequence);

/* Counts the time since `start`, which is from clock_thread_seconds. */
void steering_charge(Steering *steering, Sequence *sequence, double start);
