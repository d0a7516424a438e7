/* When a host that was lost is to be trusted again: pure rules. It must have answered every call for a while,
 * and each loss doubles that while, so a host that comes and goes is soon left out. Times are seconds on one
 * clock that is above 0. */
#pragma once

#include "cli/launch/hosts.h"

/* Starts as {0}. */
typedef struct {
    int setbacks; /* losses and failed returns, without a calm hour between */
    double last_setback;
    double answering_since[MAX_HOSTS]; /* 0 if it missed the last call */
} Presence;

void presence_note_setback(Presence *presence, double now);
void presence_note_call(Presence *presence, int host, bool has_answered, double now);

/* How long a host must stay up, where that is `first` after one setback. */
double presence_probation(const Presence *presence, double first);

bool presence_is_back(const Presence *presence, int host, double first, double now);
