/* The files of torch.save: a zip archive, or the legacy run of pickles and storages. */
#pragma once

#include "checkpoint/store.h"

/* Storages in a zip archive up to this size have their checksums compared whenever it is scanned. */
#define TORCH_ALWAYS_VERIFIED (16 * KIB)

/* The fact that holds the name under which a zip archive was saved, less its extension. */
#define TORCH_SAVED_AS "(saved as)"

/* Adds a file's tensors to one shard of the store, having checked that each lies inside it. A tensor's name
 * is the keys, attributes and list positions that lead to it, joined by dots.
 *
 * `facts`, if not NULL, is an object that gets the other values of the first two levels under such names:
 * numbers, flags, text, an enum's member as its number, and [] for a list that is not empty. */
bool torch_scan(const char *path, int shard, Store *store, json_t *facts, Error *err);

/* Compares every checksum of a zip archive, which takes reading all of it. Other files pass. */
bool torch_verify(const char *path, Error *err);
