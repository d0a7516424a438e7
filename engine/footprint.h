/* What the forward pass holds on a rank besides its weights, known before anything is created. */
#pragma once

#include "engine/blocks/block.h"
#include "engine/request.h"
#include "kernels/graphs.h"

typedef struct {
    BlockNeeds blocks[MAX_LAYER_BLOCKS]; /* as layer_blocks lists them; the rest need nothing */
} LayerNeeds;

LayerNeeds footprint_of_layer(const Model *model, const Shard *shard, int layer);

typedef struct {
    int layer;
    int place; /* as layer_blocks lists them */
} BlockPlace;

/* Blocks of one kind share a buffer that they need alike. This is the first of them, which may be `block`. */
BlockPlace footprint_owner(const Model *model, const Shard *shard, BlockPlace block, int buffer);

/* Whether the rank takes part in a ShortlistOp. */
bool footprint_makes_shortlists(const Shard *shard, bool on_gpu);

/* The width of a rank's logits: a leader gathers its peers'. */
int footprint_logits(const Model *model, const Shard *shard, bool on_gpu);

/* The ratio of the usual --max-batch-tokens to the usual --max-requests. */
enum { BATCH_TOKENS_A_REQUEST = 8 };

/* The rows whose logits are made at once. On a GPU, one reading of the head serves a usual decode step. */
int footprint_head_rows(const Limits *limits, bool on_gpu);

/* As in StepLimits. */
int footprint_sampled_tokens(const Model *model, const Shard *shard, bool on_gpu);

/* The steps that a rank has room for: the one in hand, and perhaps a copy for other ranks. */
int footprint_steps(const Shard *shard, bool on_gpu);

/* How many of the pass's two branches the model uses. */
int footprint_branches(const Model *model);

ExpertLimits footprint_experts(const Model *model, const Shard *shard);

/* As in StepLimits. */
int footprint_widest_entry(const Model *model, const Shard *shard);

/* About what a rank needs besides its weights and its KV cache. */
uint64_t footprint_work_bytes(const Model *model, const Shard *shard, const Limits *limits, int threads,
                              bool on_gpu);

/* One slot of recurrent state, in all the rank's layers. */
uint64_t footprint_slot_bytes(const Model *model, const Shard *shard);

/* Whether any block of the model keeps such state. */
bool footprint_is_recurrent(const Model *model);

/* The widest window that any block of the model keeps; 0 for none. */
int footprint_window(const Model *model);

/* The pages of KV cache that a block with this kind of state has. */
int footprint_pages(const Limits *limits, StateKind kind);

/* On a GPU it has so many more after those, for the rows that pad a step. They count as work. */
enum { SPARE_PAGES = MAX_PADDING_ROWS };

/* One page of the KV cache, in all the rank's layers that have this kind of state. */
uint64_t footprint_page_bytes(const Model *model, const Shard *shard, StateKind kind, Dtype dtype,
                              bool on_gpu);
