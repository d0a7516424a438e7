/* What the coordinator has done since it started. docs/operations.md lists the names. */
#pragma once

#include "common/error.h"

enum { HISTOGRAM_BUCKETS = 18 };

/* The last bucket has no bound. */
extern const double HISTOGRAM_BOUNDS[HISTOGRAM_BUCKETS - 1];

/* Of seconds. */
typedef struct {
    uint64_t counts[HISTOGRAM_BUCKETS]; /* not cumulative */
    double sum;
} Histogram;

typedef enum { OUTCOME_DONE, OUTCOME_CANCELLED, OUTCOME_FAILED, OUTCOME_REFUSED, OUTCOME_COUNT } Outcome;

typedef struct {
    uint64_t requests[OUTCOME_COUNT];
    uint64_t prompt_tokens, cached_tokens, generated_tokens;
    uint64_t failovers, replicas_lost, poison_requests, moved_requests;
    Histogram queue, first_token, token, request;
} Metrics;

/* One served name's part of that, over all its versions. */
typedef struct {
    uint64_t requests[OUTCOME_COUNT];
    uint64_t prompt_tokens, generated_tokens;
    Histogram first_token, request;
} ModelMetrics;

void histogram_add(Histogram *histogram, double seconds);
