/* How a block finds its work in an AttentionList. The sequences' work lies end to end, in units that
 * `weigh` counts. That depends on the layer, so the host can't put it in the list. Each warp adds it up by
 * itself, 32 sequences at a time, which needs no barrier. */
#pragma once

#include "kernels/cuda/attention_kernels.h"
#include "kernels/cuda/device/cooperate.cuh"

DEVICE ListedSequence listed(const AttentionList &list, int index) {
    return bit_cast<ListedSequence>(__ldg(reinterpret_cast<const int4 *>(list.sequences + index)));
}

template <typename Weigh> DEVICE int64_t lane_weight(const AttentionList &list, int first, Weigh weigh) {
    int index = first + threadIdx.x % WARP;
    return index < list.count ? weigh(listed(list, index)) : 0;
}

template <typename Weigh> DEVICE int64_t total_weight(const AttentionList &list, Weigh weigh) {
    int64_t total = 0;
#pragma unroll 2
    for (int first = 0; first < list.count; first += WARP)
        total += lane_weight(list, first, weigh);
    return lanes_reduce<WARP>(total, Sum());
}

struct ListPlace {
    int index;
    int64_t first_unit; /* of that sequence */
};

/* The sequence that has `unit`, which must be below the total. */
template <typename Weigh> DEVICE ListPlace find_unit(const AttentionList &list, int64_t unit, Weigh weigh) {
    int64_t passed = 0;
#pragma unroll 1
    for (int first = 0;; first += WARP) {
        int64_t own = lane_weight(list, first, weigh), end = own;
#pragma unroll
        for (int distance = 1; distance < WARP; distance *= 2) {
            int64_t before = __shfl_up_sync(~0u, end, distance);
            end += threadIdx.x % WARP >= distance ? before : 0;
        }
        end += passed;
        int ended = __popc(__ballot_sync(~0u, end <= unit));
        if (ended < WARP)
            return {first + ended, __shfl_sync(~0u, end - own, ended)};
        passed = __shfl_sync(~0u, end, WARP - 1);
    }
}
