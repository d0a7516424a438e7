#include "coordinator/http/reading.h"

#include "common/file.h"
#include "coordinator/http/tokens.h"

#include <stdlib.h>

#define QUICK_BODY_BYTES (16 * KIB)

static bool parse(Reading *reading) {
    Bytes *body = &reading->body;
    Error err;
    if (body->data && !file_decode_text(body, &err))
        return problem_invalid(&reading->problem, NULL, "the body: %s", err.message);
    return query_parse(reading->query.kind, (Span){body->data, body->size}, &reading->query,
                       &reading->problem);
}

static bool answer(Reading *reading) {
    if (!reading->model)
        return problem_set(&reading->problem, PROBLEM_UNAVAILABLE, NULL, ROUTE_NO_MODEL);
    return tokens_answer(&reading->query, reading->model, &reading->limits, &reading->reply,
                         &reading->problem);
}

static void run(Task *task) {
    Reading *reading = (Reading *)task;
    reading->ok = parse(reading) && (query_generates(reading->query.kind) || answer(reading));
    free(reading->body.data);
    reading->body = (Bytes){0};
}

static void discard(Task *task) {
    reading_free((Reading *)task);
}

Reading *reading_create(const HttpSite *site, QueryKind kind, ByteBuffer *body, void *owner) {
    Reading *reading = malloc(sizeof *reading);
    if (!reading)
        return NULL;
    *reading = (Reading){.task = {.run = run, .discard = discard},
                         .owner = owner,
                         .body = {body->data, body->size},
                         .query.kind = kind};
    *body = (ByteBuffer){0};
    TextModel *model = site->router->fleet->model;
    if (model && !query_generates(kind)) {
        reading->model = model_retain(model);
        reading->limits = route_join_limits(site->router);
    }
    return reading;
}

/* A short conversation may still take a template long. */
bool reading_is_quick(const Reading *reading) {
    return query_generates(reading->query.kind) && reading->body.size <= QUICK_BODY_BYTES;
}

void reading_free(Reading *reading) {
    model_release(reading->model);
    query_free(&reading->query);
    writer_free(&reading->reply);
    free(reading->body.data);
    free(reading);
}
