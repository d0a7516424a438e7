#include "coordinator/listener.h"

#include "proto/convert.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    ROUTING_ID_BYTES = 5,     /* of those that ZeroMQ makes: a zero and a counter */
    UNREAD_MESSAGES = 250000, /* more than there can be jobs, which may all fail at once */
    BACKLOG = 1024,
    LINGER_MS = 500,
};

static bool is_socket_file(const Endpoint *endpoint) {
    return endpoint->kind == ENDPOINT_IPC && endpoint->place[0] != '@'; /* @ is Linux's abstract namespace */
}

static bool address_in_use(const Endpoint *endpoint, Error *err) {
    return error_input(err,
                       "the address %s is already in use, perhaps by another llm-coordinator; stop that "
                       "program or choose another address with --coordinator",
                       endpoint->url);
}

/* ZeroMQ deletes whatever is at the path before it binds, even a user's file or a socket in use. */
static bool check_path_is_free(const Endpoint *endpoint, Error *err) {
    struct stat status;
    if (lstat(endpoint->place, &status) != 0)
        return true;
    if (!S_ISSOCK(status.st_mode))
        return error_input(err, "%s exists and is not a socket; choose another path with --coordinator",
                           endpoint->place);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    memcpy(address.sun_path, endpoint->place, sizeof address.sun_path - 1);
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return error_runtime(err, "cannot make a socket: %s", strerror(errno));
    bool is_stale = connect(probe, (struct sockaddr *)&address, sizeof address) != 0 && errno == ECONNREFUSED;
    close(probe);
    return is_stale || address_in_use(endpoint, err);
}

static bool bind_socket(Listener *listener, Error *err) {
    const Endpoint *endpoint = &listener->endpoint;
    if (is_socket_file(endpoint) && !check_path_is_free(endpoint, err))
        return false;
    listener->is_bound = zmq_bind(listener->socket, endpoint->url) == 0;
    if (listener->is_bound)
        return true;
    if (errno == EADDRINUSE)
        return address_in_use(endpoint, err);
    return error_input(err, "cannot listen on %s: %s; choose another address with --coordinator",
                       endpoint->url,
                       errno == EADDRNOTAVAIL || errno == ENODEV ? "it is not an address of this host"
                                                                 : zmq_strerror(errno));
}

static bool check_protection(const Listener *listener, bool insecure, Error *err) {
    if (listener->is_guarded)
        return !insecure || error_input(err, "--key-file and --insecure contradict each other. Keep one");
    return listener->is_local || insecure ||
           error_input(
               err,
               "other hosts can reach %s, so it needs keys. Make them with `llm-cluster keygen keys` and "
               "give --key-file keys/coordinator.key, or add --insecure on a network that you trust",
               listener->endpoint.url);
}

static bool bind_for_replicas(Listener *listener, const char *address, Error *err) {
    Endpoint endpoint;
    bool is_local;
    if (!listener->gate.keys.present)
        return error_input(err, "--replica-address needs keys. Give --key-file");
    if (!endpoint_parse(address, &endpoint, err) || !endpoint_resolve(&endpoint, &is_local, err))
        return false;
    if (endpoint.kind == ENDPOINT_IPC)
        return error_input(err, "--replica-address is for other hosts, so it must be HOST:PORT");
    wire_set_option(listener->socket, ZMQ_IPV6, endpoint.kind == ENDPOINT_IPV6);
    if (!gate_guard(&listener->gate, listener->socket, err))
        return false;
    listener->has_replica_address = zmq_bind(listener->socket, endpoint.url) == 0;
    return listener->has_replica_address ||
           error_input(err, "cannot listen on %s: %s; choose another --replica-address", endpoint.url,
                       zmq_strerror(errno));
}

bool listener_admit_replicas(Listener *listener, const char *address, const char *keys, Error *err) {
    Gate *gate = &listener->gate;
    return listener->has_replica_address ||
           ((gate->keys.present || keys_load_server(NULL, keys, &gate->keys, err)) &&
            (gate->socket || gate_open(gate, listener->context, err)) &&
            bind_for_replicas(listener, address, err));
}

bool listener_open(Listener *listener, const Settings *settings, Error *err) {
    *listener = (Listener){0};
    Gate *gate = &listener->gate;
    if (!endpoint_parse(settings->coordinator, &listener->endpoint, err) ||
        !endpoint_resolve(&listener->endpoint, &listener->is_local, err) ||
        !keys_load_server(settings->key_file, getenv(KEYS_VARIABLE), &gate->keys, err))
        return false;
    /* Keys that llm-cluster has made for the second address leave the first as it was. */
    listener->is_guarded = gate->keys.present && (settings->key_file[0] || !settings->replica_address[0]);
    if (!check_protection(listener, settings->insecure, err))
        return false;
    listener->context = zmq_ctx_new();
    listener->socket = wire_socket(listener->context, ZMQ_ROUTER, err);
    if (!listener->socket)
        return false;
    wire_set_option(listener->socket, ZMQ_ROUTER_MANDATORY, 1); /* or it drops messages in silence */
    wire_set_option(listener->socket, ZMQ_SNDHWM, UNREAD_MESSAGES);
    wire_set_option(listener->socket, ZMQ_BACKLOG, BACKLOG);
    wire_set_option(listener->socket, ZMQ_LINGER, LINGER_MS);
    wire_set_option(listener->socket, ZMQ_IPV6, listener->endpoint.kind == ENDPOINT_IPV6);
    return (!gate->keys.present || gate_open(gate, listener->context, err)) &&
           (!listener->is_guarded || gate_guard(gate, listener->socket, err)) && bind_socket(listener, err) &&
           (!settings->replica_address[0] || bind_for_replicas(listener, settings->replica_address, err));
}

void listener_close(Listener *listener) {
    if (listener->is_bound && is_socket_file(&listener->endpoint))
        unlink(listener->endpoint.place);
    if (listener->socket)
        zmq_close(listener->socket);
    gate_close(&listener->gate);
    wire_end_context(listener->context);
    *listener = (Listener){0};
}

Role listener_role(const Listener *listener, const zmq_msg_t *frame) {
    Role role = gate_role(frame);
    if (listener->is_guarded)
        return role;
    /* On the address without keys a peer can name any role in its handshake, so a role may only take away. */
    role &= ROLE_ANY;
    return role && listener->gate.keys.present ? role : ROLE_ANY;
}

const char *listener_key_name(const Listener *listener, const zmq_msg_t *frame) {
    return listener->is_guarded ? gate_key_name(frame) : "";
}

static SendResult send_to(Listener *listener, const void *id, size_t id_size, const Wire__Message *message) {
    Error ignored;
    zmq_msg_t frame;
    if (!wire_encode(message, &frame, &ignored))
        return SEND_FULL;
    if (zmq_send(listener->socket, id, id_size, ZMQ_SNDMORE | ZMQ_DONTWAIT) < 0) {
        SendResult result = errno == EHOSTUNREACH ? SEND_GONE : SEND_FULL;
        zmq_msg_close(&frame);
        return result;
    }
    return wire_send_frame(listener->socket, &frame, &ignored) ? SEND_OK : SEND_GONE;
}

SendResult listener_send(Listener *listener, Peer peer, const Wire__Message *message) {
    return send_to(listener, &peer, ROUTING_ID_BYTES, message);
}

SendResult listener_refuse(Listener *listener, Peer peer, const Error *cause) {
    Wire__Failure failure = convert_error(cause);
    return listener_send(listener, peer, WIRE_MESSAGE(REFUSAL, refusal, &failure));
}

bool listener_receive(Listener *listener, Peer *peer, zmq_msg_t *frame) {
    uint8_t id[UINT8_MAX];
    int size;
    while ((size = zmq_recv(listener->socket, id, sizeof id, ZMQ_DONTWAIT)) >= 0 &&
           wire_receive_frame(listener->socket, frame)) {
        if (size == ROUTING_ID_BYTES && id[0] == 0) {
            *peer = 0;
            memcpy(peer, id, ROUTING_ID_BYTES);
            return true;
        }
        /* An id of the peer's own would outlast its connection, and hide that it had gone. */
        zmq_msg_close(frame);
        Wire__Failure failure = convert_error(&(Error){ERROR_INPUT, "leave the socket's routing id unset"});
        send_to(listener, id, MIN((size_t)size, sizeof id), WIRE_MESSAGE(REFUSAL, refusal, &failure));
    }
    return false;
}
