/* What torch.save's pickles mean: storages, tensors that are views of them, and the dicts that name those. */
#pragma once

#include "checkpoint/containers/file.h"
#include "checkpoint/containers/pickle.h"
#include "checkpoint/store.h"

enum { TORCH_MAX_DEPTH = 32, TORCH_MAX_NAMES = 1 << 17 };

typedef struct {
    StoredText key;
    uint64_t element_size, bytes;
} TorchStorage;

/* False if `value` is no persistent id of a storage. */
bool torch_storage_read(const PickleValue *value, TorchStorage *out);

typedef struct {
    const WeightFile *file;
    /* Gives the offset of a storage's bytes, all of which the file holds. `tensor` is for messages. */
    bool (*locate)(const void *context, const TorchStorage *storage, const char *tensor, uint64_t *offset,
                   Error *err);
    const void *context;
    Store *store;
    int shard;
    json_t *facts; /* may be NULL */
} TorchWalk;

/* Adds the tensors under `root` to the store, and other values to the facts, as torch.h describes. */
bool torch_values_walk(const TorchWalk *walk, PickleValue *root, Error *err);
