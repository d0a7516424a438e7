/* The desk of `llm-cluster serve`: a Unix socket on which it hears from its coordinator, and from commands on
 * its own host. Each datagram is one message of wire.h. The socket's name is abstract, so it leaves no file,
 * and the kernel tells each side which user the other is. */
#pragma once

#include "proto/endpoint.h"
#include "proto/wire.h"

#include <sys/types.h>

/* `serve` gives its coordinator the desk's name in the first. It sets the second for a coordinator that
 * replaces another, which must know what is served before it takes a request. */
#define DESK_VARIABLE "LLM_LAUNCH_DESK"
#define DESK_AWAITED_VARIABLE "LLM_LAUNCH_DESK_AWAITED"

#define DESK_MAX_BYTES (128 * KIB)

typedef struct {
    char text[96];
} DeskName;

/* That of the `serve` whose coordinator listens on `endpoint`, which is resolved. */
DeskName desk_name(const Endpoint *endpoint);

/* These three return a descriptor that never blocks, or -1. */
int desk_open(const DeskName *name, Error *err);
int desk_accept(int desk);
int desk_visit(const DeskName *name);

/* The user at the other end, or -1. */
uid_t desk_peer(int line);

/* Fails if the message is too long, or if the other side has gone or stopped reading. */
bool desk_send(int line, const Wire__Message *message, Error *err);

/* NULL if nothing has arrived, or if the line is of no more use, which sets `*is_over`. Free the message with
 * wire_free. */
Wire__Message *desk_receive(int line, bool *is_over);
