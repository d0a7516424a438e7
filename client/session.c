#include "client/session.h"

#include "common/clock.h"
#include "proto/convert.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The coordinator ends a request at its timeout. This much later, we do so for one that cannot. */
#define TIMEOUT_GRACE_SECONDS 1.0

/* A longer gap between two reads counts as this much silence: it may be this process that was stopped. */
#define LONGEST_GAP_SECONDS 1.0

void news_free(News *news) {
    if (!news)
        return;
    wire_free(news->message);
    free(news->pieces);
    free(news->failure);
    free(news);
}

/* ---- Ending requests ---- */

static void end_request(Session *session, News *request) {
    id_map_remove(&session->requests, request->id);
    TAILQ_REMOVE(&session->awaited, request, link);
    TAILQ_INSERT_TAIL(&session->arrived, request, link);
}

static void fail_request(Session *session, News *request, const Error *cause) {
    request->failure_kind = cause->kind;
    request->failure = strdup(cause->message);
    end_request(session, request);
}

/* The caller has set `loss`. */
static void disconnect(Session *session) {
    connection_close(&session->connection, 0);
    while (!TAILQ_EMPTY(&session->awaited))
        fail_request(session, TAILQ_FIRST(&session->awaited), &session->loss);
}

static bool is_open(const Session *session) {
    return session->connection.socket != NULL;
}

static void expire_requests(Session *session, double now) {
    if (now < session->next_deadline)
        return;
    Error cause;
    error_set(&cause, ERROR_RUNTIME, "the request timed out, and the coordinator at %s does not answer",
              session->endpoint.url);
    session->next_deadline = INFINITY;
    for (News *request = TAILQ_FIRST(&session->awaited), *next; request; request = next) {
        next = TAILQ_NEXT(request, link);
        if (request->deadline <= now) {
            session_cancel(session, request->id);
            fail_request(session, request, &cause);
        } else
            session->next_deadline = fmin(session->next_deadline, request->deadline);
    }
}

/* ---- Reading ---- */

/* protobuf-c puts no NUL after bytes. */
static bool terminate_text(ProtobufCBinaryData *text, Error *err) {
    if (text->len == 0)
        return true;
    uint8_t *data = realloc(text->data, text->len + 1);
    if (!data)
        return error_no_memory(err);
    data[text->len] = 0;
    text->data = data;
    return true;
}

static const char *text_of(ProtobufCBinaryData text) {
    return text.len ? (const char *)text.data : "";
}

/* `*out` stays NULL where there are none, and on failure. */
static bool list_pieces(const Wire__Event *event, LlmPiece **out, Error *err) {
    _Static_assert((int)LLM_PIECE_THOUGHT == WIRE__PIECE__KIND__THOUGHT &&
                       (int)LLM_PIECE_ARGUMENTS == WIRE__PIECE__KIND__ARGUMENTS,
                   "same values");
    for (size_t i = 0; i < event->n_pieces; i++)
        if (!terminate_text(&event->pieces[i]->text, err) || !terminate_text(&event->pieces[i]->id, err))
            return false;
    if (event->n_pieces > 0 && !(*out = calloc(event->n_pieces, sizeof **out)))
        return error_no_memory(err);
    for (size_t i = 0; i < event->n_pieces; i++) {
        const Wire__Piece *piece = event->pieces[i];
        (*out)[i] =
            (LlmPiece){(LlmPieceKind)piece->kind, text_of(piece->text), piece->text.len, text_of(piece->id)};
    }
    return true;
}

/* A request with wishes follows a hello, so this comes before any of its answer. */
static void take_heartbeat(Session *session, const Wire__Message *message) {
    session->takes_wishes = message->takes_wishes;
    if (session->takes_wishes)
        return;
    for (News *request = TAILQ_FIRST(&session->awaited), *next; request; request = next) {
        next = TAILQ_NEXT(request, link);
        if (!request->has_wishes)
            continue;
        Error cause;
        error_set(
            &cause, ERROR_INPUT,
            "the coordinator at %s is too old for constraints, tools, thoughts, biases, min_p, min_tokens, "
            "cache_salt, priority, a model's name and OpenAI's bodies; leave those out, or upgrade it",
            session->endpoint.url);
        session_cancel(session, request->id);
        fail_request(session, request, &cause);
    }
}

/* Each take_ function sets `*message` to NULL if it keeps it, and sets `loss` if it fails. */
static bool take_event(Session *session, Wire__Message **message) {
    Wire__Event *event = (*message)->event;
    if (!convert_event_is_sound(event))
        return error_runtime(&session->loss, "the coordinator at %s sent a malformed event",
                             session->endpoint.url);
    News *news = id_map_find(&session->requests, event->id);
    if (!news)
        return true;
    LlmPiece *pieces = NULL;
    if (!terminate_text(&event->text, &session->loss) || !list_pieces(event, &pieces, &session->loss))
        return false;
    if (convert_event_is_last(event))
        end_request(session, news);
    else {
        const News *request = news;
        news = malloc(sizeof *news);
        if (!news) {
            free(pieces);
            return error_no_memory(&session->loss);
        }
        *news = (News){.id = request->id, .user = request->user};
        TAILQ_INSERT_TAIL(&session->arrived, news, link);
    }
    news->pieces = pieces;
    news->message = *message;
    *message = NULL;
    return true;
}

static bool take_message(Session *session, Wire__Message **message) {
    switch ((*message)->body_case) {
    case WIRE__MESSAGE__BODY_HEARTBEAT: take_heartbeat(session, *message); return true;
    case WIRE__MESSAGE__BODY_EVENT: return take_event(session, message);
    case WIRE__MESSAGE__BODY_STATUS:
        if (session->question && (*message)->status->id == session->question) {
            session->question = 0;
            session->status = *message;
            *message = NULL;
        }
        return true;
    case WIRE__MESSAGE__BODY_REFUSAL: session->loss = convert_failure((*message)->refusal); return false;
    default:
        return error_runtime(&session->loss, "the program at %s is not a coordinator; check the address",
                             session->endpoint.url);
    }
}

static bool take_frame(Session *session, zmq_msg_t *frame) {
    Error err;
    Wire__Message *message = wire_decode(frame, &err);
    if (!message)
        return error_input(&session->loss, "the coordinator at %s %s", session->endpoint.url, err.message);
    session->answered = true;
    session->silence = 0;
    bool ok = take_message(session, &message);
    wire_free(message);
    return ok;
}

static bool take_frames(Session *session) {
    bool ended = connection_has_ended(&session->connection), ok = true;
    zmq_msg_t frame;
    while (ok && wire_receive_frame(session->connection.socket, &frame)) {
        ok = take_frame(session, &frame);
        zmq_msg_close(&frame);
    }
    if (!ok || !ended)
        return ok;
    if (session->answered)
        return error_runtime(&session->loss, "lost the connection to the coordinator at %s; see its log",
                             session->endpoint.url);
    session->loss = connection_explain(&session->connection, &session->endpoint, &session->keys);
    return false;
}

static double patience(const Session *session) {
    return (session->answered ? session->options.silence_timeout_ms : session->options.connect_timeout_ms) /
           1000.0;
}

static bool check_silence(Session *session) {
    if (session->silence < patience(session))
        return true;
    if (session->answered)
        return error_runtime(&session->loss,
                             "the coordinator at %s has said nothing for %g s; it is frozen or cut off",
                             session->endpoint.url, patience(session));
    return error_runtime(&session->loss,
                         "no coordinator answered at %s within %g s; start llm-coordinator or llm-cluster "
                         "serve, or check the address",
                         session->endpoint.url, patience(session));
}

/* Takes in all that has come, and applies the time limits. */
static void catch_up(Session *session) {
    if (!is_open(session))
        return;
    double now = clock_seconds();
    bool is_owed = !session->answered || session->question || !TAILQ_EMPTY(&session->awaited);
    session->silence = is_owed ? session->silence + fmin(now - session->last_read, LONGEST_GAP_SECONDS) : 0;
    session->last_read = now;
    if (take_frames(session) && check_silence(session))
        expire_requests(session, now);
    else
        disconnect(session);
}

/* Waits on an open connection, for a beat at most, and catches up. False if a signal handler ran. */
static bool wait_a_little(Session *session, double deadline) {
    zmq_pollitem_t items[CONNECTION_POLL_ITEMS];
    connection_poll_items(&session->connection, items);
    double longest = fmin(WIRE_BEAT_SECONDS, patience(session) - session->silence);
    long timeout_ms = wire_milliseconds_until(fmin(deadline, clock_seconds() + longest));
    if (zmq_poll(items, COUNT_OF(items), timeout_ms) < 0 && errno == EINTR)
        return false;
    catch_up(session);
    return true;
}

News *session_next(Session *session, double deadline) {
    while (TAILQ_EMPTY(&session->arrived) && !TAILQ_EMPTY(&session->awaited))
        if (!wait_a_little(session, deadline) || clock_seconds() >= deadline)
            break;
    News *news = TAILQ_FIRST(&session->arrived);
    if (news)
        TAILQ_REMOVE(&session->arrived, news, link);
    return news;
}

/* ---- Sending ---- */

static bool open_connection(Session *session, Error *err) {
    catch_up(session);
    if (!is_open(session)) {
        if (!connection_open(&session->connection, &session->endpoint, &session->keys, err))
            return false;
        session->answered = session->takes_wishes = false;
        session->silence = 0;
        session->last_read = clock_seconds();
    }
    return true;
}

static bool send_message(Session *session, const Wire__Message *message, Error *err) {
    return open_connection(session, err) && wire_send(session->connection.socket, message, err);
}

static bool send_submit(Session *session, Wire__Submit *submit, bool has_wishes, Error *err) {
    if (!open_connection(session, err))
        return false;
    void *socket = session->connection.socket;
    bool must_ask = has_wishes && !session->takes_wishes;
    return (!must_ask || wire_send(socket, WIRE_EMPTY(HELLO, hello), err)) &&
           wire_send(socket, WIRE_MESSAGE(SUBMIT, submit, submit), err);
}

/* One step of waiting for an answer that has not come. */
static bool wait_for_answer(Session *session, Error *err) {
    if (!is_open(session)) {
        *err = session->loss;
        return false;
    }
    return wait_a_little(session, INFINITY) ||
           error_runtime(err, "interrupted while waiting for the coordinator at %s", session->endpoint.url);
}

bool session_greet(Session *session, Error *err) {
    bool ok = send_message(session, WIRE_EMPTY(HELLO, hello), err);
    while (ok && !(session->answered && is_open(session)))
        ok = wait_for_answer(session, err);
    return ok;
}

bool session_submit(Session *session, Wire__Submit *submit, void *user, Error *err) {
    News *request = malloc(sizeof *request);
    if (!request)
        return error_no_memory(err);
    *request = (News){.id = submit->id, .user = user, .deadline = INFINITY};
    const Wire__Options *options = submit->options;
    request->has_wishes = submit->wishes || submit->post || submit->model[0] || options->has_min_p ||
                          options->has_min_tokens || options->has_priority;
    if (submit->timeout_ms)
        request->deadline = clock_seconds() + submit->timeout_ms / 1000.0 + TIMEOUT_GRACE_SECONDS;
    if (!send_submit(session, submit, request->has_wishes, err) ||
        !id_map_add(&session->requests, request, err)) {
        free(request);
        return false;
    }
    TAILQ_INSERT_TAIL(&session->awaited, request, link);
    session->next_deadline = fmin(session->next_deadline, request->deadline);
    return true;
}

void session_cancel(Session *session, uint64_t id) {
    Error ignored; /* the request still ends, only later */
    Wire__Id cancel = WIRE__ID__INIT;
    cancel.id = id;
    if (id_map_find(&session->requests, id))
        wire_send(session->connection.socket, WIRE_MESSAGE(CANCEL, cancel, &cancel), &ignored);
}

Wire__Message *session_ask_status(Session *session, uint64_t id, Error *err) {
    Wire__Id question = WIRE__ID__INIT;
    question.id = id;
    bool ok = send_message(session, WIRE_MESSAGE(ASK_STATUS, ask_status, &question), err);
    session->question = id;
    session->status = NULL;
    while (ok && !session->status)
        ok = wait_for_answer(session, err);
    session->question = 0;
    return session->status;
}

bool session_init(Session *session, const Endpoint *endpoint, const LlmOptions *options, Error *err) {
    *session = (Session){.endpoint = *endpoint, .options = *options, .next_deadline = INFINITY};
    TAILQ_INIT(&session->awaited);
    TAILQ_INIT(&session->arrived);
    return keys_load_credentials(options->key_file, options->key_text, &session->keys, err);
}

void session_close(Session *session) {
    disconnect(session);
    explicit_bzero(&session->keys, sizeof session->keys);
    for (News *news = TAILQ_FIRST(&session->arrived), *next; news; news = next) {
        next = TAILQ_NEXT(news, link);
        news_free(news);
    }
}
