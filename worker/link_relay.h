/* The link's thread. It joins the coordinator, again whenever it must, keeps the heartbeat, and relays
 * messages between the coordinator and a socket inside this process:
 *
 *     to the relay:    Events
 *     from the relay:  Assign, Cancel, Stop, Refusal, and Rejoin whenever a coordinator is lost */
#pragma once

#include "common/settings/settings.h"
#include "worker/link_join.h"

typedef struct Relay Relay;

Relay *relay_start(const Settings *settings, const LinkReplica *replica, Error *err);

/* The caller's end of the socket. Its queues are unbounded. */
void *relay_socket(const Relay *relay);

void relay_set_progress(Relay *relay, double share);
void relay_set_state(Relay *relay, Wire__State state);
void relay_set_tally(Relay *relay, Tally tally);
void relay_set_weights_digest(Relay *relay, uint64_t digest);

/* Ends the thread, says goodbye and frees the relay. `failure` may be NULL. */
void relay_finish(Relay *relay, const Error *failure);
