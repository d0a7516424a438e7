#include "worker/link_relay.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/thread.h"
#include "proto/connection.h"
#include "proto/convert.h"

#include <stdatomic.h>
#include <stdlib.h>

#define PIPE_URL "inproc://relay"

enum { GOODBYE_MS = 500, BEATS_BEFORE_WAITING_IS_LOGGED = 20 };

typedef enum {
    PHASE_APART,   /* no connection; the next beat opens one */
    PHASE_JOINING, /* the Join is sent or waits for a coordinator to appear */
    PHASE_JOINED,
    PHASE_REFUSED, /* for good */
} Phase;

struct Relay {
    pthread_t thread;
    void *context, *outer;
    _Atomic double progress;
    _Atomic Wire__State state;
    atomic_int pages_used;
    _Atomic uint64_t guesses, right_guesses;
    _Atomic uint64_t weights_digest; /* set before the state leaves LOADING */
    atomic_bool finished;

    /* The thread's own, while it runs: */
    void *inner;
    Endpoint endpoint;
    Credentials keys;
    float silence_timeout;
    bool is_named;
    zmq_msg_t join;
    Connection connection;
    Phase phase;
    int silent_beats; /* since the coordinator last spoke */
    Error rebuff;     /* why a connection last ended unanswered, since then */
};

static void refuse(Relay *relay, const Error *cause) {
    Error ignored;
    Wire__Failure failure = convert_error(cause);
    wire_send(relay->inner, WIRE_MESSAGE(REFUSAL, refusal, &failure), &ignored);
    connection_close(&relay->connection, 0);
    relay->phase = PHASE_REFUSED;
}

/* A send fails only when memory runs out, and to go on without the message would hang a request. */
static void send_message(Relay *relay, void *socket, const Wire__Message *message) {
    Error err;
    if (!wire_send(socket, message, &err))
        refuse(relay, &err);
}

static void send_copy(Relay *relay, void *socket, zmq_msg_t *frame) {
    Error err;
    zmq_msg_t copy;
    zmq_msg_init(&copy);
    zmq_msg_copy(&copy, frame);
    if (!wire_send_frame(socket, &copy, &err))
        refuse(relay, &err);
}

static bool is_connected(const Relay *relay) {
    return relay->phase == PHASE_JOINING || relay->phase == PHASE_JOINED;
}

static void send_report(Relay *relay) {
    Wire__Report report = WIRE__REPORT__INIT;
    report.state = relay->state;
    report.has_kv_pages_used = true;
    report.kv_pages_used = relay->pages_used;
    report.has_draft_tokens = report.has_accepted_tokens = true;
    report.accepted_tokens = relay->right_guesses; /* first, so that it is never the larger */
    report.draft_tokens = relay->guesses;
    report.progress = relay->progress;
    report.has_weights_digest = report.state != WIRE__STATE__LOADING;
    report.weights_digest = relay->weights_digest;
    if (relay->phase == PHASE_JOINED)
        send_message(relay, relay->connection.socket, WIRE_MESSAGE(REPORT, report, &report));
}

static void start_joining(Relay *relay) {
    Error err;
    if (!connection_open(&relay->connection, &relay->endpoint, &relay->keys, &err)) {
        refuse(relay, &err);
        return;
    }
    relay->phase = PHASE_JOINING;
    send_copy(relay, relay->connection.socket, &relay->join);
}

static void part(Relay *relay) {
    bool had_joined = relay->phase == PHASE_JOINED;
    connection_close(&relay->connection, 0);
    relay->phase = PHASE_APART;
    if (had_joined) {
        relay->silent_beats = 0;
        send_message(relay, relay->inner, WIRE_EMPTY(REJOIN, rejoin));
    }
}

/* ---- From the coordinator ---- */

static void note_heartbeat(Relay *relay, const Wire__Message *heartbeat) {
    if (relay->phase == PHASE_JOINING && relay->is_named && !heartbeat->takes_wishes) {
        Error err;
        error_set(&err, ERROR_INPUT,
                  "the coordinator at %s is too old for --served-model-name; leave that out, or upgrade it",
                  relay->endpoint.url);
        refuse(relay, &err);
        return;
    }
    if (relay->phase == PHASE_JOINING) {
        if (relay->silent_beats >= BEATS_BEFORE_WAITING_IS_LOGGED)
            log_line("joined the coordinator at %s", relay->endpoint.url);
        relay->phase = PHASE_JOINED;
        send_report(relay);
    }
    relay->silent_beats = 0;
    relay->rebuff.kind = ERROR_NONE;
}

static void take_from_coordinator(Relay *relay, zmq_msg_t *frame) {
    Error err;
    Wire__Message *message = wire_decode(frame, &err);
    if (!message) {
        error_set(&err, err.kind, "the coordinator at %s %s", relay->endpoint.url, err.message);
        refuse(relay, &err);
        return;
    }
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_HEARTBEAT: note_heartbeat(relay, message); break;
    case WIRE__MESSAGE__BODY_ASSIGN:
    case WIRE__MESSAGE__BODY_CANCEL:
    case WIRE__MESSAGE__BODY_STOP: send_copy(relay, relay->inner, frame); break;
    case WIRE__MESSAGE__BODY_REFUSAL:
        err = convert_failure(message->refusal);
        error_add_context(&err, "the coordinator at %s refuses this replica", relay->endpoint.url);
        refuse(relay, &err);
        break;
    default: part(relay); break; /* a Rejoin, or our own Join: TCP can connect a free port to itself */
    }
    wire_free(message);
}

static void read_coordinator(Relay *relay) {
    bool ended = is_connected(relay) && connection_has_ended(&relay->connection);
    zmq_msg_t frame;
    while (is_connected(relay) && wire_receive_frame(relay->connection.socket, &frame)) {
        take_from_coordinator(relay, &frame);
        zmq_msg_close(&frame);
    }
    if (!ended || !is_connected(relay))
        return;
    if (relay->phase == PHASE_JOINING)
        relay->rebuff = connection_explain(&relay->connection, &relay->endpoint, &relay->keys);
    if (relay->rebuff.kind == ERROR_INPUT)
        refuse(relay, &relay->rebuff);
    else
        part(relay);
}

/* ---- The thread ---- */

/* An empty frame is a nudge: `state`, the tally or `finished` has changed. */
static void read_replica(Relay *relay) {
    zmq_msg_t frame;
    while (wire_receive_frame(relay->inner, &frame)) {
        if (zmq_msg_size(&frame) == 0)
            send_report(relay);
        else if (relay->phase == PHASE_JOINED)
            send_copy(relay, relay->connection.socket, &frame);
        zmq_msg_close(&frame);
    }
}

static void log_waiting(const Relay *relay) {
    if (relay->rebuff.kind != ERROR_NONE)
        log_line("waiting, because %s", relay->rebuff.message);
    else
        log_line("waiting for a coordinator at %s; start llm-coordinator there", relay->endpoint.url);
}

static void beat(Relay *relay) {
    if (relay->silent_beats < INT_MAX)
        relay->silent_beats++;
    if (relay->phase == PHASE_APART)
        start_joining(relay);
    if (relay->phase == PHASE_JOINING && relay->silent_beats == BEATS_BEFORE_WAITING_IS_LOGGED)
        log_waiting(relay);
    if (relay->phase == PHASE_JOINED && relay->silent_beats * WIRE_BEAT_SECONDS > relay->silence_timeout)
        part(relay);
    send_report(relay);
}

static void wait_until(const Relay *relay, double deadline) {
    zmq_pollitem_t items[1 + CONNECTION_POLL_ITEMS] = {{.socket = relay->inner, .events = ZMQ_POLLIN}};
    connection_poll_items(&relay->connection, items + 1);
    zmq_poll(items, is_connected(relay) ? COUNT_OF(items) : 1, wire_milliseconds_until(deadline));
}

static void *run(void *argument) {
    Relay *relay = argument;
    double next_beat = 0;
    do {
        if (clock_seconds() >= next_beat) {
            beat(relay);
            next_beat = clock_seconds() + WIRE_BEAT_SECONDS;
        }
        wait_until(relay, next_beat);
        read_coordinator(relay);
        read_replica(relay);
    } while (!relay->finished);
    read_replica(relay);
    return NULL;
}

/* ---- The caller's side ---- */

static bool open_pipe(Relay *relay, Error *err) {
    relay->context = zmq_ctx_new();
    zmq_ctx_set(relay->context, ZMQ_IO_THREADS, 0);
    relay->inner = wire_socket(relay->context, ZMQ_PAIR, err);
    relay->outer = wire_socket(relay->context, ZMQ_PAIR, err);
    if (!relay->inner || !relay->outer)
        return false;
    wire_set_option(relay->outer, ZMQ_SNDHWM, 0);
    wire_set_option(relay->outer, ZMQ_RCVHWM, 0);
    return (zmq_bind(relay->inner, PIPE_URL) == 0 && zmq_connect(relay->outer, PIPE_URL) == 0) ||
           wire_system_error(err);
}

static void destroy(Relay *relay) {
    if (relay->inner)
        zmq_close(relay->inner);
    if (relay->outer)
        zmq_close(relay->outer);
    wire_end_context(relay->context);
    zmq_msg_close(&relay->join);
    free(relay);
}

Relay *relay_start(const Settings *settings, const LinkReplica *replica, Error *err) {
    Relay *relay = calloc(1, sizeof *relay);
    if (!relay) {
        error_no_memory(err);
        return NULL;
    }
    relay->silence_timeout = settings->silence_timeout;
    relay->is_named = replica->served_name && replica->served_name[0];
    zmq_msg_init(&relay->join);
    if (endpoint_parse(settings->coordinator, &relay->endpoint, err) &&
        keys_load_credentials(settings->key_file, getenv(KEYS_VARIABLE), &relay->keys, err) &&
        link_encode_join(replica, &relay->join, err) && open_pipe(relay, err) &&
        thread_start(&relay->thread, run, relay, err))
        return relay;
    destroy(relay);
    return NULL;
}

void *relay_socket(const Relay *relay) {
    return relay->outer;
}

static void nudge(Relay *relay) {
    zmq_send(relay->outer, "", 0, ZMQ_DONTWAIT); /* should this fail, the next beat serves */
}

void relay_set_progress(Relay *relay, double share) {
    relay->progress = share;
}

void relay_set_tally(Relay *relay, Tally tally) {
    bool was_at_rest = relay->pages_used == 0, is_at_rest = tally.pages == 0;
    bool is_news = was_at_rest != is_at_rest || (is_at_rest && tally.guesses != relay->guesses);
    relay->guesses = tally.guesses;
    relay->right_guesses = tally.right_guesses;
    relay->pages_used = tally.pages; /* last, since a report reads it first */
    if (is_news)
        nudge(relay);
}

void relay_set_weights_digest(Relay *relay, uint64_t digest) {
    relay->weights_digest = digest;
}

void relay_set_state(Relay *relay, Wire__State state) {
    relay->state = state;
    nudge(relay);
}

void relay_finish(Relay *relay, const Error *failure) {
    relay->finished = true;
    nudge(relay);
    pthread_join(relay->thread, NULL);

    Wire__Goodbye goodbye = WIRE__GOODBYE__INIT;
    Wire__Failure cause;
    if (failure) {
        cause = convert_error(failure);
        goodbye.failure = &cause;
    }
    if (is_connected(relay))
        send_message(relay, relay->connection.socket, WIRE_MESSAGE(GOODBYE, goodbye, &goodbye));
    connection_close(&relay->connection, failure || relay->phase == PHASE_JOINED ? GOODBYE_MS : 0);
    destroy(relay);
}
