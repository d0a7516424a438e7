/* Launches whose counts are worked out by hand in tests/system/test_gpusim.py. */
#include "tests/gpusim/cases/cases.cuh"

#include <cublas_v2.h>

/* Lane i takes element `first + i % period * stride`. */
struct Pattern {
    int stride, period = 32, first = 0;
    __device__ int index() const {
        return first + (int)threadIdx.x % period * stride;
    }
};

template <typename T> __global__ void gather(const T *from, T *to, Pattern pattern) {
    to[threadIdx.x] = from[pattern.index()]; /* gather */
}

__global__ void copy_part(const float *from, int taken) {
    __shared__ float4 tile[32];
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.wait_all;" ::"r"(
                     (unsigned)__cvta_generic_to_shared(tile + threadIdx.x)),
                 "l"(from + 4 * threadIdx.x), "r"(threadIdx.x < 8 ? taken : 0));
}

CASE(count_sectors) {
    float *from = ramp(1024), *to = unwritten<float>(128);
    for (Pattern pattern :
         {Pattern{1}, Pattern{1, 32, 1}, Pattern{2}, Pattern{32}, Pattern{0}, Pattern{8, 2}})
        gather<<<1, 32>>>(from, to, pattern);
    gather<<<1, 32>>>((float4 *)from, (float4 *)to, {1});
    gather<<<1, 128>>>(from, to, {1});
    copy_part<<<1, 32>>>(from, 4);
    OK(cudaDeviceSynchronize());
}

__device__ unsigned shared_address(const void *pointer) {
    return (unsigned)__cvta_generic_to_shared(pointer);
}

/* Writes a tile of 4,096 bytes, in 32 passes with no conflict. */
__device__ uint8_t *make_tile() {
    __shared__ uint4 tile[256];
#pragma unroll
    for (int i = 0; i < 8; i++)
        tile[32 * i + threadIdx.x] = {threadIdx.x, 1, 2, 3};
    __syncthreads();
    return (uint8_t *)tile;
}

template <typename T> __global__ void read_tile(T *to, Pattern pattern) {
    to[threadIdx.x] = ((T *)make_tile())[pattern.index()]; /* read_tile */
}

__global__ void load_tiles(uint4 *to, Pattern pattern) {
    uint4 got;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(got.x), "=r"(got.y), "=r"(got.z), "=r"(got.w)
                 : "r"(shared_address((uint4 *)make_tile() + pattern.index()))
                 : "memory");
    to[threadIdx.x] = got;
}

__global__ void copy_to_tile(const uint4 *from, Pattern pattern) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16; cp.async.wait_all;" ::"r"(
                     shared_address((uint4 *)make_tile() + pattern.index())),
                 "l"(from + threadIdx.x)
                 : "memory");
}

__global__ void add_to_tile(Pattern pattern) {
    atomicAdd((int *)make_tile() + pattern.index(), (int)threadIdx.x);
}

CASE(count_banks) {
    float *memory = ramp(128);
    for (Pattern pattern : {Pattern{1}, Pattern{2}, Pattern{32}, Pattern{33}, Pattern{0}, Pattern{32, 3}})
        read_tile<<<1, 32>>>(memory, pattern);
    read_tile<<<1, 32>>>((uint8_t *)memory, {1});
    for (Pattern pattern : {Pattern{1}, Pattern{2}})
        read_tile<<<1, 32>>>((uint2 *)memory, pattern);
    for (Pattern pattern : {Pattern{1}, Pattern{2}, Pattern{8}})
        read_tile<<<1, 32>>>((uint4 *)memory, pattern);
    for (Pattern pattern : {Pattern{8}, Pattern{5}})
        load_tiles<<<1, 32>>>((uint4 *)memory, pattern);
    for (Pattern pattern : {Pattern{1}, Pattern{4}})
        copy_to_tile<<<1, 32>>>((uint4 *)memory, pattern);
    add_to_tile<<<1, 32>>>({1, 8});
    OK(cudaDeviceSynchronize());
}

/* Block b multiplies `turns[b]` times. Even one that does not stores its zeros, unless `turns[b]` is below 0.
 */
__global__ void multiply(const int *turns, float *to, int sums) {
    const unsigned *tile = (const unsigned *)make_tile();
    int count = turns[blockIdx.x];
    if (count < 0)
        return;
    float c[4] = {};
#pragma unroll 1
    for (int i = 0; i < count; i++) {
        unsigned a = tile[2 * threadIdx.x + i]; /* multiply_main */
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %4, %4, %4}, "
                     "{%4, %4}, {%0, %1, %2, %3};"
                     : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                     : "r"(a));
    }
#pragma unroll 1
    for (int i = 0; i < sums; i++)
        c[0] += (float)tile[4 * threadIdx.x + i]; /* multiply_after */
    to[32 * blockIdx.x + threadIdx.x] = c[0];
}

CASE(count_work) {
    multiply<<<4, 32>>>(upload<int>({500, 0, -1, 100}), unwritten<float>(128), 2);
    OK(cudaDeviceSynchronize());
}

/* Two steps replay one graph. */
CASE(count_steps) {
    float *a = ramp(32), *b = ramp(32), *c = unwritten<float>(32), *pinned, one = 1, zero = 0;
    OK(cudaMallocHost(&pinned, sizeof *pinned));
    cudaStream_t stream = new_stream();
    cublasHandle_t blas;
    OK(cublasCreate(&blas));
    OK(cublasSetStream(blas, stream));
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    gather<<<1, 32, 0, stream>>>(a, b, {1});
    OK(cublasGemmEx(blas, CUBLAS_OP_N, CUBLAS_OP_N, 2, 3, 5, &one, a, CUDA_R_32F, 4, b, CUDA_R_32F, 5, &zero,
                    c, CUDA_R_32F, 2, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&executable, graph, 0));
    for (int step = 0; step < 2; step++) {
        for (float *to : {a, b})
            OK(cudaMemcpyAsync(to, pinned, sizeof *pinned, cudaMemcpyHostToDevice, stream));
        OK(cudaGraphLaunch(executable, stream));
        OK(cudaStreamSynchronize(stream));
    }
}
