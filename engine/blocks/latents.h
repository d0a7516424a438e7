/* What the two mixers with latents share. In both, all the heads attend to one cached vector for each
 * position, or for each group of positions. Every rank of a stage makes those entries and keeps them all, and
 * likewise runs the indexer, so no rank waits for another. Only the heads are dealt out, in whole bundles. */
#pragma once

#include "engine/blocks/block.h"

/* Their buffers. A row has: */
enum {
    DOWNS,         /* what the queries are made from, and then the position's entry */
    QUERY_INPUT,   /* the former, normalized */
    QUERIES,       /* [heads][head_size] */
    ATTENDED,      /* [heads][latent] */
    VALUES,        /* [bundles][value_size] */
    INDEX_QUERIES, /* [the indexer's heads][its head_size] */
    INDEX_KEY,     /* the indexer's key, any gates for pooling it, and then a weight for each of its heads */
    SHARED_BUFFERS,
};

/* Their caches. */
enum { ENTRIES, INDEX_KEYS, SHARED_CACHES };

/* The needs that they have in common. */
BlockNeeds latents_needs(const Model *model, const Layer *layer, LayerShare share);

/* Fills DOWNS and QUERIES, and INDEX_QUERIES and INDEX_KEY if the layer has an indexer. */
void latents_project(Pass *pass, const LayerBlock *block);

/* An op that normalizes and rotates the entry in DOWNS, and caches it. */
PlaceOp latents_entry_placement(const Pass *pass, const LayerBlock *block, EntryCache cache);

/* Fills the pass's `chosen`, once the rows' index keys are cached. The index queries rotate from that
 * channel. */
void latents_choose(Pass *pass, const LayerBlock *block, int first_rotated);

/* Ends the block: from ATTENDED through VALUES to the partial. */
void latents_contribute(Pass *pass, const LayerBlock *block);
