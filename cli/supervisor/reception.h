/* The side of `serve` at its desk (proto/desk.h). It admits only processes of our own user: the coordinator,
 * which gets briefings and passes on admins' orders, and commands on this host. */
#pragma once

#include "proto/desk.h"

enum { MAX_VISITORS = 32 };

/* Fills in `out`, whose texts must last until the next call. */
typedef void OrderHandler(void *context, const Wire__Order *order, Wire__Headway *out);

/* Set the first three; the rest starts as 0. */
typedef struct {
    int desk; /* borrowed */
    OrderHandler *handle;
    void *context;

    int lines[MAX_VISITORS];
    int line_count;
    bool has_coordinator;
    int coordinator; /* its line */

    Bytes briefing;                /* the last one, packed without its serial */
    uint64_t serial, sent, obeyed; /* the last, and those that this coordinator has got and acted on */
} Reception;

/* Waits up to `ms` for anything to arrive, and answers all that has. */
void reception_attend(Reception *reception, int ms);

/* Gives the briefing its serial, and sends it unless the coordinator has had the same. */
void reception_brief(Reception *reception, Wire__Briefing *briefing);

/* Whether the coordinator has acted on the last briefing. */
bool reception_is_obeyed(const Reception *reception);

void reception_close(Reception *reception);
