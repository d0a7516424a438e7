/* What the tensor-parallel layouts share: Megatron's even cuts, and the proof that the shards belong
 * together. A layout says only where each tensor is, and under what name. */
#pragma once

#include "checkpoint/layouts/slice.h"

enum { SHARDING_MAX_DEGREE = 1024 }; /* tensor or pipeline */

/* Where a tensor is. Its name is a prefix, a stem and a suffix; each lists spellings, separated by spaces. */
typedef struct {
    Range shards; /* of the store, in order of rank. Empty for a tensor that the layout has no place for */
    StoredText prefixes;
    const char *stems, *suffixes;
    RowOrder order;
} Spread;

typedef struct {
    const void *context;
    /* Also asked about tensors that the model lacks, and about the layer after its last. */
    Spread (*locate)(const void *context, TensorId tensor);
    /* Completes a slice of one of the layers' matrices. May be NULL. */
    bool (*adjust)(const Store *store, Slice *slice, Error *err);
    const char *config; /* as in Slice */
    bool padded;        /* the vocabulary may have rows to spare */
    bool drifts;        /* the ranks' copies of a vector may differ a little, and their mean counts */
} Sharding;

/* Adds every tensor's pieces, once the store is filled. */
bool sharding_index(const Sharding *sharding, Model *model, Index *index, Error *err);

/* NULL if no shard has it. */
const StoredTensor *sharding_find(const Store *store, const Spread *spread);

/* The degree that a shard of a matrix with `whole` rows was cut for; 1 if it cannot tell. Accepts NULL. */
int sharding_degree(const StoredTensor *shard, int64_t whole);

/* torch_scan, but refuses a file that was saved under the name of another shard. */
bool sharding_scan(const char *path, int shard, Store *store, Error *err);

/* Refuses the file, if it exists, that would follow the last of `degree` shards. */
bool sharding_refuse_surplus(const char *path, int degree, Error *err);
