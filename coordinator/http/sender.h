/* Tells HTTP clients apart, so that they share the queue fairly. A connection would not do, since a batch
 * opens many. This is for clients that mean well: one that varies its headers gets more shares. */
#pragma once

#include "common/base.h"

#include <microhttpd.h>

/* A digest of the peer's address without its port, and of the headers X-Forwarded-For and User-Agent. */
uint64_t sender_digest(struct MHD_Connection *connection);
