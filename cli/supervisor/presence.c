#include "cli/supervisor/presence.h"

#include <math.h>
#include <string.h>

#define CALM_SECONDS 3600.0

enum { MOST_DOUBLINGS = 6 };

void presence_note_setback(Presence *presence, double now) {
    presence->setbacks = now - presence->last_setback > CALM_SECONDS ? 1 : presence->setbacks + 1;
    presence->last_setback = now;
    memset(presence->answering_since, 0, sizeof presence->answering_since);
}

void presence_note_call(Presence *presence, int host, bool has_answered, double now) {
    double *since = &presence->answering_since[host];
    if (!has_answered)
        *since = 0;
    else if (*since == 0)
        *since = now;
}

double presence_probation(const Presence *presence, double first) {
    return ldexp(first, MIN(MAX(presence->setbacks - 1, 0), MOST_DOUBLINGS));
}

bool presence_is_back(const Presence *presence, int host, double first, double now) {
    double since = presence->answering_since[host];
    return since > 0 && now - since >= presence_probation(presence, first);
}
