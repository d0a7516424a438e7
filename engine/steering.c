#include "engine/steering.h"

#include "common/clock.h"

/* Sequences are served in rounds. Each takes those that have had less time than a bar, which then doubles. */
#define FIRST_BAR_SECONDS 0.01

static bool lags(const Sequence *sequence) {
    return sequence->lag > 0 && !sequence->ended;
}

bool steering_has_backlog(const Roster *roster) {
    const SequenceList *lists[] = {&roster->running, &roster->waiting};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (const Sequence *sequence = TAILQ_FIRST(lists[i]); sequence;
             sequence = TAILQ_NEXT(sequence, link))
            if (lags(sequence))
                return true;
    return false;
}

bool steering_has_time_for(const Steering *steering, const Sequence *sequence) {
    return !sequence->request.constraint || steering->spent < steering->allowance;
}

void steering_charge(Steering *steering, Sequence *sequence, double start) {
    double seconds = clock_thread_seconds() - start;
    steering->spent += seconds;
    sequence->steering_seconds += seconds;
}

/* Returns whether any of the allowance is left. */
static bool serve_list(Steering *steering, const SequenceList *list, double bar, SteeringFailure *fail,
                       void *context) {
    for (Sequence *sequence = TAILQ_FIRST(list), *next; sequence; sequence = next) {
        next = TAILQ_NEXT(sequence, link);
        for (bool ok = true; ok && lags(sequence) && sequence->steering_seconds < bar;) {
            Error err;
            double start = clock_thread_seconds();
            ok = sequence_follow(sequence, &err);
            steering_charge(steering, sequence, start);
            if (!ok)
                fail(context, sequence, &err);
            if (steering->spent >= steering->allowance)
                return false;
        }
    }
    return true;
}

void steering_catch_up(Steering *steering, Roster *roster, SteeringFailure *fail, void *context) {
    steering->spent = 0;
    double bar = FIRST_BAR_SECONDS;
    while (steering_has_backlog(roster) && serve_list(steering, &roster->running, bar, fail, context) &&
           serve_list(steering, &roster->waiting, bar, fail, context))
        bar *= 2;
}
