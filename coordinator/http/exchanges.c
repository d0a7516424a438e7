#include "coordinator/http/exchanges.h"

#include "common/clock.h"
#include "coordinator/http/key.h"
#include "coordinator/http/limits.h"
#include "coordinator/http/reply.h"
#include "coordinator/http/sender.h"

#include <stdlib.h>
#include <sys/epoll.h>

#define START_SECONDS 0.01 /* a turn starts no more queries after this long, so that streams keep moving */
#define SWEEP_SECONDS 0.25
#define MAX_DROPPED_BYTES (16 * HTTP_MAX_BODY_BYTES)

void exchanges_init(Exchanges *exchanges) {
    TAILQ_INIT(&exchanges->all);
    TAILQ_INIT(&exchanges->arrived);
    TAILQ_INIT(&exchanges->changed);
}

static bool refuse_as_full(Problem *problem) {
    return problem_set(problem, PROBLEM_OVERLOADED, NULL,
                       "the server holds its limit of %zu MiB of bodies and unsent answers; try again later",
                       HTTP_MAX_HELD_BYTES / MIB);
}

static void count_leaving(Exchange *exchange) {
    exchange->owner->site.figures.disconnects += exchange->answer.state == ANSWER_RUNNING;
}

/* ---- Receiving ---- */

static const char *find_header(const Exchange *exchange, const char *name) {
    const char *value = MHD_lookup_connection_value(exchange->connection, MHD_HEADER_KIND, name);
    return value ? value : "";
}

static bool check_key(Exchange *exchange, Problem *problem) {
    return !exchange->route->needs_key ||
           key_check(&exchange->owner->keys, find_header(exchange, MHD_HTTP_HEADER_AUTHORIZATION),
                     find_header(exchange, KEY_HEADER), &exchange->key_owner, problem);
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
    return exchange_watch(exchange);
}

static enum MHD_Result take_headers(Exchanges *exchanges, struct MHD_Connection *connection,
                                    const char *method, const char *path, void **out) {
    Exchange *exchange = *out = calloc(1, sizeof *exchange);
    if (!exchange)
        return MHD_NO;
    exchange->owner = exchanges;
    exchange->connection = connection;
    exchange->socket = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    exchange->api = route_api(path);
    exchange->id = request_id_choose(find_header(exchange, REQUEST_ID_HEADER));
    exchange->answer.tally.arrived = clock_seconds();
    TAILQ_INSERT_TAIL(&exchanges->all, exchange, link);
    bool is_taken = check_headers(exchange, method, path);
    connections_note(&exchanges->connections, connection, is_taken && !exchange->route->show);
    if (is_taken)
        return MHD_YES;
    exchange->is_refused_early = true;
    exchange_fail(exchange);
    return reply_start(exchange, path);
}

static bool keep_piece(Exchange *exchange, Span piece) {
    Problem *problem = &exchange->answer.problem;
    if (!check_size(exchange->received, problem))
        return false;
    if (!buffer_append(&exchange->body, piece, &problem->error))
        return problem_no_memory(problem);
    return exchange_count_bytes(exchange) || refuse_as_full(problem);
}

/* The library takes no reply in the middle of a body, so the rest of one that is refused is dropped. */
static bool take_upload(Exchange *exchange, Span piece) {
    exchange->received += piece.size;
    bool wants_body = exchange->answer.state != ANSWER_FAILED && !exchange->route->show;
    if (wants_body && !keep_piece(exchange, piece))
        exchange_fail(exchange);
    return exchange->received <= MAX_DROPPED_BYTES;
}

static void take_end_of_body(Exchange *exchange, const char *path) {
    Answer *answer = &exchange->answer;
    const Route *route = exchange->route;
    exchange->owner->site.path = path;
    if (route->show)
        answer->state = route->show(&exchange->owner->site, &answer->out, &answer->problem) ? ANSWER_COMPLETE
                                                                                            : ANSWER_FAILED;
    exchange->stage = answer->state == ANSWER_IDLE ? STAGE_READING : STAGE_ANSWERING;
    if (exchange->stage == STAGE_READING)
        exchange_enqueue(exchange, &exchange->owner->arrived);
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
        take_end_of_body(known, path);
    if (known->stage == STAGE_ANSWERING && reply_is_ready(known))
        return reply_start(known, path);
    exchange_suspend(known);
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
    exchange_release(ended);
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
    exchange_enqueue(exchange, &exchange->owner->changed);
}

/* Takes over a reading that has run. */
static void start(Reading *reading) {
    Exchange *exchange = reading->owner;
    if (reading_needs_another_run(reading, &exchange->owner->site)) {
        exchange->reading = reading;
        lanes_add(exchange->owner->lanes, &reading->task, reading->size);
        return;
    }
    Answer *answer = &exchange->answer;
    exchange->reading = NULL;
    exchange->stage = STAGE_ANSWERING;
    exchange->api = query_api(reading->query.kind);
    exchange->last_read = clock_seconds();
    answer->query = reading->query;
    reading->query = (Query){0};
    ignored_log(&exchange->owner->ignored, &answer->query.ignored);
    if (!reading->ok) {
        answer->problem = reading->problem;
        exchange_fail(exchange);
    } else if (query_generates(answer->query.kind)) {
        answer->sender = sender_digest(exchange->connection, &exchange->key_owner, answer->query.user);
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
    exchange_enqueue(exchange, NULL);
    Reading *reading = reading_create(exchange->route->kind, &exchange->body, exchange);
    if (!reading) {
        exchange_abandon(exchange);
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
    exchange_enqueue(exchange, NULL);
    answer_settle(answer);
    bool can_be_refused = answer->state == ANSWER_RUNNING || !query_generates(answer->query.kind);
    if (!exchange_count_bytes(exchange) && can_be_refused) {
        refuse_as_full(&answer->problem);
        exchange_fail(exchange);
    }
    if (answer->state == ANSWER_FAILED && exchange->stage == STAGE_REPLYING)
        reply_end_with_problem(exchange);
    if (reply_is_ready(exchange))
        exchange_resume(exchange);
}

static void end_unread_stream(Exchange *exchange) {
    Answer *answer = &exchange->answer;
    reply_drop_unread(exchange);
    exchange->owner->site.figures.slow_readers++;
    (void)problem_set(&answer->problem, PROBLEM_GENERATION, NULL,
                      "the stream was ended because its client had stopped reading it");
    exchange_fail(exchange);
    settle(exchange);
}

static void sweep(Exchanges *exchanges, double now) {
    Exchange *exchange;
    TAILQ_FOREACH(exchange, &exchanges->all, link) {
        Answer *answer = &exchange->answer;
        if (answer->state != ANSWER_RUNNING || !answer->query.stream)
            continue;
        bool has_status = exchange->stage == STAGE_REPLYING;
        size_t unsent = exchange_count_unsent(exchange);
        double quiet = now - exchange->last_read;
        if (has_status && unsent > HTTP_MAX_UNREAD_BYTES && quiet > HTTP_MAX_UNREAD_SECONDS) {
            end_unread_stream(exchange);
        } else if (unsent == 0 && quiet >= exchanges->keep_alive_seconds &&
                   (has_status || answer_is_accepted(answer))) {
            answer_keep_alive(answer);
            settle(exchange);
        }
    }
    exchanges->next_sweep = now + SWEEP_SECONDS;
}

static void drop_leavers(Exchanges *exchanges) {
    struct epoll_event events[256];
    int count = epoll_wait(exchanges->poller, events, COUNT_OF(events), 0);
    for (int i = 0; i < count; i++) {
        if (events[i].data.ptr) {
            count_leaving(events[i].data.ptr);
            exchange_abandon(events[i].data.ptr);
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
        exchange_abandon(exchange);
    }
}
