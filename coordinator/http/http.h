/* The HTTP server: a client of the router, like clients.h. It runs in the coordinator's loop, and has
 * lanes for large bodies. Every function takes NULL, which is what http_open gives where HTTP is off. */
#pragma once

#include "common/settings/settings.h"
#include "coordinator/router.h"

typedef struct Http Http;

/* `settings` and `router` must outlive it. */
bool http_open(const Settings *settings, Router *router, Http **out, Error *err);

/* Gives unsent replies a moment to leave, and cancels whatever is left. */
void http_close(Http *http);

/* Call http_advance when this is readable (it is -1 for NULL), or at this time on clock_seconds, and at least
 * once a heartbeat. Ask for the time anew after calling the router. */
int http_descriptor(const Http *http);
double http_deadline(const Http *http);

/* Reads, submits and writes as far as it can without waiting. Call router_advance after it. */
void http_advance(Http *http);

/* Whether every request that has arrived has had all of its reply. */
bool http_is_idle(const Http *http);
