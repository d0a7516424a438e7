/* The ZeroMQ clients' way in to the router. A client is remembered only while it has requests in flight. */
#pragma once

#include "coordinator/posts.h"

typedef struct {
    Listener *listener;
    Router *router;
    Posts posts;
    IdMap by_peer;
    LIST_HEAD(, Client) list;
} Clients;

void clients_init(Clients *clients, Listener *listener, Router *router);

/* Cancels whatever is left, without a word to the clients. */
void clients_close(Clients *clients);

/* A bad request fails alone. False is for what no client of ours does, and must end the connection. */
bool clients_submit(Clients *clients, Peer peer, const char *key_name, const Wire__Submit *submit,
                    Error *err);

void clients_cancel(Clients *clients, Peer peer, uint64_t id);

/* Cancels the peer's requests, if it has any, without a word to it. */
void clients_drop(Clients *clients, Peer peer);

/* Sends heartbeats, and cancels the requests of clients that have gone or have stopped reading. */
void clients_beat(Clients *clients);
