/* Turns a body into a query, and answers it too where the tokenizer alone can. All but a small query's is
 * done on a lane, so that the thread which relays tokens never waits for it. */
#pragma once

#include "coordinator/http/routes.h"
#include "coordinator/lanes.h"

typedef struct {
    Task task;
    void *owner;
    Bytes body;
    TextModel *model; /* for the tokenizer's routes; NULL if no replica has joined */
    Wire__Limits limits;

    /* Once it has run. The owner may move these out, leaving {0}. */
    bool ok;
    Query query;
    Problem problem; /* unless `ok` */
    Writer reply;    /* of a query that does not generate */
} Reading;

/* Takes over `body`, unless memory has run out and the result is NULL. */
Reading *reading_create(const HttpSite *site, QueryKind kind, ByteBuffer *body, void *owner);

/* Whether it costs so little that the caller should run its task at once, and not wait for a lane. */
bool reading_is_quick(const Reading *reading);

void reading_free(Reading *reading);
