/* Brings a rank's shard of the weights into a backend, a bounded block at a time. */
#pragma once

#include "kernels/backend.h"
#include "model/plan.h"
#include "model/stream.h"

/* Whatever the model or the rank lacks is NULL. */
typedef struct {
    Matrix *matrix;
    Buffer *bias;
} Linear;

typedef struct {
    Buffer *weight, *bias;
} Norm;

typedef struct {
    Norm attention_norm, query_norm, key_norm, mlp_norm;
    Linear qkv, output;
    Linear up, down; /* `up` has the gate's rows first, if there is one */
} LayerWeights;

typedef struct {
    Matrix *embedding;
    Buffer *positions;
    Norm embedding_norm, final_norm;
    Linear head;
    LayerWeights *layers; /* the shard's, from 0 */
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
