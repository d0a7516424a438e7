#include "coordinator/server.h"

#include "common/clock.h"
#include "common/log.h"

#include <errno.h>
#include <math.h>

enum { MESSAGES_PER_TURN = 256 }; /* so that a flood delays neither routing nor heartbeats */

static bool check_tool_format(const char *name, Error *err) {
    return !*name || dialect_check_name(name, err) || error_context(err, "--tool-format");
}

bool server_open(Server *server, const Settings *settings, Error *err) {
    *server =
        (Server){.quiet = settings->quiet, .drain_timeout = settings->drain_timeout, .drain_end = INFINITY};
    fleet_init(&server->fleet, &server->listener, settings);
    clients_init(&server->clients, &server->listener, &server->router);
    if (!router_open(&server->router, &server->fleet, settings, err) ||
        !check_tool_format(settings->tool_format, err) || !listener_open(&server->listener, settings, err))
        return false;
    if (!server->listener.is_local && settings->insecure)
        log_line("warning: anyone who can reach %s can send requests or join as a replica",
                 server->listener.endpoint.url);
    return http_open(settings, &server->router, &server->http, err);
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
    return server->router.draining && ((server->router.job_count == 0 && http_is_idle(server->http)) ||
                                       clock_seconds() >= server->drain_end);
}

void server_stop_replicas(Server *server) {
    Replica *replica;
    TAILQ_FOREACH(replica, &server->fleet.replicas, link) {
        fleet_send(&server->fleet, replica, WIRE_EMPTY(STOP, stop));
    }
}

void server_close(Server *server) {
    router_fail_all(&server->router, &(Error){ERROR_RUNTIME, "the coordinator was stopped"});
    clients_close(&server->clients);
    server->router.draining = true; /* for what arrives while the last replies leave */
    http_close(server->http);
    fleet_close(&server->fleet);
    listener_close(&server->listener);
    router_close(&server->router);
}

/* ---- Replicas coming and going ---- */

/* With `quiet`, whoever started us reports on the replicas, and they log their own failures. */
static void lose_replica(Server *server, Replica *replica, Departure departure, const Error *cause) {
    if (!server->quiet)
        log_line("%s", cause->message);
    server->fleet.last_failure = *cause;
    router_drop_replica(&server->router, replica, departure, cause);
}

static void beat_replicas(Server *server) {
    for (Replica *replica = TAILQ_FIRST(&server->fleet.replicas), *next; replica; replica = next) {
        next = TAILQ_NEXT(replica, link);
        Error cause;
        if (!fleet_beat(&server->fleet, replica, &cause))
            lose_replica(server, replica, DEPARTURE_LOST, &cause);
    }
}

/* The defaults decide answers only where they are used, so only then must replicas agree on them. */
static bool check_defaults(const Server *server, const Wire__Join *join, Error *err) {
    Defaults offered;
    const TextModel *served = server->fleet.model;
    return !server->router.uses_defaults ||
           (defaults_read(join, &offered, err) &&
            (!served || defaults_check_same(&served->defaults, &offered, err)));
}

static void log_defaults(const Server *server) {
    const TextModel *model = server->fleet.model;
    bool is_used = server->router.uses_defaults;
    if (is_used && model->defaults.unbuilt[0])
        log_line("warning: generation_config.json asks for what is not built, and has no effect: %s",
                 model->defaults.unbuilt);
    DefaultsText defaults = defaults_text(&model->defaults);
    if (server->quiet || model->defaults_failure.kind != ERROR_NONE)
        return;
    if (is_used)
        log_line("the model's sampling defaults are in use: %s",
                 defaults.text[0] ? defaults.text : "it has none");
    else if (defaults.text[0])
        log_line("the model has sampling defaults of its own (%s); --sampling-defaults model uses them",
                 defaults.text);
}

static void log_tool_format(const Server *server) {
    const char *name = dialect_name(server->fleet.model->dialect);
    if (name && !server->quiet)
        log_line("tool calls are read in the format %s", name);
}

static void take_join(Server *server, Peer peer, Wire__Join *join) {
    /* Or a dead replica's model would be held against its successor. */
    if (fleet_is_dying(&server->fleet)) {
        listener_send(&server->listener, peer, WIRE_EMPTY(REJOIN, rejoin));
        return;
    }
    Error err;
    bool is_first = !server->fleet.model;
    Replica *replica =
        check_defaults(server, join, &err) ? fleet_add(&server->fleet, peer, join, &err) : NULL;
    if (!replica) {
        log_line("refused a replica: %s", err.message);
        listener_refuse(&server->listener, peer, &err);
        return;
    }
    router_check_model(&server->router);
    const Wire__Description *description = replica->description;
    if (!server->quiet)
        log_line("%s joined with %s in %s", replica->name, description->model, description->dtype);
    if (is_first) {
        log_defaults(server);
        log_tool_format(server);
    }
    fleet_send(&server->fleet, replica, WIRE_EMPTY(HEARTBEAT, heartbeat));
}

static bool take_report(Server *server, Replica *replica, const Wire__Report *report, Error *err) {
    bool replaced;
    if (!fleet_check_weights(&server->fleet, replica, report, &replaced, err))
        return false;
    if (replaced)
        router_fail_begun(&server->router);
    if (!server->quiet && report->state != WIRE__STATE__LOADING && replica->report.state != report->state)
        log_line("%s is %s", replica->name, report->state == WIRE__STATE__READY ? "ready" : "draining");
    return fleet_take_report(&server->fleet, replica, report, err);
}

static void take_goodbye(Server *server, Replica *replica, const Wire__Goodbye *goodbye) {
    Error cause;
    if (goodbye->failure) {
        error_set(&cause, ERROR_RUNTIME, "%s failed: %s", replica->name, goodbye->failure->message);
        bool was_loading = replica->report.state == WIRE__STATE__LOADING;
        lose_replica(server, replica, was_loading ? DEPARTURE_CANNOT_LOAD : DEPARTURE_LOST, &cause);
        return;
    }
    error_set(&cause, ERROR_RUNTIME, "%s was stopped", replica->name);
    if (!server->quiet)
        log_line("%s", cause.message);
    router_drop_replica(&server->router, replica, DEPARTURE_STOPPED, &cause);
}

/* ---- Messages. A failure's words follow the sender's name, and end its connection. ---- */

static bool take_from_replica(Server *server, Replica *replica, const Wire__Message *message, Error *err) {
    replica->silent_beats = 0;
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_EVENTS:
        return router_take_events(&server->router, replica, message->events, err);
    case WIRE__MESSAGE__BODY_REPORT: return take_report(server, replica, message->report, err);
    case WIRE__MESSAGE__BODY_GOODBYE: take_goodbye(server, replica, message->goodbye); return true;
    default: return error_input(err, "sent a message that replicas do not send");
    }
}

static void send_status(Server *server, Peer peer, uint64_t question) {
    Router *router = &server->router;
    router_advance(router); /* so that the answer reflects the messages before it */
    Wire__Status status = WIRE__STATUS__INIT;
    status.id = question;
    status.waiting_requests = router_waiting(router);
    status.has_draining = status.has_finished_requests = status.has_failovers = true;
    status.draining = router->draining;
    status.finished_requests = router->metrics.requests[OUTCOME_DONE];
    status.failovers = router->metrics.failovers;
    fleet_send_status(&server->fleet, peer, status);
}

static bool take_from_other(Server *server, Peer peer, Wire__Message *message, Error *err) {
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_SUBMIT: return clients_submit(&server->clients, peer, message->submit, err);
    case WIRE__MESSAGE__BODY_CANCEL: clients_cancel(&server->clients, peer, message->cancel->id); break;
    case WIRE__MESSAGE__BODY_HELLO: listener_send(&server->listener, peer, WIRE_CLIENT_HEARTBEAT); break;
    case WIRE__MESSAGE__BODY_ASK_STATUS: send_status(server, peer, message->ask_status->id); break;
    case WIRE__MESSAGE__BODY_JOIN: take_join(server, peer, message->join); break;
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
    Replica *replica = fleet_find(&server->fleet, peer);
    Error cause;
    error_set(&cause, fault->kind, "%s %s", replica ? replica->name : "a peer of the coordinator",
              fault->message);
    listener_refuse(&server->listener, peer, &cause);
    clients_drop(&server->clients, peer);
    if (replica) {
        cause.kind = ERROR_RUNTIME; /* for its requests */
        lose_replica(server, replica, DEPARTURE_LOST, &cause);
    } else if (!server->refusal_logged) {
        log_line("%s", cause.message);
        server->refusal_logged = true;
    }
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
    bool ok = replica ? take_from_replica(server, replica, message, err)
                      : check_role(listener_role(&server->listener, frame), message, err) &&
                            take_from_other(server, peer, message, err);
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
    beat_replicas(server);
    clients_beat(&server->clients);
    router_beat(&server->router);
    server->refusal_logged = false;
}

void server_turn(Server *server, bool is_beat) {
    gate_answer(&server->listener.gate);
    take_frames(server);
    if (is_beat)
        beat(server);
    http_advance(server->http);
    router_advance(&server->router);
}

bool server_run(Server *server, int stop_descriptor, Error *err) {
    if (!server->quiet && !server->router.draining)
        log_line("listening on %s", server->listener.endpoint.url);
    zmq_pollitem_t items[] = {{.fd = stop_descriptor, .events = ZMQ_POLLIN},
                              {.fd = encoder_descriptor(server->router.encoder), .events = ZMQ_POLLIN},
                              {.fd = http_descriptor(server->http), .events = ZMQ_POLLIN},
                              {.socket = server->listener.socket, .events = ZMQ_POLLIN},
                              {.socket = server->listener.gate.socket, .fd = -1, .events = ZMQ_POLLIN}};
    double next_beat = 0;
    while (!items[0].revents && !is_drained(server)) {
        double deadline = fmin(server->router.next_deadline, http_deadline(server->http));
        long timeout_ms = wire_milliseconds_until(fmin(next_beat, deadline));
        if (zmq_poll(items, COUNT_OF(items), timeout_ms) < 0 && errno != EINTR)
            return wire_system_error(err);
        bool is_beat = clock_seconds() >= next_beat;
        server_turn(server, is_beat);
        if (is_beat)
            next_beat = clock_seconds() + WIRE_BEAT_SECONDS;
    }
    return true;
}

bool server_direct(Server *server, const Wire__Directive *directive, Error *err) {
    (void)server, (void)directive;
    return error_runtime(err, "this coordinator takes no directive");
}
