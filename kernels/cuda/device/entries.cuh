/* How a kernel finds a sequence's cached entries, and the queries that meet them. */
#pragma once

#include "kernels/cuda/device/cooperate.cuh"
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

/* Starts to copy eight activations to shared memory, with zeros for those from `count` on. In a model of
 * usual sizes nothing waits for them until await_copies. */
DEVICE void stage_eight(void *to, const Rows &rows, int row, int column, int count) {
    if (count <= 0 || (count >= 8 && column % 8 == 0))
        copy_async(to, count > 0 ? element<uint16_t>(rows, row, column) : rows.data, count > 0);
    else
        *static_cast<uint4 *>(to) = pack_eight(rows.dtype, load_activations(rows, row, column, count));
}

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

/* The indexer's keys that a row must score, which are none if it takes them all. */
DEVICE int keys_to_score(const Choosing &op, const StepRow &row) {
    int keys = entries_at(op.keys, row.position);
    return keys > op.chosen.columns ? keys : 0;
}
