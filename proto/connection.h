/* A client's or a replica's connection to the coordinator. It waits for a coordinator that is not there yet,
 * and ends for good when the one that it reached goes away: what was in flight is then lost, and the owner
 * opens another. Queues are unbounded both ways, so nothing is dropped and no send waits. */
#pragma once

#include "proto/endpoint.h"
#include "proto/keys.h"
#include "proto/wire.h"

typedef enum {
    ENDING_NONE,
    ENDING_HUNG_UP,
    ENDING_KEY_REFUSED,
    ENDING_MISMATCH, /* only one side encrypts */
} Ending;

/* Starts as {0}, which is closed. */
typedef struct {
    void *context;
    void *socket;  /* a DEALER, for wire_send and wire_receive_frame */
    void *monitor; /* readable once the connection has ended */
    Ending ending;
} Connection;

enum { CONNECTION_POLL_ITEMS = 2 };

bool connection_open(Connection *connection, const Endpoint *endpoint, const Credentials *keys, Error *err);

/* Gives unsent messages up to `linger_ms` to leave. Accepts a closed connection. */
void connection_close(Connection *connection, int linger_ms);

/* Ask this first and then read every frame, or the coordinator's last words may be missed. */
bool connection_has_ended(Connection *connection);

/* Why one that ended before any answer did so. An input error means that trying again is of no use. */
Error connection_explain(const Connection *connection, const Endpoint *endpoint, const Credentials *keys);

/* What to hand zmq_poll to wait for a frame or the end. */
void connection_poll_items(const Connection *connection, zmq_pollitem_t items[CONNECTION_POLL_ITEMS]);
