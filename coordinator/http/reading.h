/* Turns a body into a query, and answers it too where the tokenizer alone can. All but a small query's is
 * done on a lane, so that the thread which relays tokens never waits for it. */
#pragma once

#include "coordinator/http/routes.h"
#include "coordinator/lanes.h"

typedef struct {
    Task task;
    void *owner;
    Bytes body;
    size_t size;      /* the body's, which outlasts it */
    TextModel *model; /* for the second run */
    Wire__Limits limits;

    /* Once it has run. The owner may move these out, leaving {0}. */
    bool ok;
    Query query;
    Problem problem; /* unless `ok` */
    Writer reply;    /* of a query that does not generate */
} Reading;

/* Takes over `body`, unless memory has run out and the result is NULL. */
Reading *reading_create(QueryKind kind, ByteBuffer *body, void *owner);

/* Whether it costs so little that the caller should run its task at once, and not wait for a lane. */
bool reading_is_quick(const Reading *reading);

/* Call this after each run. The tokenizer's routes need a second one, always on a lane, since it is the body
 * that names their model, and a short conversation may still take a template long. */
bool reading_needs_another_run(Reading *reading, const HttpSite *site);

void reading_free(Reading *reading);
