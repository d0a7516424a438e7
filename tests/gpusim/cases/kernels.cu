/* Mistakes in device code. */
#include "tests/gpusim/cases/cases.cuh"

enum { THREADS = 64 };

/* A kernel of THREADS threads that reads `in`, which is 0, 1, 2..., and writes `out`. `expected` is out[t].
 */
#define KERNEL_CASE(name, blocks, expected)                                \
    static __global__ void name##_kernel(float *in, float *out, bool bug); \
    CASE(name) {                                                           \
        float *out = unwritten<float>(THREADS);                            \
        name##_kernel<<<blocks, THREADS>>>(ramp(THREADS), out, bug);       \
        std::vector<float> got = download(out, THREADS);                   \
        for (int t = 0; t < THREADS; t++)                                  \
            EXPECT(got[t] == (expected));                                  \
    }                                                                      \
    static __global__ void name##_kernel(float *in, float *out, bool bug)

#define T threadIdx.x

/* ---- Addresses ---- */

KERNEL_CASE(read_past_end, 1, t) {
    out[T] = in[T + bug]; /* read_past_end */
}

KERNEL_CASE(write_before_start, 1, t) {
    out[(int)T - bug] = in[T]; /* write_before_start */
}

KERNEL_CASE(shared_overrun, 1, 2 * t) {
    __shared__ volatile float first[THREADS], second[THREADS];
    first[T + bug] = in[T]; /* shared_overrun */
    second[T] = in[T];
    __syncthreads();
    out[T] = first[T] + second[T];
}

KERNEL_CASE(local_overrun, 1, t % 8) {
    float own[8];
    for (int i = 0; i < 8; i++)
        own[i] = in[i];
    out[T] = own[T % 8 + bug]; /* local_overrun */
}

KERNEL_CASE(misaligned_vector, 1, 6) {
    float4 four = *reinterpret_cast<float4 *>(in + 2 * bug); /* misaligned_vector */
    out[T] = four.x + four.y + four.z + four.w;
}

static __device__ float fetch(const float *from, unsigned index) {
    return from[index]; /* inlined_read */
}

KERNEL_CASE(inlined_read, 1, t) {
    out[T] = fetch(in, T + bug); /* inlined_read+ */
}

/* ---- Unwritten memory ---- */

KERNEL_CASE(unwritten_global, 1, t) {
    out[T] = (bug ? out : in)[T] * in[1]; /* unwritten_global */
}

/* The memory has been written, but by an earlier block. */
KERNEL_CASE(unwritten_shared, 2, 0) {
    __shared__ float tile[THREADS];
    __shared__ bool is_first;
    if (T == 0)
        is_first = atomicAdd(reinterpret_cast<unsigned *>(in), 1) == 0;
    __syncthreads();
    if (is_first || !bug)
        tile[T] = 0;
    __syncthreads();
    if (!is_first)
        out[T] = tile[T ^ 1]; /* unwritten_shared */
}

/* ---- Races. Which of the two accesses comes first depends on the seed. ---- */

KERNEL_CASE(missing_barrier, 1, THREADS - 1 - t) {
    __shared__ float tile[THREADS];
    tile[T] = 0;
    __syncthreads();
    tile[T] = in[T]; /* missing_barrier */
    if (!bug)
        __syncthreads();
    out[T] = tile[THREADS - 1 - T]; /* missing_barrier */
}

KERNEL_CASE(tile_reused, 1, 2 * (THREADS - 1 - t)) {
    __shared__ float tile[THREADS];
    float sum = 0;
#pragma unroll 1
    for (int turn = 0; turn < 2; turn++) {
        tile[T] = in[T]; /* tile_reused */
        __syncthreads();
        sum += tile[THREADS - 1 - T]; /* tile_reused */
        if (!bug)
            __syncthreads();
    }
    out[T] = sum;
}

KERNEL_CASE(missing_syncwarp, 1, t ^ 1) {
    __shared__ float tile[THREADS];
    tile[T] = in[T]; /* missing_syncwarp+ */
    if (!bug)
        __syncwarp();
    out[T] = tile[T ^ 1]; /* missing_syncwarp */
}

KERNEL_CASE(two_writers, 1, 0) {
    __shared__ float one;
    if (T <= bug)
        one = in[T]; /* two_writers */
    __syncthreads();
    out[T] = one;
}

/* Neighbouring bytes are apart, even where one access has written them all. */
KERNEL_CASE(byte_in_vector, 1, t) {
    __shared__ uint4 tile[THREADS];
    auto *bytes = reinterpret_cast<volatile uint8_t *>(tile);
    tile[T] = {};
    __syncthreads();
    bytes[T] = T; /* byte_in_vector+ */

    out[T] = bytes[T == 1 && bug ? 0 : T]; /* byte_in_vector */
}

/* The byte is touched while the vector's copy is in flight, or else only its neighbour is. */
KERNEL_CASE(vector_over_byte, 1, t) {
    __shared__ float4 tile[2];
    auto *bytes = reinterpret_cast<volatile uint8_t *>(tile);
    if (T == 0) {
        auto to = (uint32_t)__cvta_generic_to_shared(tile);
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(in)); /* vector_over_byte+ */

        bytes[16 - bug] = 0; /* vector_over_byte */
        asm volatile("cp.async.wait_all;" ::: "memory");
    }
    __syncthreads();
    out[T] = T < 4 ? reinterpret_cast<float *>(tile)[T] : in[T];
}

KERNEL_CASE(copy_not_awaited, 1, t) {
    __shared__ float tile[THREADS];
    auto to = (uint32_t)__cvta_generic_to_shared(tile + T);
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to), "l"(in + T)); /* copy_not_awaited+ */
    asm volatile("cp.async.commit_group;\ncp.async.wait_group 1;" ::: "memory");
    if (!bug)
        asm volatile("cp.async.wait_group 0;" ::: "memory");
    __syncthreads();
    out[T] = tile[T]; /* copy_not_awaited */
}

KERNEL_CASE(global_without_barrier, 1, THREADS - t) {
    in[T] += 1; /* global_without_barrier */
    if (!bug)
        __syncthreads();
    out[T] = in[THREADS - 1 - T]; /* global_without_barrier */
}

KERNEL_CASE(blocks_overlap, 2, t) {
    if (bug || T % 2 == blockIdx.x)
        out[T] = in[T]; /* blocks_overlap */
}

/* Each block writes half, and the last to arrive doubles it all. in[0] is the counter. */
KERNEL_CASE(missing_fence, 2, 2 * t) {
    if (T % 2 == blockIdx.x)
        out[T] = T; /* missing_fence+ */
    if (!bug)
        __threadfence();
    __syncthreads();
    if (__syncthreads_or(T == 0 && atomicAdd(reinterpret_cast<unsigned *>(in), 1) == 1))
        out[T] = 2 * *(volatile float *)(out + T); /* missing_fence */
}

KERNEL_CASE(stale_cache, 1, t + 1) {
    in[T] += 1; /* stale_cache+ */
    __syncthreads();
    out[T] = bug ? __ldg(in + T) : in[T]; /* stale_cache */
}

/* ---- Control ---- */

KERNEL_CASE(barrier_in_branch, 1, t) {
    if (bug && T >= 32) {
        asm volatile("bar.sync 0; // upper"); /* barrier_in_branch */
        in[T] = 0;
    } else {
        asm volatile("bar.sync 0; // lower"); /* barrier_in_branch */
    }
    out[T] = in[T];
}

KERNEL_CASE(lane_outside_mask, 1, t ^ 1) {
    out[T] = __shfl_xor_sync(bug ? 0xffff : ~0u, in[T], 1); /* lane_outside_mask */
}

KERNEL_CASE(gives_up, 1, t) {
    if (bug)
        __trap(); /* gives_up */
    out[T] = in[T];
}

/* ---- Refusals ---- */

static __global__ void add_float(float *to) {
    atomicAdd(to, 1.0f); /* float_atomic */
}

static __global__ void add_integer(unsigned *to) {
    atomicAdd(to, 1);
}

CASE(float_atomic) {
    float *sum = ramp(1);
    if (bug)
        add_float<<<2, THREADS>>>(sum);
    add_integer<<<2, THREADS>>>(reinterpret_cast<unsigned *>(sum));
    EXPECT(download(reinterpret_cast<unsigned *>(sum), 1)[0] == 2 * THREADS);
}

/* ---- The order of blocks ---- */

static __global__ void take_turns(unsigned *counter, unsigned *order) {
    order[atomicAdd(counter, 1)] = blockIdx.x;
}

CASE(print_order) {
    unsigned *order = unwritten<unsigned>(100);
    take_turns<<<100, 1>>>(upload<unsigned>({0}), order);
    for (unsigned block : download(order, 100))
        printf("%u\n", block);
}
