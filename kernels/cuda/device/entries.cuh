/* How a kernel finds a sequence's cached entries. */
#pragma once

#include "kernels/cuda/device/pages.cuh"
#include "kernels/cuda/mixer_kernels.h"

/* Entries have the type of the queries that meet them. This runs a statement in which DTYPE is that type. The
 * branch is the same for all threads, and costs less than compiling each kernel twice. */
#define IN_DTYPE(dtype, ...)                    \
    do {                                        \
        if ((dtype) == DTYPE_BF16) {            \
            constexpr Dtype DTYPE = DTYPE_BF16; \
            __VA_ARGS__;                        \
        } else {                                \
            constexpr Dtype DTYPE = DTYPE_FP16; \
            __VA_ARGS__;                        \
        }                                       \
    } while (0)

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
