/* The shard plan: which rank holds what. A pure function of the model and the ranks.
 *
 * Ranks form a pipeline of stages, each a run of ranks that holds a run of layers. Inside a stage, Q, K, V,
 * gate and up are cut by rows, the output and down matrices by columns, and the vocabulary by rows. Nothing
 * has to divide, and any share may be empty. */
#pragma once

#include "common/error.h"
#include "common/weights.h"
#include "model/model.h"

enum { MLP_UNIT = 128 }; /* the MLP is dealt in this many columns */

typedef struct {
    int ranks;
    const int *hosts; /* a number for each rank's host. One host's ranks are adjacent */
    const uint64_t
        *memory; /* that each rank has, which a stage's share of the layers follows; NULL for equal */
    int tp, pp;  /* 0 where not given */
    Dtype dtype; /* as for shard_shape */
} PlanInput;

typedef struct {
    int stage;
    Range peers; /* the stage's ranks */
    bool leader; /* the first of them */
    Range layers;
    Range heads, kv_heads; /* a KV head is copied to every rank that has one of its queries */
    Range mlp, vocabulary;
    bool first, last; /* the stage embeds tokens, or has the head */
} Shard;

typedef struct {
    int tp, pp; /* tp is the widest stage */
    int ranks;
    Shard *shards;
} Plan;

bool plan_make(const Model *model, const PlanInput *input, Plan *out, Error *err);
void plan_free(Plan *plan);

/* That of a replica's only rank. */
Shard shard_of_everything(const Model *model);

/* The indices of an axis that a rank holds. */
Range shard_axis(const Model *model, const Shard *shard, Axis axis);

/* The part of a tensor that a rank holds if its stage uses it. */
Rect shard_rect(const Model *model, const Shard *shard, TensorId tensor);

/* The columns that ranks deal a tensor in, or 0 if they do not cut it by columns. */
int plan_unit(const Model *model, TensorId tensor);

/* How a rank holds a tensor: a matrix as precision_form says, or with DTYPE_AUTO as it is stored. Anything
 * else is fp32. */
MatrixShape shard_shape(const Model *model, const Shard *shard, TensorId tensor, Dtype dtype);

/* Whether the model has the tensor and the rank's stage uses it. */
bool shard_holds(const Model *model, const Shard *shard, TensorId tensor);

/* What a rank holds of a tensor that no rank before it holds. It may have no rows or no columns. */
Rect plan_own_rect(const Model *model, const Plan *plan, int rank, TensorId tensor);

uint64_t shard_weight_bytes(const Model *model, const Shard *shard, Dtype dtype);

/* The KV cache is fp32 in the reference mode, and otherwise fp16. */
Dtype plan_kv_dtype(Dtype dtype);

/* One page of the KV cache, in all the rank's layers. */
uint64_t shard_page_bytes(const Model *model, const Shard *shard, Dtype dtype);
