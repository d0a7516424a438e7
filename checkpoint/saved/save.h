/* Saves a model as shards of our own, which load at any degree. */
#pragma once

#include "checkpoint/saved/destination.h"
#include "model/model.h"
#include "model/stream.h"

typedef struct {
    const char *from;            /* the folder with the model's config and tokenizer */
    const char *adapter;         /* the folder of one that `source` merges, or NULL */
    const char *to;              /* new, empty, or left unfinished by a kill */
    const Companion *companions; /* that `from` does not have as files, since it is GGUF */
    int companion_count;
    const Model *model;
    WeightSource source; /* is asked for tensors in the order of their slots, in shapes from shard_shape */
    int tp, pp;          /* 0 means 1 */
    Dtype dtype;         /* DTYPE_AUTO keeps every weight as it is stored */
    Pool *pool;
    Progress progress;
} Saving;

/* Uses at most STREAM_MAX_BYTES for the weights. A failure removes what was written. */
bool shards_save(const Saving *saving, Error *err);
