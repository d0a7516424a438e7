/* One rank's share of the forward pass, for every family and every backend. */
#pragma once

#include "engine/collectives.h"
#include "engine/request.h"
#include "engine/weights.h"

typedef struct Forward Forward;

/* About what a rank needs besides its weights and its KV cache. */
uint64_t forward_work_bytes(const Model *model, const Shard *shard, const Limits *limits, int threads);

/* Creates the KV cache and the working buffers. The weights and the collectives must outlive the result. */
Forward *forward_create(const Placement *placement, const Weights *weights, const Limits *limits,
                        Collectives *collectives, Error *err);

/* Accepts NULL. */
void forward_free(Forward *forward);

/* Sees the input of each of the layers' matrices just before it is multiplied. It hears of Q, K and V as
 * PART_QUERY, and of gate and up as PART_UP. */
typedef struct {
    void *context;
    void (*see)(void *context, Part matrix, const Buffer *input, int rows);
} Watcher;

/* Only for a backend that has done each operation when its call returns. */
void forward_watch(Forward *forward, Watcher watcher);

/* Runs the rank's layers on a batch. The leader of the last stage gets the `results`; others pass NULL. */
bool forward_step(Forward *forward, const Batch *batch, TokenLogprob *results, Error *err);
