/* What threads do together: reductions, tensor-core products and asynchronous copies. Every sum has a fixed
 * order, and only integers are added atomically. */
#pragma once

#include "kernels/cuda/device/numbers.cuh"

enum { WARP = 32, MAX_THREADS = 1024 };

/* A block of whole warps, with a thread for each item if `most` allows. */
static inline int threads_for(int items, int most) {
    return MIN(ROUND_UP(items, WARP), most);
}

struct Sum {
    template <typename T> __device__ T operator()(T a, T b) const {
        return a + b;
    }
};

struct Largest {
    template <typename T> __device__ T operator()(T a, T b) const {
        return max(a, b);
    }
};

/* Over each run of `LANES` adjacent lanes. All of them get the result. */
template <int LANES, typename T, typename Combine> DEVICE T lanes_reduce(T value, Combine combine) {
#pragma unroll
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(~0u, value, distance));
    return value;
}

/* Over a block of whole warps. 0 must be neutral. */
template <typename T, typename Combine> DEVICE T block_reduce(T value, Combine combine) {
    __shared__ T of_warps[WARP];
    unsigned lane = threadIdx.x % WARP;
    value = lanes_reduce<WARP>(value, combine);
    if (lane == 0)
        of_warps[threadIdx.x / WARP] = value;
    __syncthreads();
    value = lane < blockDim.x / WARP ? of_warps[lane] : 0;
    __syncthreads();
    return lanes_reduce<WARP>(value, combine);
}

/* True in the last of `blocks` to get here, which may then read with __ldcg what the others wrote. The
 * counter returns to 0. */
DEVICE bool arrives_last(unsigned *counter, unsigned blocks) {
    __threadfence();
    __syncthreads();
    bool last = __syncthreads_or(threadIdx.x == 0 && atomicInc(counter, blocks - 1) == blocks - 1);
    __threadfence();
    return last;
}

/* Lanes hold a tensor-core tile in quads. With q = lane / 4 and c = lane % 4 × 2, a lane has two adjacent
 * elements in each register of A and B, and one in each of the sums:
 *   A [16][16]:   (q, c), (q + 8, c), (q, c + 8), (q + 8, c + 8)
 *   Bᵀ [8][16]:   (q, c), (q, c + 8)
 *   sums [16][8]: (q, c), (q, c + 1), (q + 8, c), (q + 8, c + 1) */
template <Dtype DTYPE> DEVICE void mma(float (&sums)[4], uint4 a, uint32_t b0, uint32_t b1) {
#define MMA(type)                                                                  \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "    \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])      \
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))
    if constexpr (DTYPE == DTYPE_BF16)
        MMA("bf16");
    else
        MMA("f16");
#undef MMA
}

DEVICE uint32_t shared_address(const void *pointer) {
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

/* Four 8×8 tiles from shared memory. Lane 8t + r points at row r of tile t. */
template <bool TRANSPOSE> DEVICE uint4 load_tiles(const uint16_t *row) {
    uint4 tiles;
#define LDMATRIX(suffix)                                                                      \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" suffix ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(tiles.x), "=r"(tiles.y), "=r"(tiles.z), "=r"(tiles.w)                 \
                 : "r"(shared_address(row))                                                   \
                 : "memory")
    if constexpr (TRANSPOSE)
        LDMATRIX(".trans");
    else
        LDMATRIX("");
#undef LDMATRIX
    return tiles;
}

/* Starts to copy 16 bytes to shared memory, or if not `wanted`, zeros. */
DEVICE void copy_async(void *to, const void *from, bool wanted) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(__cvta_generic_to_global(from)), "r"(wanted ? 16 : 0)
                 : "memory");
}

/* Ends a group of this thread's copies, which may be empty. */
DEVICE void close_copy_group() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Waits for all of this thread's groups but the latest LATER. */
template <int LATER> DEVICE void await_own_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(LATER) : "memory");
}

/* Waits for the whole block's copies. */
DEVICE void await_copies() {
    close_copy_group();
    await_own_copies<0>();
    __syncthreads();
}
