#include "coordinator/server.h"

#include "common/clock.h"
#include "common/log.h"
#include "coordinator/status.h"

#include <errno.h>
#include <math.h>

enum { MESSAGES_PER_TURN = 256 }; /* so that a flood delays neither routing nor heartbeats */

static bool check_tool_format(const char *name, Error *err) {
    return !*name || dialect_check_name(name, err) || error_context(err, "--tool-format");
}

static bool direct(void *server, const Wire__Directive *directive, Error *err) {
    return server_direct(server, directive, err);
}

bool server_open(Server *server, const Settings *settings, Error *err) {
    *server =
        (Server){.quiet = settings->quiet, .drain_timeout = settings->drain_timeout, .drain_end = INFINITY};
    server->membership = (Membership){.router = &server->router, .quiet = settings->quiet};
    clients_init(&server->clients, &server->listener, &server->router);
    if (!fleet_open(&server->fleet, &server->listener, settings, err) ||
        !router_open(&server->router, &server->fleet, settings, err) ||
        !check_tool_format(settings->tool_format, err) || !listener_open(&server->listener, settings, err))
        return false;
    if (!server->listener.is_local && settings->insecure)
        log_line("warning: anyone who can reach %s can send requests or join as a replica",
                 server->listener.endpoint.url);
    return http_open(settings, &server->router, &server->http, err) &&
           admin_open(&server->admin, &server->listener, direct, server, err);
}

bool server_direct(Server *server, const Wire__Directive *directive, Error *err) {
    return router_direct(&server->router, directive, err);
}

void server_drain(Server *server) {
    if (server->router.draining)
        return;
    server->router.draining = true;
    server->drain_end = clock_seconds() + server->drain_timeout;
    if (!server->quiet && server->router.job_count)
        log_line("draining: requests in flight have %g s to end", server->drain_timeout);
}

static bool is_drained(const Server *server) {
    return server->router.draining && ((server->router.job_count == 0 && http_is_idle(server->http) &&
                                        posts_are_idle(&server->clients.posts)) ||
                                       clock_seconds() >= server->drain_end);
}

void server_stop_replicas(Server *server) {
    Replica *replica;
    TAILQ_FOREACH(replica, &server->fleet.replicas, link) {
        replica_send(replica, WIRE_EMPTY(STOP, stop));
    }
}

void server_close(Server *server) {
    router_fail_all(&server->router, &(Error){ERROR_RUNTIME, "the coordinator was stopped"});
    posts_advance(&server->clients.posts);
    clients_close(&server->clients);
    admin_close(&server->admin);
    server->router.draining = true; /* for what arrives while the last replies leave */
    http_close(server->http);
    fleet_close(&server->fleet);
    listener_close(&server->listener);
    router_close(&server->router);
}

/* ---- Messages. A failure's words follow the sender's name, and end its connection. ---- */

static void send_status(Server *server, Peer peer, uint64_t question) {
    router_advance(&server->router); /* so that the answer reflects the messages before it */
    status_send(&server->router, peer, question);
}

static bool take_from_other(Server *server, Peer peer, const zmq_msg_t *frame, Wire__Message *message,
                            Error *err) {
    const Listener *listener = &server->listener;
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_SUBMIT:
        return clients_submit(&server->clients, peer, listener_key_name(listener, frame), message->submit,
                              err);
    case WIRE__MESSAGE__BODY_CANCEL: clients_cancel(&server->clients, peer, message->cancel->id); break;
    case WIRE__MESSAGE__BODY_HELLO: listener_send(&server->listener, peer, WIRE_CLIENT_HEARTBEAT); break;
    case WIRE__MESSAGE__BODY_ASK_STATUS: send_status(server, peer, message->ask_status->id); break;
    case WIRE__MESSAGE__BODY_ORDER:
        admin_take_order(&server->admin, peer, listener_role(listener, frame), message->order);
        break;
    case WIRE__MESSAGE__BODY_JOIN: membership_take_join(&server->membership, peer, message->join); break;
    case WIRE__MESSAGE__BODY_REPORT:
    case WIRE__MESSAGE__BODY_EVENTS:
        listener_send(&server->listener, peer, WIRE_EMPTY(REJOIN, rejoin));
        break;
    case WIRE__MESSAGE__BODY_GOODBYE: break;
    default: return error_input(err, "sent a message that only a coordinator sends");
    }
    return true;
}

static void refuse(Server *server, Peer peer, const Error *fault) {
    clients_drop(&server->clients, peer);
    Replica *replica = fleet_find(&server->fleet, peer);
    if (replica) {
        membership_refuse(&server->membership, replica, fault);
        return;
    }
    Error cause;
    error_set(&cause, fault->kind, "a peer of the coordinator %s", fault->message);
    listener_refuse(&server->listener, peer, &cause);
    if (!server->refusal_logged)
        log_line("%s", cause.message);
    server->refusal_logged = true;
}

/* The other messages act only on what one of these began. */
static bool check_role(Role role, const Wire__Message *message, Error *err) {
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_JOIN:
        return role & ROLE_WORKER ||
               error_input(err, "has a client's key, which cannot join as a replica; give it worker.key");
    case WIRE__MESSAGE__BODY_HELLO:
    case WIRE__MESSAGE__BODY_SUBMIT:
    case WIRE__MESSAGE__BODY_ASK_STATUS:
        return role & ROLE_CLIENT ||
               error_input(err, "has a worker's key, which cannot send requests; give it client.key");
    default: return true;
    }
}

static bool take_frame(Server *server, Peer peer, zmq_msg_t *frame, Error *err) {
    Wire__Message *message = wire_decode(frame, err);
    if (!message)
        return false;
    Replica *replica = fleet_find(&server->fleet, peer);
    if (replica)
        membership_take_message(&server->membership, replica, message);
    Role role = listener_role(&server->listener, frame);
    bool ok =
        replica || (check_role(role, message, err) && take_from_other(server, peer, frame, message, err));
    wire_free(message);
    return ok;
}

static void take_frames(Server *server) {
    Peer peer;
    zmq_msg_t frame;
    for (int i = 0; i < MESSAGES_PER_TURN && listener_receive(&server->listener, &peer, &frame); i++) {
        Error fault;
        if (!take_frame(server, peer, &frame, &fault))
            refuse(server, peer, &fault);
        zmq_msg_close(&frame);
    }
}

/* ---- The loop ---- */

static void beat(Server *server) {
    membership_beat(&server->membership);
    clients_beat(&server->clients);
    router_beat(&server->router);
    server->refusal_logged = false;
}

void server_turn(Server *server, bool is_beat) {
    gate_answer(&server->listener.gate);
    admin_advance(&server->admin);
    take_frames(server);
    if (is_beat)
        beat(server);
    posts_advance(&server->clients.posts);
    http_advance(server->http);
    router_advance(&server->router);
}

bool server_run(Server *server, int stop_descriptor, Error *err) {
    if (!server->quiet && !server->router.draining)
        log_line("listening on %s", server->listener.endpoint.url);
    double next_beat = 0;
    for (bool is_stopped = false; !is_stopped && !is_drained(server);) {
        zmq_pollitem_t items[] = {{.fd = stop_descriptor, .events = ZMQ_POLLIN},
                                  {.fd = encoder_descriptor(server->router.encoder), .events = ZMQ_POLLIN},
                                  {.fd = http_descriptor(server->http), .events = ZMQ_POLLIN},
                                  {.fd = admin_descriptor(&server->admin), .events = ZMQ_POLLIN},
                                  {.socket = server->listener.socket, .events = ZMQ_POLLIN},
                                  {.socket = server->listener.gate.socket, .fd = -1, .events = ZMQ_POLLIN}};
        double deadline = fmin(server->router.next_deadline, http_deadline(server->http));
        deadline = fmin(deadline, posts_deadline(&server->clients.posts));
        long timeout_ms = wire_milliseconds_until(fmin(next_beat, deadline));
        if (zmq_poll(items, COUNT_OF(items), timeout_ms) < 0 && errno != EINTR)
            return wire_system_error(err);
        is_stopped = items[0].revents;
        bool is_beat = clock_seconds() >= next_beat;
        server_turn(server, is_beat);
        if (is_beat)
            next_beat = clock_seconds() + WIRE_BEAT_SECONDS;
    }
    return true;
}
