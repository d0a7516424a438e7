/* How a kernel finds a sequence's cached entries. */
#pragma once

#include "kernels/cuda/device/pages.cuh"
#include "kernels/cuda/mixer_kernels.h"

/* Those that exist at a position. */
DEVICE int entries_at(const Entries &cache, int position) {
    return (position + 1) / cache.group;
}

/* As entry_row, which only the host can call. */
DEVICE int find_entry(const Entries &cache, const int32_t *pages, int entry) {
    unsigned group = cache.group, last = (entry + 1) * group - 1;
    if (group == 1)
        return pages[last / PAGE_TOKENS] * PAGE_TOKENS + last % PAGE_TOKENS;
    return pages[last / PAGE_TOKENS] * CEIL_DIV(PAGE_TOKENS, group) + last % PAGE_TOKENS / group;
}
