/* What one rank holds of a model. Inside a stage, Q, K, V, gate and up are cut by rows, the output and down
 * matrices by columns, and the vocabulary by rows. Nothing has to divide, and any share may be empty. */
#pragma once

#include "model/model.h"

enum { MLP_UNIT = 128 }; /* an MLP or an expert is dealt in this many columns */

typedef struct {
    int stage;
    Range peers; /* the stage's ranks */
    bool leader; /* the first of them */
    int place;   /* this rank's among them, from 0 */
    Range layers, vocabulary;
    bool first, last; /* the stage embeds tokens, or has the head */
} Shard;

/* A rank's share of one layer. */
typedef struct {
    Range heads, kv_heads; /* a KV head is copied to every rank that has one of its queries */
    Range bundles;         /* of those heads */
    Range mlp, expert_latent;
    bool copies_first_kv_head; /* an earlier rank has it too */
    int widest_expert;         /* the most columns that it has of any */
} LayerShare;

/* Share `index` of `total` things that are dealt as evenly as can be. The first shares are the larger. */
Range range_deal(int total, int shares, int index);

/* Completes `stage`, which has its number, peers, layers and ends, for the rank at `place` in it. */
Shard shard_in_stage(const Model *model, Shard stage, int place);

/* That of a replica's only rank. */
Shard shard_of_everything(const Model *model);

LayerShare shard_share(const Shard *shard, const Layer *layer);

/* The columns that a rank has of one expert. */
Range shard_expert_columns(const Shard *shard, const Layer *layer, int expert);

/* For a summary of the plan: the heads that a rank has of its first mixer. */
Range shard_heads(const Model *model, const Shard *shard);

/* The part of a tensor that a rank holds if its stage uses it. */
Rect shard_rect(const Model *model, const Shard *shard, TensorId tensor);

/* The columns that ranks deal a tensor in, or 0 if they do not cut it by columns. */
int plan_unit(const Model *model, TensorId tensor);

/* How a rank holds a tensor: a matrix as precision_form says, or with DTYPE_AUTO as it is stored. Anything
 * else is fp32. */
MatrixShape shard_shape(const Model *model, const Shard *shard, TensorId tensor, Dtype dtype);

/* Whether the model has the tensor and the rank's stage uses it. */
bool shard_holds(const Model *model, const Shard *shard, TensorId tensor);

uint64_t shard_weight_bytes(const Model *model, const Shard *shard, Dtype dtype);

/* The KV cache is fp32 in the reference mode, and otherwise fp16. A GPU may hold bf16 in its place. */
Dtype plan_kv_dtype(Dtype dtype);
