/* A layer is made of blocks: a mixer, which looks at other positions, and then an MLP, experts or both, which
 * do not. It may also have only the mixer, or only the others. Each layer has its own sizes. */
#pragma once

#include "common/tensor/maths.h"
#include "model/parts.h"

enum { MAX_LAYER_BLOCKS = 3 };

/* Which of the earlier positions a mixer with latents attends to. */
typedef enum {
    CHOICE_ALL,
    CHOICE_OWN,    /* those that its indexer chooses */
    CHOICE_SHARED, /* those that the last layer with an indexer chose */
} EntryChoice;

typedef struct {
    PartSet absent; /* of the model's parts, those that this layer lacks though it has their block */
    BlockKind mixer;

    /* Every mixer has these. A recurrent one counts its value heads, its key heads and a value's channels.
     * One with latents has a single KV head. */
    int heads, kv_heads, head_size;

    /* Every mixer but BLOCK_RECURRENT */
    int window;            /* positions that a query sees, its own included; 0 for all */
    int rope;              /* its place in the model's list */
    float attention_scale; /* multiplies a query's product with a key */
    bool values_are_keys;  /* checkpoints store one matrix for both */

    /* BLOCK_RECURRENT */
    RecurrentRule rule;
    int key_size, taps;

    /* BLOCK_LATENT and BLOCK_COMPRESSED */
    int query_rank; /* the channels through which the queries are made; 0 if they are made directly */
    int latent;     /* the channels that all heads share for their values */
    int rotary_key; /* BLOCK_LATENT: the channels that are cached beside those, and that end each query */
    int bundle;     /* adjacent heads that one matrix turns into: */
    int value_size; /* so many channels */
    EntryChoice choice;

    /* BLOCK_COMPRESSED. Besides its window, it sees one entry for each finished group of positions. */
    int group;     /* positions in each; 0 if it has only the window */
    bool overlaps; /* an entry is also pooled from the group before */

    /* BLOCK_MLP. Beside experts, it is what most families call the shared expert. */
    int mlp; /* its width; 0 for none */

    /* BLOCK_EXPERTS */
    int experts;       /* 0 for none */
    int expert_mlp;    /* the width of each */
    int expert_latent; /* the size of their inputs and outputs; 0 for the hidden size */
} Layer;

/* Attention over every position, at the usual scale, and then an MLP. */
Layer layer_dense(int heads, int kv_heads, int head_size, int mlp);

/* A layer's blocks, in the order in which they run. The first is the mixer, if it has one. */
typedef struct {
    BlockKind kinds[MAX_LAYER_BLOCKS];
    int count;
} BlockList;

BlockList layer_blocks(const Layer *layer);

/* Every layer has BLOCK_LAYER. */
bool layer_has_block(const Layer *layer, BlockKind block);

/* Its largest matrix that is cut by rows: the up matrix of its MLP or of its experts, or else its mixer's. */
Part layer_main_part(const Layer *layer);

/* How many adjacent heads no cut between ranks may divide. */
int layer_bundle(const Layer *layer);

/* Whether they have tensors of the same shapes. */
bool layer_has_shape_of(const Layer *layer, const Layer *other);

float layer_alibi_slope(const Layer *layer, int head);
