/* Hands an exchange's answer to libmicrohttpd: whole, as a stream of events, or as a refusal. */
#pragma once

#include "coordinator/http/exchange.h"

/* Whether there is something to send. A stream's headers wait for its first bytes, so that a request which is
 * refused gets a status to match. */
bool reply_is_ready(const Exchange *exchange);

/* Queues the status and the headers. Call it from inside the library's callback. */
enum MHD_Result reply_start(Exchange *exchange, const char *path);

/* A stream's status has gone out, so its failure is its last event. */
void reply_end_with_problem(Exchange *exchange);

/* Keeps only the event that is partly sent, so that the client finds a true beginning before what follows. */
void reply_drop_unread(Exchange *exchange);
