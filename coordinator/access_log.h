/* One line of JSON for each request that has ended: docs/operations.md lists the members. It has no place for
 * anything that a client wrote, but for the request's id. Like the log on stderr, a program has one. */
#pragma once

#include "common/settings/settings.h"
#include "coordinator/job.h"
#include "coordinator/metrics.h"

/* What the events of a request's jobs add up to. Starts as {.arrived = clock_seconds()}. */
typedef struct {
    double arrived, first_token; /* on clock_seconds; the latter is 0 until there is one */
    int64_t prompt_tokens, cached_tokens, generated_tokens;
    char model[MODEL_NAME_BYTES]; /* empty until one is known */
} AccessTally;

typedef struct {
    const char *id;
    const char *key_name;       /* or NULL */
    const char *method, *route; /* NULL over ZeroMQ */
    unsigned status;            /* HTTP's, or 0 where none was sent */
    Outcome outcome;
    const AccessTally *tally;
} AccessEntry;

/* Call it once. With an empty path there is no log, and the other functions do nothing. "-" is stdout. */
bool access_log_open(const char *path, Error *err);

/* `job` is NULL for a request that was refused before it had one. Of several answers to one prompt, only one
 * `counts_prompt`. */
void access_tally_add(AccessTally *tally, const Job *job, const Wire__Event *event, bool counts_prompt);

/* Never waits for the disk or the reader. */
void access_log_add(const AccessEntry *entry);
