/* The one ROUTER socket, which clients and replicas share. */
#pragma once

#include "common/settings/settings.h"
#include "coordinator/gate.h"
#include "proto/endpoint.h"

/* Names one connection. A program that reconnects is a new peer. */
typedef uint64_t Peer;

typedef struct {
    void *context, *socket;
    Gate gate;         /* open only if there are keys */
    Endpoint endpoint; /* resolved */
    bool is_local;     /* only this host can reach it */
    bool is_guarded;   /* it needs keys, as the replicas' own address always does */
    bool is_bound, has_replica_address;
} Listener;

typedef enum {
    SEND_OK,
    SEND_GONE,
    SEND_FULL, /* the peer has stopped reading, or memory ran out */
} SendResult;

/* Refuses an address that other hosts can reach, unless there are keys or --insecure. Call listener_close
 * even on failure. */
bool listener_open(Listener *listener, const Settings *settings, Error *err);

/* Opens the address for replicas while it serves, unless it has one. `keys` is text as in proto/keys.h, and
 * is used if there are none yet. The gate may then have a socket that it lacked. */
bool listener_admit_replicas(Listener *listener, const char *address, const char *keys, Error *err);

/* Gives unsent messages a moment to leave. */
void listener_close(Listener *listener);

/* False if nothing has arrived. Otherwise the caller closes `frame`. */
bool listener_receive(Listener *listener, Peer *peer, zmq_msg_t *frame);

/* What the sender of a received frame may do. */
Role listener_role(const Listener *listener, const zmq_msg_t *frame);

/* The name of its key, or empty. It lasts as long as the frame. */
const char *listener_key_name(const Listener *listener, const zmq_msg_t *frame);

/* Never waits. A failed send is the only sign that a peer has gone. */
SendResult listener_send(Listener *listener, Peer peer, const Wire__Message *message);

SendResult listener_refuse(Listener *listener, Peer peer, const Error *cause);
