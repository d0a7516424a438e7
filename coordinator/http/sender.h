/* Tells HTTP clients apart, so that they share the queue fairly. A connection would not do, since a batch
 * opens many. Without named keys this is for clients that mean well: one that varies its headers gets more
 * shares. */
#pragma once

#include "coordinator/http/key.h"

#include <microhttpd.h>

/* A digest of the key's name, if it has one. Otherwise, of the peer's address without its port, the headers
 * X-Forwarded-For and User-Agent, and the query's `user`. */
uint64_t sender_digest(struct MHD_Connection *connection, const KeyOwner *owner, uint64_t user);
