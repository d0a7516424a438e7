/* One HTTP request with its reply, and the accounts that are kept of it. Only exchanges.c, which moves it
 * from stage to stage, and reply.c look inside. */
#pragma once

#include "coordinator/http/answer.h"
#include "coordinator/http/connections.h"
#include "coordinator/http/key.h"
#include "coordinator/http/linger.h"
#include "coordinator/http/reading.h"
#include "coordinator/http/request_id.h"

typedef struct Exchange Exchange;
typedef TAILQ_HEAD(ExchangeList, Exchange) ExchangeList;

/* What all exchanges share. */
typedef struct {
    HttpSite site;
    ApiKeys keys;
    int max_connections;
    double keep_alive_seconds; /* the longest that a stream stays quiet */
    int poller; /* an epoll descriptor. We add sockets, with their Exchange; entries with NULL are not ours */
    WorkLanes *lanes; /* for the bodies that take long to read */
    Connections connections;
    ExchangeList all;
    ExchangeList arrived, changed; /* those that exchanges_advance has work for */
    Linger linger;
    IgnoredLog ignored;
    double next_sweep;
    bool was_called; /* set by each of the library's calls */
} Exchanges;

typedef enum { STAGE_RECEIVING, STAGE_READING, STAGE_ANSWERING, STAGE_REPLYING, STAGE_ABANDONED } Stage;

struct Exchange {
    Exchanges *owner;
    struct MHD_Connection *connection;
    int socket;
    const Route *route;
    RequestId id;
    KeyOwner key_owner;
    unsigned status; /* 0 until its reply begins */
    bool is_logged;
    Api api;
    Stage stage;
    bool is_suspended, is_watched;
    bool is_refused_early; /* so its body is unread */

    ByteBuffer body;
    size_t received;
    Reading *reading;   /* while a lane has its body */
    Answer answer;      /* also holds a refusal, or a page */
    size_t sent;        /* of the answer's `out` */
    double last_read;   /* when the library last took some of that, or else when the answer began */
    size_t handed_over; /* the size of a whole reply, which the library owns */
    size_t held;        /* its share of the figure */

    ExchangeList *queue; /* `arrived`, `changed` or NULL */
    TAILQ_ENTRY(Exchange) link, queue_link;
};

/* Moves it to `queue`, or with NULL takes it off the one that it is on. */
void exchange_enqueue(Exchange *exchange, ExchangeList *queue);

/* A suspended connection gets no calls from the library. Resuming one that is not suspended does nothing. */
void exchange_suspend(Exchange *exchange);
void exchange_resume(Exchange *exchange);

/* While it is watched, the poller reports its client's leaving. A failure is left in its answer's problem. */
bool exchange_watch(Exchange *exchange);
void exchange_unwatch(Exchange *exchange);

/* Brings the figure of held bytes up to date. False if this exchange has grown, and that takes it past the
 * limit. */
bool exchange_count_bytes(Exchange *exchange);

/* Ends its work, for the cause that the caller has put in its answer's problem. */
void exchange_fail(Exchange *exchange);

/* Frees all that it holds, but not itself. The first call gives it its line in the access log. */
void exchange_release(Exchange *exchange);

/* Releases it, and closes its connection with no further word. */
void exchange_abandon(Exchange *exchange);

static inline size_t exchange_count_unsent(const Exchange *exchange) {
    return exchange->answer.out.buffer.size - exchange->sent;
}
