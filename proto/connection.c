#include "proto/connection.h"

#include <string.h>

#define MONITOR_URL "inproc://monitor"
#define MONITORED_EVENTS \
    (ZMQ_EVENT_DISCONNECTED | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH | ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL)

enum { RETRY_MS = 50, SLOWEST_RETRY_MS = 400 };

static bool present_keys(void *socket, const Credentials *keys, Error *err) {
    Key public_key;
    return key_public(&keys->secret, &public_key, err) &&
           ((zmq_setsockopt(socket, ZMQ_CURVE_SERVERKEY, &keys->coordinator, sizeof(Key)) == 0 &&
             zmq_setsockopt(socket, ZMQ_CURVE_PUBLICKEY, &public_key, sizeof(Key)) == 0 &&
             zmq_setsockopt(socket, ZMQ_CURVE_SECRETKEY, &keys->secret, sizeof(Key)) == 0) ||
            wire_system_error(err));
}

static bool open_sockets(Connection *connection, const Endpoint *endpoint, const Credentials *keys,
                         Error *err) {
    connection->context = zmq_ctx_new();
    void *socket = connection->socket = wire_socket(connection->context, ZMQ_DEALER, err);
    if (!socket || (keys->present && !present_keys(socket, keys, err)))
        return false;
    wire_set_option(socket, ZMQ_SNDHWM, 0);
    wire_set_option(socket, ZMQ_RCVHWM, 0);
    wire_set_option(socket, ZMQ_IPV6, endpoint->kind == ENDPOINT_IPV6);
    wire_set_option(socket, ZMQ_RECONNECT_IVL, RETRY_MS);
    wire_set_option(socket, ZMQ_RECONNECT_IVL_MAX, SLOWEST_RETRY_MS);

    connection->monitor = wire_socket(connection->context, ZMQ_PAIR, err);
    if (!connection->monitor)
        return false;
    wire_set_option(connection->monitor, ZMQ_RCVHWM, 0); /* a full monitor would block ZeroMQ's thread */
    if (zmq_socket_monitor(socket, MONITOR_URL, MONITORED_EVENTS) != 0 ||
        zmq_connect(connection->monitor, MONITOR_URL) != 0 || zmq_connect(socket, endpoint->url) != 0)
        return wire_system_error(err);
    return true;
}

bool connection_open(Connection *connection, const Endpoint *endpoint, const Credentials *keys, Error *err) {
    *connection = (Connection){0};
    if (open_sockets(connection, endpoint, keys, err))
        return true;
    connection_close(connection, 0);
    return error_context(err, "cannot connect to %s", endpoint->url);
}

void connection_close(Connection *connection, int linger_ms) {
    if (connection->socket) {
        zmq_socket_monitor(connection->socket, NULL, 0); /* or an event would wait for a closed monitor */
        wire_set_option(connection->socket, ZMQ_LINGER, linger_ms);
        zmq_close(connection->socket);
    }
    if (connection->monitor)
        zmq_close(connection->monitor);
    wire_end_context(connection->context);
    *connection = (Connection){0};
}

/* A failed handshake is reported before the disconnection that follows it, so the first event tells most. */
bool connection_has_ended(Connection *connection) {
    uint16_t event;
    uint32_t detail;
    uint8_t frame[sizeof event + sizeof detail];
    if (connection->ending || zmq_recv(connection->monitor, frame, sizeof frame, ZMQ_DONTWAIT) < 0)
        return connection->ending;
    memcpy(&event, frame, sizeof event);
    memcpy(&detail, frame + sizeof event, sizeof detail);
    if (event == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH)
        connection->ending = ENDING_KEY_REFUSED;
    else if (event == ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL &&
             detail == ZMQ_PROTOCOL_ERROR_ZMTP_MECHANISM_MISMATCH)
        connection->ending = ENDING_MISMATCH;
    else
        connection->ending = ENDING_HUNG_UP;
    return true;
}

Error connection_explain(const Connection *connection, const Endpoint *endpoint, const Credentials *keys) {
    Error cause;
    const char *url = endpoint->url;
    if (connection->ending == ENDING_KEY_REFUSED)
        error_set(&cause, ERROR_INPUT,
                  "the coordinator at %s does not list this key. If the key is new, restart the coordinator",
                  url);
    else if (connection->ending == ENDING_MISMATCH && keys->present)
        error_set(&cause, ERROR_INPUT,
                  "the coordinator at %s uses no keys. Give it a --key-file too, or leave this one out", url);
    else if (connection->ending == ENDING_MISMATCH)
        error_set(&cause, ERROR_INPUT,
                  "the coordinator at %s needs a key. Give --key-file one from `llm-cluster keygen`", url);
    else
        error_set(&cause, ERROR_RUNTIME,
                  "the program at %s hung up; check that it is llm-coordinator, and %s", url,
                  keys->present ? "that its --key-file and ours come from one `llm-cluster keygen` folder"
                                : "whether it needs a --key-file");
    return cause;
}

void connection_poll_items(const Connection *connection, zmq_pollitem_t items[CONNECTION_POLL_ITEMS]) {
    items[0] = (zmq_pollitem_t){.socket = connection->socket, .events = ZMQ_POLLIN};
    items[1] = (zmq_pollitem_t){.socket = connection->monitor, .events = ZMQ_POLLIN};
}
