/* Where a coordinator is: HOST:PORT, [IPV6]:PORT, either after tcp://, or ipc://PATH. */
#pragma once

#include "common/error.h"

#define ENDPOINT_DEFAULT "127.0.0.1:5555"

typedef enum {
    ENDPOINT_IPV4, /* host names too */
    ENDPOINT_IPV6,
    ENDPOINT_IPC,
} EndpointKind;

typedef struct {
    EndpointKind kind;
    char place[256]; /* the host without brackets, or the path. The host * becomes 0.0.0.0 */
    int port;
    char url[288]; /* for ZeroMQ and for messages */
} Endpoint;

/* Checks the form alone: no name is looked up. */
bool endpoint_parse(const char *text, Endpoint *out, Error *err);

/* Replaces a host name by its address, which binding needs, and tells whether only this host can reach it. */
bool endpoint_resolve(Endpoint *endpoint, bool *is_local, Error *err);
