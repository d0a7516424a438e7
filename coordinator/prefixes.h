/* What a replica's prefix cache probably holds: hashes of the whole pages that it was last given. A wrong
 * guess costs time and never changes an answer, since the replica compares the tokens themselves. */
#pragma once

#include "common/error.h"

typedef struct PrefixEntry PrefixEntry;

typedef struct {
    PrefixEntry *entries;
    size_t mask;
    uint64_t pages, written; /* that the replica has, and that have gone through it */
} Prefixes;

bool prefixes_init(Prefixes *prefixes, int kv_pages, Error *err);
void prefixes_free(Prefixes *prefixes);

/* `space` is the request's cache space; nothing matches across two. */
void prefixes_add(Prefixes *prefixes, uint64_t space, const int32_t *tokens, size_t count);

/* How many of the first tokens are probably cached. */
size_t prefixes_match(const Prefixes *prefixes, uint64_t space, const int32_t *tokens, size_t count);
