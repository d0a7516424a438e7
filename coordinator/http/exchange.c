#include "coordinator/http/exchange.h"

#include "coordinator/http/limits.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>

void exchange_enqueue(Exchange *exchange, ExchangeList *queue) {
    if (exchange->queue == queue)
        return;
    if (exchange->queue)
        TAILQ_REMOVE(exchange->queue, exchange, queue_link);
    exchange->queue = queue;
    if (queue)
        TAILQ_INSERT_TAIL(queue, exchange, queue_link);
}

void exchange_suspend(Exchange *exchange) {
    exchange->is_suspended = true;
    MHD_suspend_connection(exchange->connection);
}

void exchange_resume(Exchange *exchange) {
    if (exchange->is_suspended)
        MHD_resume_connection(exchange->connection);
    exchange->is_suspended = false;
}

bool exchange_watch(Exchange *exchange) {
    struct epoll_event event = {.events = EPOLLRDHUP, .data.ptr = exchange};
    exchange->is_watched = epoll_ctl(exchange->owner->poller, EPOLL_CTL_ADD, exchange->socket, &event) == 0;
    return exchange->is_watched || problem_no_memory(&exchange->answer.problem);
}

void exchange_unwatch(Exchange *exchange) {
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

bool exchange_count_bytes(Exchange *exchange) {
    size_t *total = &exchange->owner->site.figures.held_bytes, before = exchange->held;
    size_t body = exchange->reading ? exchange->received : exchange->body.size;
    exchange->held = body + exchange->handed_over + answer_bytes(&exchange->answer);
    *total += exchange->held - before;
    return exchange->held <= before || *total <= HTTP_MAX_HELD_BYTES;
}

void exchange_fail(Exchange *exchange) {
    drop_body(exchange);
    answer_abort(&exchange->answer);
    exchange_count_bytes(exchange);
}

static Outcome find_outcome(const Exchange *exchange) {
    const Answer *answer = &exchange->answer;
    if (answer->state != ANSWER_FAILED)
        return answer->state == ANSWER_COMPLETE && exchange->status ? OUTCOME_DONE : OUTCOME_CANCELLED;
    bool had_begun = exchange->status == MHD_HTTP_OK || answer->problem.kind == PROBLEM_GENERATION;
    return had_begun ? OUTCOME_FAILED : OUTCOME_REFUSED;
}

static void log_access(Exchange *exchange, Outcome outcome) {
    const Route *route = exchange->route;
    bool is_routine = !route->needs_key || (route->is_polled && outcome == OUTCOME_DONE);
    if (!exchange->is_logged && !is_routine)
        access_log_add(&(AccessEntry){exchange->id.text, exchange->key_owner.name.text, route->method,
                                      route->path, exchange->status, outcome, &exchange->answer.tally});
    exchange->is_logged = true;
}

void exchange_release(Exchange *exchange) {
    Outcome outcome = find_outcome(exchange);
    exchange_unwatch(exchange);
    exchange_enqueue(exchange, NULL);
    drop_body(exchange);
    answer_close(&exchange->answer); /* which completes the tally */
    log_access(exchange, outcome);
    exchange->handed_over = 0;
    exchange_count_bytes(exchange);
}

void exchange_abandon(Exchange *exchange) {
    exchange_release(exchange);
    exchange->stage = STAGE_ABANDONED;
    shutdown(exchange->socket, SHUT_RDWR);
    exchange_resume(exchange);
}
