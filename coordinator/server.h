/* The coordinator's loop: it hands each message to its owner, and keeps the heartbeat. */
#pragma once

#include "common/settings/settings.h"
#include "coordinator/admin.h"
#include "coordinator/clients.h"
#include "coordinator/http/http.h"
#include "coordinator/membership.h"

typedef struct {
    Listener listener;
    Fleet fleet;
    Router router;
    Membership membership;
    Clients clients;
    Admin admin;
    Http *http; /* NULL where it is off */
    float drain_timeout;
    double drain_end;    /* on clock_seconds; INFINITY until a drain begins */
    bool quiet;          /* log only what went wrong */
    bool refusal_logged; /* in this beat; one peer must not flood the log */
} Server;

/* The server must not move afterwards. Call server_close even on failure. */
bool server_open(Server *server, const Settings *settings, Error *err);

/* Serves until `stop_descriptor` is readable or a drain is over. It may be called again. */
bool server_run(Server *server, int stop_descriptor, Error *err);

/* One round of server_run, without its wait. */
void server_turn(Server *server, bool is_beat);

/* Makes the coordinator serve what the directive says, in place of the last one. On failure nothing has
 * changed. Until the first, it serves every name that a replica brings with the empty version. */
bool server_direct(Server *server, const Wire__Directive *directive, Error *err);

/* Takes no new request. The drain is over when the rest have ended, or after --drain-timeout. */
void server_drain(Server *server);

/* Tells the replicas to exit. Without this, they wait for the next coordinator. */
void server_stop_replicas(Server *server);

/* Fails the requests in flight. */
void server_close(Server *server);
