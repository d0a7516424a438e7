/* Brings a rank's shard of the weights into a backend, a bounded block at a time. */
#pragma once

#include "kernels/backend.h"
#include "model/plan.h"
#include "model/stream.h"

/* A part, as a backend holds it. Whatever the model or the rank lacks is NULL. The parts of a stack, such as
 * Q, K and V, that are alike in form all name the one matrix and the one bias that hold them. */
typedef struct {
    Matrix *matrix;     /* for ROLE_MATRIX and ROLE_ROUTER */
    MatrixGroup *group; /* in its place, for a part that is per expert or BY_BUNDLE */
    Buffer *values;     /* for the other roles */
    Buffer *bias;       /* it has a row for each expert, if the part is per expert */
    int first_row;      /* of the matrix, among those of the whole stack */
} Weight;

typedef struct {
    Weight of[PART_COUNT];
} WeightSet;

typedef struct {
    WeightSet ends;    /* the parts before and after the layers. A tied head names the embedding's matrix */
    WeightSet *layers; /* the shard's, from 0 */
} Weights;

/* A rank's part of a model, and what it runs on. All of it must outlive whatever is made from it. */
typedef struct {
    const Model *model;
    const Shard *shard;
    Dtype dtype;
    Backend *backend;
} Placement;

/* Opens the stream, and closes it. */
bool weights_load(const Placement *placement, Stream *stream, Weights *out, Error *err);

/* Leaves the tensors to the backend. Accepts what weights_load left after a failure. */
void weights_free(Weights *weights);
