/* Running sums of integers across threads. */
#pragma once

#include "kernels/cuda/device/cooperate.cuh"

/* The sum of the lane's value and those of the earlier lanes. */
DEVICE int sum_through_lane(int sum) {
    UNROLLED(i, 5) {
        int earlier = __shfl_up_sync(~0u, sum, 1 << i);
        sum += threadIdx.x % WARP >= 1 << i ? earlier : 0;
    }
    return sum;
}

struct Scanned {
    int before, all;
};

/* The sums of the earlier threads' values, and of the whole block's. */
DEVICE Scanned block_scan(int value) {
    __shared__ int of_warps[WARP];
    int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, in_warp = sum_through_lane(value);
    __syncthreads();
    if (lane == WARP - 1)
        of_warps[warp] = in_warp;
    __syncthreads();
    int own = lane < blockDim.x / WARP ? of_warps[lane] : 0, warps = sum_through_lane(own);
    return {__shfl_sync(~0u, warps - own, warp) + in_warp - value, __shfl_sync(~0u, warps, WARP - 1)};
}
