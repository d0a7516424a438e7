/* Keeps room for a new connection, however many are open, so that a probe passes and a request can be
 * refused.
 *
 * The library stops accepting at its limit. No more than --max-connections can have a query under way, since
 * any further query is refused, and the library's limit is well above that. So as it comes near, we close
 * whichever of the other connections has been quiet for longest. */
#pragma once

#include "common/base.h"

#include <microhttpd.h>
#include <sys/queue.h>

typedef struct HttpConnection HttpConnection;

typedef struct {
    int most; /* the library's limit */
    bool is_tls;
    int staying;                           /* open, and not closed by us */
    TAILQ_HEAD(, HttpConnection) closable; /* the longest quiet is first */
} Connections;

void connections_init(Connections *connections, int most, bool is_tls);

/* For the library's notices. `*own` is the place that it keeps for us in each connection. */
void connections_add(Connections *connections, struct MHD_Connection *connection, void **own);
void connections_remove(Connections *connections, void *own);

/* Notes that a request has begun or ended. A connection is never closed while it `has_query`. */
void connections_note(Connections *connections, struct MHD_Connection *connection, bool has_query);
