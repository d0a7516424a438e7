/* The last five minutes of load, so that the page has something to draw as soon as it opens. */
#pragma once

#include "coordinator/http/writer.h"
#include "coordinator/router.h"

enum { HISTORY_MOMENTS = 300 };

typedef struct {
    double time;                              /* on clock_seconds */
    uint64_t generated_tokens, prompt_tokens; /* so far */
    int running, waiting;
    double kv_share; /* that running requests hold */
} LoadMoment;

/* Starts as {0}. */
typedef struct {
    LoadMoment moments[HISTORY_MOMENTS]; /* a ring */
    size_t count;                        /* ever noted */
} LoadHistory;

/* Call it often. It notes one moment a second. */
void history_advance(LoadHistory *history, const Router *router);

/* A JSON list, the oldest first. */
void history_write(const LoadHistory *history, Writer *out);
