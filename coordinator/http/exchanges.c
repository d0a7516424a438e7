#include "coordinator/http/exchanges.h"

#include "common/clock.h"
#include "coordinator/http/answer.h"
#include "coordinator/http/limits.h"

#include <stdlib.h>
#include <strings.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#define START_SECONDS 0.01 /* a turn starts no more queries after this long, so that streams keep moving */
#define SWEEP_SECONDS 0.25
#define MAX_DROPPED_BYTES (16 * HTTP_MAX_BODY_BYTES)
#define STREAM_BLOCK_BYTES (16 * KIB)

typedef enum { STAGE_RECEIVING, STAGE_READING, STAGE_ANSWERING, STAGE_REPLYING, STAGE_ABANDONED } Stage;

struct Exchange {
    Exchanges *owner;
    struct MHD_Connection *connection;
    int socket;
    const Route *route;
    Api api;
    Stage stage;
    bool is_suspended, is_watched;
    bool is_refused_early; /* so its body is unread */

    ByteBuffer body;
    size_t received;
    Reading *reading; /* while a lane has its body */
    Answer answer;    /* also holds a refusal, or a page */
    size_t sent;      /* of the answer's `out` */
    double last_read;
    size_t handed_over; /* the size of a whole reply, which the library owns */
    size_t held;        /* its share of the figure */

    ExchangeList *queue; /* `arrived`, `changed` or NULL */
    TAILQ_ENTRY(Exchange) link, queue_link;
};

void exchanges_init(Exchanges *exchanges) {
    TAILQ_INIT(&exchanges->all);
    TAILQ_INIT(&exchanges->arrived);
    TAILQ_INIT(&exchanges->changed);
}

/* ---- Keeping track ---- */

static void enqueue(Exchange *exchange, ExchangeList *queue) {
    if (exchange->queue == queue)
        return;
    if (exchange->queue)
        TAILQ_REMOVE(exchange->queue, exchange, queue_link);
    exchange->queue = queue;
    if (queue)
        TAILQ_INSERT_TAIL(queue, exchange, queue_link);
}

static void suspend(Exchange *exchange) {
    exchange->is_suspended = true;
    MHD_suspend_connection(exchange->connection);
}

static void resume(Exchange *exchange) {
    if (exchange->is_suspended)
        MHD_resume_connection(exchange->connection);
    exchange->is_suspended = false;
}

static bool watch(Exchange *exchange) {
    struct epoll_event event = {.events = EPOLLRDHUP, .data.ptr = exchange};
    exchange->is_watched = epoll_ctl(exchange->owner->poller, EPOLL_CTL_ADD, exchange->socket, &event) == 0;
    return exchange->is_watched || problem_no_memory(&exchange->answer.problem);
}

static void unwatch(Exchange *exchange) {
    if (exchange->is_watched)
        epoll_ctl(exchange->owner->poller, EPOLL_CTL_DEL, exchange->socket, NULL);
    exchange->is_watched = false;
}

static void drop_body(Exchange *exchange) {
    if (exchange->reading)
        lanes_cancel(exchange->owner->lanes, &exchange->reading->task);
    exchange->reading = NULL;
    free(exchange->body.data);
    exchange->body = (ByteBuffer){0};
}

/* Brings the figure up to date. False if this exchange has grown, and that takes it past the limit. */
static bool count_bytes(Exchange *exchange) {
    size_t *total = &exchange->owner->site.figures.held_bytes, before = exchange->held;
    size_t body = exchange->reading ? exchange->received : exchange->body.size;
    exchange->held = body + exchange->handed_over + answer_bytes(&exchange->answer);
    *total += exchange->held - before;
    return exchange->held <= before || *total <= HTTP_MAX_HELD_BYTES;
}

static void fail(Exchange *exchange) {
    drop_body(exchange);
    answer_abort(&exchange->answer);
    count_bytes(exchange);
}

static bool refuse_as_full(Problem *problem) {
    return problem_set(problem, PROBLEM_OVERLOADED, NULL,
                       "the server holds its limit of %zu MiB of bodies and unsent answers; try again later",
                       HTTP_MAX_HELD_BYTES / MIB);
}

static void release(Exchange *exchange) {
    unwatch(exchange);
    enqueue(exchange, NULL);
    drop_body(exchange);
    answer_close(&exchange->answer);
    exchange->handed_over = 0;
    count_bytes(exchange);
}

static void abandon(Exchange *exchange) {
    release(exchange);
    exchange->stage = STAGE_ABANDONED;
    shutdown(exchange->socket, SHUT_RDWR);
    resume(exchange);
}

static void count_leaving(Exchange *exchange) {
    exchange->owner->site.figures.disconnects += exchange->answer.state == ANSWER_RUNNING;
}

/* ---- Replying ---- */

static size_t count_unsent(const Exchange *exchange) {
    return exchange->answer.out.buffer.size - exchange->sent;
}

static ssize_t read_stream(void *context, uint64_t position, char *out, size_t room) {
    (void)position;
    Exchange *exchange = context;
    exchange->owner->was_called = true;
    if (exchange->stage == STAGE_ABANDONED)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    ByteBuffer *events = &exchange->answer.out.buffer;
    size_t size = MIN(count_unsent(exchange), room);
    if (size == 0 && exchange->answer.state != ANSWER_RUNNING)
        return MHD_CONTENT_READER_END_OF_STREAM;
    if (size == 0) {
        suspend(exchange);
        return 0;
    }
    memcpy(out, events->data + exchange->sent, size);
    exchange->sent += size;
    exchange->last_read = clock_seconds();
    if (exchange->sent >= count_unsent(exchange)) {
        events->size -= exchange->sent;
        memmove(events->data, events->data + exchange->sent, events->size);
        exchange->sent = 0;
        count_bytes(exchange);
    }
    return (ssize_t)size;
}

/* A stream's status has gone out, so its failure is its last event. */
static void end_stream_with_problem(Exchange *exchange) {
    Answer *answer = &exchange->answer;
    if (answer->out.failed) {
        abandon(exchange);
        return;
    }
    writer_text(&answer->out, "data: ");
    problem_write(&answer->problem, exchange->api, &answer->out);
    writer_text(&answer->out, "\n\n");
}

static struct MHD_Response *make_stream(Exchange *exchange) {
    exchange->last_read = clock_seconds();
    struct MHD_Response *response =
        MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK_BYTES, read_stream, exchange, NULL);
    if (response) {
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, "text/event-stream");
        MHD_add_response_header(response, MHD_HTTP_HEADER_CACHE_CONTROL, "no-cache");
        MHD_add_response_header(response, "X-Accel-Buffering", "no"); /* for nginx */
    }
    return response;
}

static struct MHD_Response *make_whole(Exchange *exchange, const char *content_type) {
    Writer *out = &exchange->answer.out;
    struct MHD_Response *response =
        out->failed
            ? NULL
            : MHD_create_response_from_buffer(out->buffer.size, out->buffer.data, MHD_RESPMEM_MUST_FREE);
    if (!response)
        return NULL;
    exchange->handed_over = out->buffer.size;
    *out = (Writer){0};
    unwatch(exchange); /* it is never suspended again */
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                            content_type ? content_type : "application/json");
    return response;
}

static struct MHD_Response *make_refusal(Exchange *exchange, const char *path) {
    Answer *answer = &exchange->answer;
    writer_free(&answer->out);
    problem_write(&answer->problem, exchange->api, &answer->out);
    struct MHD_Response *response = make_whole(exchange, NULL);
    if (!response)
        return NULL;
    if (answer->problem.kind == PROBLEM_BAD_KEY)
        MHD_add_response_header(response, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    else if (answer->problem.kind == PROBLEM_BAD_METHOD)
        MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, route_methods(path));
    else if (answer->problem.kind == PROBLEM_OVERLOADED || answer->problem.kind == PROBLEM_UNAVAILABLE)
        MHD_add_response_header(response, MHD_HTTP_HEADER_RETRY_AFTER, "1");
    return response;
}

static enum MHD_Result reply(Exchange *exchange, const char *path) {
    const Answer *answer = &exchange->answer;
    bool failed = answer->state == ANSWER_FAILED;
    struct MHD_Response *response = failed ? make_refusal(exchange, path)
                                    : answer->query.stream
                                        ? make_stream(exchange)
                                        : make_whole(exchange, exchange->route->content_type);
    if (!response)
        return MHD_NO;
    if (answer->query.ignored.list[0])
        MHD_add_response_header(response, IGNORED_HEADER, answer->query.ignored.list);
    exchange->stage = STAGE_REPLYING;
    count_bytes(exchange);
    unsigned status = failed ? problem_status(&answer->problem, exchange->api) : MHD_HTTP_OK;
    route_count_reply(&exchange->owner->site, exchange->route, status);
    enum MHD_Result result = MHD_queue_response(exchange->connection, status, response);
    MHD_destroy_response(response);
    return result;
}

/* A stream's headers wait for its first event, so that a request which is refused gets a status to match. */
static bool has_reply(const Exchange *exchange) {
    const Answer *answer = &exchange->answer;
    return answer->state != ANSWER_RUNNING || count_unsent(exchange) > 0;
}

/* ---- Receiving ---- */

static const char *find_header(const Exchange *exchange, const char *name) {
    const char *value = MHD_lookup_connection_value(exchange->connection, MHD_HEADER_KIND, name);
    return value ? value : "";
}

/* Its time depends on the guess alone. */
static bool is_key(const char *guess, const char *key) {
    size_t guess_size = strlen(guess), key_size = strlen(key);
    size_t difference = guess_size ^ key_size;
    for (size_t i = 0; i < guess_size; i++)
        difference |= (unsigned char)(guess[i] ^ key[i % key_size]);
    return difference == 0;
}

static bool check_key(const Exchange *exchange, Problem *problem) {
    static const char SCHEME[] = "Bearer ";
    const char *key = exchange->owner->api_key, *given = find_header(exchange, MHD_HTTP_HEADER_AUTHORIZATION);
    if (!*key || !exchange->route->needs_key)
        return true;
    if (strncasecmp(given, SCHEME, strlen(SCHEME)) != 0)
        return problem_set(problem, PROBLEM_BAD_KEY, NULL,
                           "this server needs an API key; send the header \"Authorization: Bearer KEY\"");
    given += strlen(SCHEME);
    return is_key(given + strspn(given, " "), key) ||
           problem_set(problem, PROBLEM_BAD_KEY, NULL, "the API key is wrong; send the server's --api-key");
}

static bool check_size(unsigned long long size, Problem *problem) {
    return size <= HTTP_MAX_BODY_BYTES ||
           problem_set(problem, PROBLEM_TOO_LARGE, NULL,
                       "the body is larger than the limit of %zu MiB; send less", HTTP_MAX_BODY_BYTES / MIB);
}

static bool check_headers(Exchange *exchange, const char *method, const char *path) {
    const Exchanges *owner = exchange->owner;
    Problem *problem = &exchange->answer.problem;
    if (!route_find(method, path, &exchange->route, problem) || !check_key(exchange, problem) ||
        !check_size(strtoull(find_header(exchange, MHD_HTTP_HEADER_CONTENT_LENGTH), NULL, 10), problem))
        return false;
    if (exchange->route->show)
        return true;
    if (owner->site.figures.connections > owner->max_connections)
        return problem_set(problem, PROBLEM_OVERLOADED, NULL,
                           "the server has its limit of %d connections; try again later, or raise "
                           "--max-connections",
                           owner->max_connections);
    return watch(exchange);
}

static enum MHD_Result take_headers(Exchanges *exchanges, struct MHD_Connection *connection,
                                    const char *method, const char *path, void **out) {
    Exchange *exchange = *out = calloc(1, sizeof *exchange);
    if (!exchange)
        return MHD_NO;
    exchange->owner = exchanges;
    exchange->connection = connection;
    exchange->socket = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    exchange->api = span_starts_with(span_of(path), span_of("/v1/")) ? API_OPENAI : API_TGI;
    TAILQ_INSERT_TAIL(&exchanges->all, exchange, link);
    bool is_taken = check_headers(exchange, method, path);
    connections_note(&exchanges->connections, connection, is_taken && !exchange->route->show);
    if (is_taken)
        return MHD_YES;
    exchange->is_refused_early = true;
    fail(exchange);
    return reply(exchange, path);
}

static bool keep_piece(Exchange *exchange, Span piece) {
    Problem *problem = &exchange->answer.problem;
    if (!check_size(exchange->received, problem))
        return false;
    if (!buffer_append(&exchange->body, piece, &problem->error))
        return problem_no_memory(problem);
    return count_bytes(exchange) || refuse_as_full(problem);
}

/* The library takes no reply in the middle of a body, so the rest of one that is refused is dropped. */
static bool take_upload(Exchange *exchange, Span piece) {
    exchange->received += piece.size;
    bool wants_body = exchange->answer.state != ANSWER_FAILED && !exchange->route->show;
    if (wants_body && !keep_piece(exchange, piece))
        fail(exchange);
    return exchange->received <= MAX_DROPPED_BYTES;
}

static void take_end_of_body(Exchange *exchange) {
    Answer *answer = &exchange->answer;
    const Route *route = exchange->route;
    if (route->show)
        answer->state = route->show(&exchange->owner->site, &answer->out, &answer->problem) ? ANSWER_COMPLETE
                                                                                            : ANSWER_FAILED;
    exchange->stage = answer->state == ANSWER_IDLE ? STAGE_READING : STAGE_ANSWERING;
    if (exchange->stage == STAGE_READING)
        enqueue(exchange, &exchange->owner->arrived);
}

enum MHD_Result exchanges_take_request(void *context, struct MHD_Connection *connection, const char *path,
                                       const char *method, const char *version, const char *upload,
                                       size_t *upload_size, void **exchange) {
    (void)version;
    Exchanges *exchanges = context;
    exchanges->was_called = true;
    Exchange *known = *exchange;
    if (!known)
        return take_headers(exchanges, connection, method, path, exchange);
    if (known->stage == STAGE_ABANDONED)
        return MHD_NO;
    if (*upload_size > 0) {
        Span piece = {upload, *upload_size};
        *upload_size = 0;
        return take_upload(known, piece) ? MHD_YES : MHD_NO;
    }
    if (known->stage == STAGE_RECEIVING)
        take_end_of_body(known);
    if (known->stage == STAGE_ANSWERING && has_reply(known))
        return reply(known, path);
    suspend(known);
    return MHD_YES;
}

void exchanges_end_request(void *context, struct MHD_Connection *connection, void **exchange,
                           enum MHD_RequestTerminationCode code) {
    Exchanges *exchanges = context;
    exchanges->was_called = true;
    Exchange *ended = *exchange;
    if (!ended)
        return;
    if (ended->is_refused_early && code == MHD_REQUEST_TERMINATED_COMPLETED_OK)
        linger_add(&exchanges->linger, ended->socket);
    connections_note(&exchanges->connections, connection, false);
    count_leaving(ended);
    release(ended);
    TAILQ_REMOVE(&exchanges->all, ended, link);
    free(ended);
    *exchange = NULL;
}

void exchanges_count_connection(void *context, struct MHD_Connection *connection, void **own,
                                enum MHD_ConnectionNotificationCode code) {
    Exchanges *exchanges = context;
    exchanges->was_called = true;
    exchanges->site.figures.connections += code == MHD_CONNECTION_NOTIFY_STARTED ? 1 : -1;
    if (code == MHD_CONNECTION_NOTIFY_STARTED)
        connections_add(&exchanges->connections, connection, own);
    else
        connections_remove(&exchanges->connections, *own);
}

/* ---- Our own turn ---- */

static void notice_change(void *context) {
    Exchange *exchange = context;
    enqueue(exchange, &exchange->owner->changed);
}

/* Takes over a reading that has run. */
static void start(Reading *reading) {
    Exchange *exchange = reading->owner;
    Answer *answer = &exchange->answer;
    exchange->reading = NULL;
    exchange->stage = STAGE_ANSWERING;
    exchange->api = query_api(reading->query.kind);
    answer->query = reading->query;
    reading->query = (Query){0};
    ignored_log(&exchange->owner->ignored, &answer->query.ignored);
    if (!reading->ok) {
        answer->problem = reading->problem;
        fail(exchange);
    } else if (query_generates(answer->query.kind)) {
        answer_start(answer, exchange->owner->site.router, (AnswerWatcher){notice_change, exchange});
    } else {
        answer->out = reading->reply;
        reading->reply = (Writer){0};
        answer->state = ANSWER_COMPLETE;
        query_free(&answer->query);
    }
    reading_free(reading);
    notice_change(exchange);
}

static void read_body(Exchange *exchange) {
    enqueue(exchange, NULL);
    Reading *reading =
        reading_create(&exchange->owner->site, exchange->route->kind, &exchange->body, exchange);
    if (!reading) {
        abandon(exchange);
    } else if (reading_is_quick(reading)) {
        reading->task.run(&reading->task);
        start(reading);
    } else {
        exchange->reading = reading;
        lanes_add(exchange->owner->lanes, &reading->task, reading->body.size);
    }
}

static void settle(Exchange *exchange) {
    Answer *answer = &exchange->answer;
    enqueue(exchange, NULL);
    answer_settle(answer);
    bool can_be_refused = answer->state == ANSWER_RUNNING || !query_generates(answer->query.kind);
    if (!count_bytes(exchange) && can_be_refused) {
        refuse_as_full(&answer->problem);
        fail(exchange);
    }
    if (answer->state == ANSWER_FAILED && exchange->stage == STAGE_REPLYING)
        end_stream_with_problem(exchange);
    if (has_reply(exchange))
        resume(exchange);
}

/* Keeps only the event that is partly sent, so that the client finds a true beginning and then the cause. */
static void end_unread_stream(Exchange *exchange) {
    Answer *answer = &exchange->answer;
    Writer unread = answer->out;
    answer->out = (Writer){0};
    Span rest = span_slice(buffer_span(&unread.buffer), exchange->sent, unread.buffer.size);
    const char *end = memmem(rest.data, rest.size, "\n\n", 2);
    writer_span(&answer->out, span_slice(rest, 0, end ? (size_t)(end - rest.data) + 2 : 0));
    writer_free(&unread);
    exchange->sent = 0;
    exchange->owner->site.figures.slow_readers++;
    (void)problem_set(&answer->problem, PROBLEM_GENERATION, NULL,
                      "the stream was ended because its client had stopped reading it");
    fail(exchange);
    settle(exchange);
}

static void sweep(Exchanges *exchanges, double now) {
    Exchange *exchange;
    TAILQ_FOREACH(exchange, &exchanges->all, link) {
        if (exchange->stage == STAGE_REPLYING && exchange->answer.state == ANSWER_RUNNING &&
            count_unsent(exchange) > HTTP_MAX_UNREAD_BYTES &&
            now - exchange->last_read > HTTP_MAX_UNREAD_SECONDS)
            end_unread_stream(exchange);
    }
    exchanges->next_sweep = now + SWEEP_SECONDS;
}

static void drop_leavers(Exchanges *exchanges) {
    struct epoll_event events[256];
    int count = epoll_wait(exchanges->poller, events, COUNT_OF(events), 0);
    for (int i = 0; i < count; i++) {
        if (events[i].data.ptr) {
            count_leaving(events[i].data.ptr);
            abandon(events[i].data.ptr);
        }
    }
}

void exchanges_advance(Exchanges *exchanges) {
    drop_leavers(exchanges);
    linger_advance(&exchanges->linger);
    double began = clock_seconds();
    for (Task *task; clock_seconds() < began + START_SECONDS && (task = lanes_take(exchanges->lanes));)
        start((Reading *)task);
    while (!TAILQ_EMPTY(&exchanges->arrived) && clock_seconds() < began + START_SECONDS)
        read_body(TAILQ_FIRST(&exchanges->arrived));
    while (!TAILQ_EMPTY(&exchanges->changed))
        settle(TAILQ_FIRST(&exchanges->changed));
    if (began >= exchanges->next_sweep)
        sweep(exchanges, began);
}

bool exchanges_owe_replies(const Exchanges *exchanges) {
    const Exchange *exchange;
    TAILQ_FOREACH(exchange, &exchanges->all, link) {
        if (exchange->stage != STAGE_RECEIVING && exchange->stage != STAGE_ABANDONED)
            return true;
    }
    return false;
}

void exchanges_abandon(Exchanges *exchanges) {
    Exchange *exchange;
    TAILQ_FOREACH(exchange, &exchanges->all, link) {
        abandon(exchange);
    }
}
