/* A block is one step of a layer. It reads the pass's normed input, and leaves this rank's share of its
 * output in the pass's partial. Each kind is one file in this folder, which says what it needs and runs
 * itself. Its tensors are rows of model/parts.c. */
#pragma once

#include "engine/pass.h"

enum { BLOCK_BUFFERS = 11, BLOCK_ENTRY_CACHES = 5 };

/* It has a row for each of a step's. */
typedef struct {
    BufferKind kind;
    int columns;
} BufferNeed;

/* An EntryCache. */
typedef struct {
    StateKind kind;
    int channels; /* 0 for none */
    int group;
} EntryNeed;

/* What a block needs on one rank, besides its weights. */
typedef struct {
    BufferNeed buffers[BLOCK_BUFFERS];
    int buffer_count;
    int widest_input; /* of its matrices, leaving out those that read the normed input */
    ExpertLimits experts;
    int units; /* that all ranks together add into a row of the partial */

    /* What it keeps from step to step: */
    bool has_cache; /* of keys and values, for: */
    int kv_heads, head_size;
    StateKind state;
    EntryNeed entries[BLOCK_ENTRY_CACHES];
    int widest_entry;  /* of those that it attends to or chooses among */
    int window;        /* the positions that STATE_WINDOWED keeps */
    bool is_recurrent; /* and then each slot has: */
    int recent_floats, state_floats;
} BlockNeeds;

typedef struct BlockType BlockType;

/* A block of one layer, on one rank. */
typedef struct {
    const BlockType *type;
    const Layer *layer;
    LayerShare share;
    const WeightSet *weights;
    Buffer *buffers[BLOCK_BUFFERS]; /* the same block of another layer may use them too */
    KvCache *cache;
    EntryCache entries[BLOCK_ENTRY_CACHES];
    Buffer *recent, *states; /* as in RecurOp */
    Buffer *constants;       /* whatever `prepare` made */

    int total_units;    /* of all the blocks of its layer */
    bool accumulates;   /* the partial already holds an earlier block's output */
    bool is_last_mixer; /* of the model. After it, no row looks at another */
} LayerBlock;

/* In place of a part that a kind of block never has. */
#define NO_PART PART_COUNT

struct BlockType {
    Part last_matrix; /* its bias is added once, after the ranks' sum */
    Part output_norm; /* where the model has it, the block's output is summed and normalized by itself */
    BlockNeeds (*needs)(const Model *, const Layer *, LayerShare);
    bool (*prepare)(const Pass *, LayerBlock *, Error *); /* may be NULL */
    void (*run)(Pass *, const LayerBlock *);
};

extern const BlockType ATTENTION_BLOCK, RECURRENT_BLOCK, LATENT_BLOCK, COMPRESSED_BLOCK, MLP_BLOCK,
    EXPERTS_BLOCK;

/* `kind` is one that layers are made of. */
const BlockType *block_type(BlockKind kind);

/* Each is NULL where the block has none. */
const Buffer *block_last_bias(const LayerBlock *block);
const Weight *block_output_norm(const LayerBlock *block);

/* Ends a block: partial (+)= `input` × its last matrix. */
void block_contribute(Pass *pass, const LayerBlock *block, const Buffer *input);
