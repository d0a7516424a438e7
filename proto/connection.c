#include "proto/connection.h"

#define MONITOR_URL "inproc://monitor"

enum { RETRY_MS = 50, SLOWEST_RETRY_MS = 400 };

static bool open_sockets(Connection *connection, const Endpoint *endpoint, Error *err) {
    connection->context = zmq_ctx_new();
    void *socket = connection->socket = wire_socket(connection->context, ZMQ_DEALER, err);
    if (!socket)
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
    if (zmq_socket_monitor(socket, MONITOR_URL, ZMQ_EVENT_DISCONNECTED) != 0 ||
        zmq_connect(connection->monitor, MONITOR_URL) != 0 || zmq_connect(socket, endpoint->url) != 0)
        return wire_system_error(err);
    return true;
}

bool connection_open(Connection *connection, const Endpoint *endpoint, Error *err) {
    *connection = (Connection){0};
    if (open_sockets(connection, endpoint, err))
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

bool connection_has_ended(const Connection *connection) {
    zmq_pollitem_t item = {.socket = connection->monitor, .events = ZMQ_POLLIN};
    return zmq_poll(&item, 1, 0) > 0;
}

void connection_poll_items(const Connection *connection, zmq_pollitem_t items[CONNECTION_POLL_ITEMS]) {
    items[0] = (zmq_pollitem_t){.socket = connection->socket, .events = ZMQ_POLLIN};
    items[1] = (zmq_pollitem_t){.socket = connection->monitor, .events = ZMQ_POLLIN};
}
