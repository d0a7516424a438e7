/* Fits a replica's limits to its memory before anything is loaded. A pure function, so all ranks agree. */
#pragma once

#include "engine/request.h"
#include "model/plan.h"

typedef struct {
    char host_name[64];
    int host; /* one host's ranks are adjacent */
    int pid, threads;
    uint64_t free_bytes; /* on its host */
} RankResources;

/* The user's settings; 0 where not given. */
typedef struct {
    uint64_t memory; /* for each rank */
    int max_context, max_input_tokens, max_batch_tokens, max_requests, kv_tokens;
} Wishes;

typedef struct {
    const Model *model;
    const Plan *plan;
    Dtype dtype;
    const RankResources *ranks;
    Wishes wishes;
} Budget;

/* What was given is honoured or refused. What was not is lowered, if need be, until it fits. */
bool budget_fit(const Budget *budget, Limits *out, Error *err);
