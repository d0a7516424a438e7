/* A client's requests in flight and the news that has come for them. There is no thread: the session moves
 * only inside these calls. When the connection is lost, every request in flight gets a failure as news. */
#pragma once

#include "client/llmclient.h"
#include "common/id_map.h"
#include "proto/connection.h"

#include <sys/queue.h>

/* One event for llm_next. A request in flight is its own last News, made early so that it can always end. */
typedef struct News {
    uint64_t id;
    void *user;
    double deadline;        /* INFINITY if there is none */
    bool has_wishes;        /* which an older coordinator would pass over */
    LlmPiece *pieces;       /* of the message's event, if it has any */
    Wire__Message *message; /* a sound Event, with a NUL after any text; or NULL, and: */
    ErrorKind failure_kind;
    char *failure; /* NULL if memory ran out */
    TAILQ_ENTRY(News) link;
} News;

typedef TAILQ_HEAD(NewsList, News) NewsList;

typedef struct {
    Endpoint endpoint;
    LlmOptions options; /* its pointers are stale */
    Credentials keys;
    Connection connection;
    bool answered;     /* on this connection */
    bool takes_wishes; /* the coordinator has said so, on this connection */
    double silence;    /* seconds for which an answer has been owed and nothing has come */
    double last_read;  /* when `silence` was last brought up to date */
    Error loss;        /* why the last connection ended */

    IdMap requests; /* of News, those in `awaited` */
    NewsList awaited, arrived;
    double next_deadline; /* no later than that of any awaited request */

    uint64_t question;     /* the id of the AskStatus that is awaited, or 0 */
    Wire__Message *status; /* its answer */
} Session;

/* Close the session even on failure. */
bool session_init(Session *session, const Endpoint *endpoint, const LlmOptions *options, Error *err);
void session_close(Session *session);

/* Waits until the coordinator answers. */
bool session_greet(Session *session, Error *err);

/* Sends a request, on a new connection if the last is lost. */
bool session_submit(Session *session, Wire__Submit *submit, void *user, Error *err);

void session_cancel(Session *session, uint64_t id);

/* Waits for a Status. `id` is not 0, and new each time. The caller frees the result with wire_free. */
Wire__Message *session_ask_status(Session *session, uint64_t id, Error *err);

/* The oldest news, for the caller to free. NULL if none is owed, `deadline` passes or a signal is handled. */
News *session_next(Session *session, double deadline);

/* Accepts NULL. */
void news_free(News *news);
