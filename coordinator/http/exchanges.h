/* Takes each HTTP request from its headers to the last byte of its reply:
 *
 *     receiving --all of the body--> reading --its query--> answering --> replying
 *
 * A connection is suspended while it has nothing to send. libmicrohttpd then ignores its socket, so we watch
 * for the client's leaving ourselves. */
#pragma once

#include "coordinator/http/exchange.h"

/* The caller fills in the members up to `connections`, before the library first runs. */
void exchanges_init(Exchanges *exchanges);

/* libmicrohttpd's callbacks. `context` is the Exchanges. */
enum MHD_Result exchanges_take_request(void *context, struct MHD_Connection *connection, const char *path,
                                       const char *method, const char *version, const char *upload,
                                       size_t *upload_size, void **exchange);
void exchanges_end_request(void *context, struct MHD_Connection *connection, void **exchange,
                           enum MHD_RequestTerminationCode code);
void exchanges_count_connection(void *context, struct MHD_Connection *connection, void **own,
                                enum MHD_ConnectionNotificationCode code);

/* Drops those whose client has left, starts those that have arrived, and wakes those with news. */
void exchanges_advance(Exchanges *exchanges);

/* Whether any has all of its body, and not yet all of its reply. */
bool exchanges_owe_replies(const Exchanges *exchanges);

/* Cancels every job and resumes every connection, after which the library may be stopped. */
void exchanges_abandon(Exchanges *exchanges);
