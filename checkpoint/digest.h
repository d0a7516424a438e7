/* A digest of every weight of a replica, taken while it loads. Each weight counts once, in the form in which
 * ranks hold it, so the sum over a replica's ranks does not depend on how the model is cut. */
#pragma once

#include "model/plan.h"
#include "model/stream.h"

#include <stdatomic.h>

/* Set all but the last, which starts as 0. */
typedef struct {
    WeightSource source;
    const Model *model;
    const Plan *plan;
    int rank;
    _Atomic uint64_t sum; /* of the rank's share so far. Ranks' sums add up modulo 2^64 */
} WeightDigest;

/* Reads from the digest's source, and adds what it reads to the sum. `digest` must outlive the result. */
WeightSource digest_source(WeightDigest *digest);
