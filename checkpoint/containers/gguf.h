/* A GGUF file, or a split set of them. */
#pragma once

#include "checkpoint/store.h"
#include "gguf/header.h"

/* Adds the tensors of the file at `path`, and of its further parts, to shard 0 of the store. On success the
 * caller closes `first`, which has the model's keys. */
bool gguf_scan(const char *path, Store *store, GgufFile *first, Error *err);
