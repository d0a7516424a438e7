/* One rank's share of the forward pass, for every model and every backend: the two ends, and the loop over
 * the layers' blocks. */
#pragma once

#include "engine/pass.h"
#include "engine/request.h"

typedef struct Forward Forward;

/* Creates the KV cache and the working buffers. The weights and the collectives must outlive the result. */
Forward *forward_create(const Placement *placement, const Weights *weights, const Limits *limits,
                        Collectives *collectives, Error *err);

/* Accepts NULL. */
void forward_free(Forward *forward);

/* Only for a backend that has done each operation when its call returns. */
void forward_watch(Forward *forward, Watcher watcher);

/* Runs the rank's layers on a batch. The leader of the last stage gets the `results`; others pass NULL. A
 * rehearsal has none, and passes nothing between stages. */
bool forward_step(Forward *forward, const Batch *batch, TokenLogprob *results, Error *err);
