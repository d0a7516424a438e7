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

static void run(Task *task) {
    Reading *reading = (Reading *)task;
    reading->ok = reading->model ? tokens_answer(&reading->query, reading->model, &reading->limits,
                                                 &reading->reply, &reading->problem)
                                 : parse(reading);
    free(reading->body.data);
    reading->body = (Bytes){0};
}

static void discard(Task *task) {
    reading_free((Reading *)task);
}

Reading *reading_create(QueryKind kind, ByteBuffer *body, void *owner) {
    Reading *reading = malloc(sizeof *reading);
    if (!reading)
        return NULL;
    *reading = (Reading){.task = {.run = run, .discard = discard},
                         .owner = owner,
                         .body = {body->data, body->size},
                         .size = body->size,
                         .query.kind = kind};
    *body = (ByteBuffer){0};
    return reading;
}

bool reading_is_quick(const Reading *reading) {
    return reading->size <= QUICK_BODY_BYTES;
}

bool reading_needs_another_run(Reading *reading, const HttpSite *site) {
    if (!reading->ok || reading->model || query_generates(reading->query.kind))
        return false;
    const Pool *pool = route_find_pool(site, query_model(&reading->query), &reading->problem);
    reading->ok = pool != NULL;
    if (!pool)
        return false;
    reading->model = model_retain(pool->model);
    reading->limits = pool_limits(pool);
    reading->task = (Task){.run = run, .discard = discard};
    return true;
}

void reading_free(Reading *reading) {
    model_release(reading->model);
    query_free(&reading->query);
    writer_free(&reading->reply);
    free(reading->body.data);
    free(reading);
}
