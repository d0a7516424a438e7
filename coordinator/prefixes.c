#include "coordinator/prefixes.h"

#include "common/random.h"
#include "common/tensor/maths.h"

#include <stdlib.h>

/* Each hash has one place, so the table is kept sparse. */
enum { ENTRIES_PER_PAGE = 8, FEWEST_ENTRIES = 1 << 10, MOST_ENTRIES = 1 << 18 };

struct PrefixEntry {
    uint64_t hash;    /* of a page's tokens and all those before */
    uint64_t expires; /* when `written` gets here, the replica has reused the page */
};

bool prefixes_init(Prefixes *prefixes, int kv_pages, Error *err) {
    size_t pages = (size_t)MAX(kv_pages, 0), size = FEWEST_ENTRIES;
    while (size < pages * ENTRIES_PER_PAGE && size < MOST_ENTRIES)
        size *= 2;
    *prefixes = (Prefixes){.entries = calloc(size, sizeof(PrefixEntry)), .mask = size - 1, .pages = pages};
    return prefixes->entries || error_no_memory(err);
}

void prefixes_free(Prefixes *prefixes) {
    free(prefixes->entries);
}

static uint64_t hash_page(uint64_t hash, const int32_t *tokens) {
    for (int i = 0; i < PAGE_TOKENS; i++)
        hash = random_mix(hash, (uint32_t)tokens[i]);
    return hash;
}

static bool holds(const Prefixes *prefixes, uint64_t hash) {
    const PrefixEntry *entry = &prefixes->entries[hash & prefixes->mask];
    return entry->hash == hash && entry->expires > prefixes->written;
}

void prefixes_add(Prefixes *prefixes, uint64_t space, const int32_t *tokens, size_t count) {
    uint64_t hash = space;
    for (size_t at = 0; at + PAGE_TOKENS <= count; at += PAGE_TOKENS) {
        hash = hash_page(hash, tokens + at);
        prefixes->written += !holds(prefixes, hash);
        prefixes->entries[hash & prefixes->mask] = (PrefixEntry){hash, prefixes->written + prefixes->pages};
    }
}

/* A page that is known vouches for those before it, so one whose place was taken does not end the match. */
size_t prefixes_match(const Prefixes *prefixes, uint64_t space, const int32_t *tokens, size_t count) {
    enum { LONGEST_GAP = 8 * PAGE_TOKENS };
    uint64_t hash = space;
    size_t matched = 0;
    for (size_t at = 0; at + PAGE_TOKENS <= count && at < matched + LONGEST_GAP; at += PAGE_TOKENS) {
        hash = hash_page(hash, tokens + at);
        if (holds(prefixes, hash))
            matched = at + PAGE_TOKENS;
    }
    return matched;
}
