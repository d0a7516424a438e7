/* What the user asked for: which cases run, at what sizes, and by when. It is set before any child starts. */
#pragma once

#include "common/base.h"

enum { MOST_FILTERS = 16 };

typedef struct {
    bool small;     /* sizes are those that a simulator has time for in a test */
    bool once;      /* a case runs once on the GPU, with no warm-up and no repeat */
    bool lists;     /* cases are named, and not run */
    bool simulated; /* the GPU is gpusim's */
    int layers;     /* the most that a model has; 0 for no limit */
    const char *filters[MOST_FILTERS];
    int filter_count;
    int matches;     /* cases that have passed them, in this process */
    double deadline; /* on clock_seconds, by which the part in hand must end; 0 for none */
} Agenda;

extern Agenda agenda;

/* Whether the name has all the words of some filter, or there is no filter. */
bool agenda_wants(const char *name);

/* Whether work that takes so long may still begin. */
bool agenda_has_time(double seconds);

int agenda_layers(int layers);
