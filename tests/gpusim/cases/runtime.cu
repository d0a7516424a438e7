/* Mistakes in the use of cudart and cuBLAS, and what those do when used well. */
#include "tests/gpusim/cases/cases.cuh"

#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <sys/wait.h>
#include <unistd.h>

enum { COUNT = 32, BYTES = COUNT * sizeof(float) };

static __global__ void __launch_bounds__(COUNT) add(const float *in, float *out, float amount) {
    out[threadIdx.x] = in[threadIdx.x] + amount; /* host_pointer use_after_free missing_event other_gpu */
}

static float *pinned(float first) {
    float *host;
    OK(cudaMallocHost(&host, BYTES));
    for (int i = 0; i < COUNT; i++)
        host[i] = first + (float)i;
    return host;
}

/* ---- The host and the GPU's memory ---- */

CASE(read_before_sync) {
    cudaStream_t stream = new_stream();
    float *host = pinned(100);
    OK(cudaMemcpyAsync(host, ramp(COUNT), BYTES, cudaMemcpyDeviceToHost, stream)); /* read_before_sync+ */
    OK(cudaStreamSynchronize(bug ? new_stream() : stream));
    EXPECT(host[5] == 5); /* read_before_sync */
}

CASE(write_before_sync) {
    cudaStream_t stream = new_stream();
    volatile float *host = pinned(100);
    float *device = unwritten<float>(COUNT);
    OK(cudaMemcpyAsync(device, (float *)host, BYTES / 2, cudaMemcpyDefault, stream)); /* write_before_sync+ */
    EXPECT(host[0] == 100);
    host[COUNT / 2 - bug] = 0; /* write_before_sync */
    EXPECT(download(device, COUNT / 2).back() == 100 + COUNT / 2 - 1);
}

CASE(device_pointer) {
    float *device = ramp(COUNT);
    EXPECT((bug ? device : pinned(0))[5] == 5); /* device_pointer */
}

CASE(host_pointer) {
    float pageable[COUNT] = {}, *out = unwritten<float>(COUNT);
    add<<<1, COUNT>>>(bug ? pageable : pinned(0), out, 1);
    EXPECT(download(out, COUNT)[5] == 6);
}

CASE(use_after_free) {
    float *in = ramp(COUNT), *out = unwritten<float>(COUNT);
    OK(cudaFree(bug ? in : nullptr));
    add<<<1, COUNT>>>(in, out, 1);
    OK(cudaFree(bug ? nullptr : in)); /* which waits for the kernel */
    EXPECT(download(out, COUNT)[5] == 6);
}

CASE(other_gpu) {
    float *in = ramp(COUNT);
    OK(cudaSetDevice(bug));
    float *out = unwritten<float>(COUNT);
    add<<<1, COUNT>>>(in, out, 1);
    EXPECT(download(out, COUNT)[5] == 6);
}

CASE(double_free) {
    float *first = ramp(1), *second = ramp(1);
    OK(cudaFree(first));
    OK(cudaFree(bug ? first : second)); /* double_free */
}

CASE(copy_too_long) {
    float host[COUNT + 1], *device = ramp(COUNT);
    OK(cudaMemcpy(host, device, BYTES + bug, cudaMemcpyDeviceToHost)); /* copy_too_long */
    EXPECT(host[5] == 5);
}

CASE(copy_of_unwritten) {
    float host[COUNT], *device = unwritten<float>(COUNT);
    OK(cudaMemset(device, 0, BYTES - bug));
    OK(cudaMemcpy(host, device, BYTES, cudaMemcpyDeviceToHost)); /* copy_of_unwritten */
    EXPECT(host[5] == 0);
}

CASE(wrong_direction) {
    float host[COUNT], *device = ramp(COUNT);
    auto kind = bug ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost;
    OK(cudaMemcpy(host, device, BYTES, kind)); /* wrong_direction */
    EXPECT(host[5] == 5);
}

/* ---- Streams, launches and graphs ---- */

CASE(missing_event) {
    cudaStream_t first = new_stream(), second = new_stream();
    float *middle = unwritten<float>(COUNT), *out = unwritten<float>(COUNT), elapsed;
    cudaEvent_t start, ready;
    OK(cudaEventCreate(&start));
    OK(cudaEventCreate(&ready));
    OK(cudaEventRecord(start, first));
    add<<<1, COUNT, 0, first>>>(pinned(0), middle, 1);
    OK(cudaEventRecord(ready, first));
    OK(cudaStreamWaitEvent(second, bug ? start : ready));
    add<<<1, COUNT, 0, second>>>(middle, out, 10);
    OK(cudaStreamSynchronize(second));
    OK(cudaEventQuery(ready));
    OK(cudaEventElapsedTime(&elapsed, start, ready));
    EXPECT(elapsed > 0 && download(out, COUNT)[5] == 16);
}

CASE(default_stream_orders_blocking_streams) {
    cudaStream_t stream;
    OK(cudaStreamCreate(&stream));
    float *values = unwritten<float>(COUNT);
    OK(cudaMemset(values, 0, BYTES));
    add<<<1, COUNT, 0, stream>>>(values, values, 1);
    float last;
    OK(cudaMemcpy(&last, values + COUNT - 1, sizeof last, cudaMemcpyDeviceToHost));
    EXPECT(last == 1);
}

CASE(destroyed_stream) {
    cudaStream_t stream = new_stream();
    OK(cudaStreamDestroy(bug ? stream : new_stream()));
    OK(cudaStreamSynchronize(stream)); /* destroyed_stream */
}

CASE(block_too_large) {
    float *values = ramp(COUNT);
    add<<<1, COUNT + bug>>>(values, values, 1); /* block_too_large */
    EXPECT(download(values, COUNT)[5] == 6);
}

CASE(shared_not_requested) {
    float *values = ramp(COUNT);
    EXPECT(cudaFuncSetAttribute(add, cudaFuncAttributeMaxDynamicSharedMemorySize, 200000) ==
           cudaErrorInvalidValue);
    if (!bug)
        OK(cudaFuncSetAttribute(add, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000));
    add<<<1, COUNT, 60000>>>(values, values, 1); /* shared_not_requested */
    EXPECT(download(values, COUNT)[5] == 6);
}

/* Capturing runs nothing, a replay keeps the arguments, and it copies what pinned memory holds by then. */
CASE(sync_in_capture) {
    cudaStream_t stream = new_stream();
    float *host = pinned(0), *values = unwritten<float>(COUNT), amount = 1;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(cudaMemcpyAsync(values, host, BYTES, cudaMemcpyHostToDevice, stream));
    add<<<1, COUNT, 0, stream>>>(values, values, amount++);
    OK(cudaMemcpyAsync(host, values, BYTES, cudaMemcpyDeviceToHost, stream));
    if (bug)
        OK(cudaStreamSynchronize(stream)); /* sync_in_capture */
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&replay, graph, 0));
    OK(cudaGraphDestroy(graph));
    OK(cudaGraphUpload(replay, stream));
    for (int turn = 0; turn < 3; turn++) {
        EXPECT(host[5] == 5 + turn);
        OK(cudaGraphLaunch(replay, stream));
        OK(cudaStreamSynchronize(stream));
    }
    OK(cudaGraphExecDestroy(replay));
}

CASE(malloc_in_capture) {
    OK(cudaStreamBeginCapture(new_stream(),
                              bug ? cudaStreamCaptureModeGlobal : cudaStreamCaptureModeRelaxed));
    void *memory;
    OK(cudaMalloc(&memory, 1)); /* malloc_in_capture */
}

CASE(unknown_argument) {
    OK(cudaStreamSynchronize(bug ? cudaStreamPerThread : cudaStreamLegacy)); /* unknown_argument */
}

/* ---- Devices and processes ---- */

CASE(fork_after_start) {
    int count, status;
    if (bug)
        OK(cudaGetDeviceCount(&count));
    if (fork() == 0) {
        OK(cudaSetDevice(0)); /* fork_after_start */
        _exit(0);
    }
    wait(&status); /* and ignore it, which must not hide the diagnostic */
}

CASE(print_gpus) {
    int count;
    cudaError_t status = cudaGetDeviceCount(&count);
    EXPECT(status == (count ? cudaSuccess : cudaErrorNoDevice) && cudaGetLastError() == status);
    for (int i = 0; i < count; i++) {
        cudaDeviceProp device;
        OK(cudaGetDeviceProperties(&device, i));
        printf("%d\n", device.pciBusID - 1);
    }
}

/* With 1 MiB. What a process holds counts against the others until it ends. */
CASE(memory_runs_out) {
    int held[2], done[2];
    char byte;
    OK(pipe(held) || pipe(done));
    if (fork() == 0) {
        unwritten<char>(3 << 18);
        close(done[1]);
        _exit(write(held[1], "", 1) != 1 || read(done[0], &byte, 1) != 0);
    }
    EXPECT(read(held[0], &byte, 1) == 1);
    size_t free, total;
    void *memory;
    OK(cudaMemGetInfo(&free, &total));
    EXPECT(free == 1 << 18 && total == 1 << 20);
    EXPECT(cudaMalloc(&memory, free + 1) == cudaErrorMemoryAllocation);
    EXPECT(cudaGetLastError() == cudaErrorMemoryAllocation && cudaGetLastError() == cudaSuccess);
    close(done[1]);
    wait(nullptr);
    OK(cudaFree(unwritten<char>(total)));
    unwritten<char>(total);
}

/* ---- cuBLAS ---- */

static const float ONE = 1, ZERO = 0;

static cublasHandle_t new_blas() {
    cublasHandle_t blas;
    OK(cublasCreate(&blas));
    return blas;
}

/* C[2][2] = A[2][2] × B[2][2] */
#define PRODUCT(blas, a, lda, b, c)                                                                      \
    OK(cublasGemmEx(blas, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &ONE, a, CUDA_R_32F, lda, b, CUDA_R_32F, 2, \
                    &ZERO, c, CUDA_R_32F, 2, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT))

CASE(blas_on_wrong_stream) {
    cudaStream_t stream = new_stream();
    cublasHandle_t blas = new_blas();
    float *a = unwritten<float>(COUNT), *c = unwritten<float>(4);
    OK(cublasSetStream(blas, bug ? nullptr : stream));
    add<<<1, COUNT, 0, stream>>>(pinned(0), a, 1);
    PRODUCT(blas, a, 2, a, c); /* blas_on_wrong_stream */
    OK(cudaStreamSynchronize(nullptr));
    EXPECT(download(c, 4) == std::vector<float>({7, 10, 15, 22}));
}

CASE(blas_overrun) {
    float *a = ramp(4), *c = unwritten<float>(4);
    PRODUCT(new_blas(), a, 2 + bug, a, c); /* blas_overrun */
    EXPECT(download(c, 4) == std::vector<float>({2, 3, 6, 11}));
}

CASE(blas_in_place) {
    float *a = ramp(4), *c = bug ? a : unwritten<float>(4);
    PRODUCT(new_blas(), a, 2, a, c); /* blas_in_place */
    EXPECT(download(c, 4) == std::vector<float>({2, 3, 6, 11}));
}

/* C = 2 op(A) op(B) - C, by columns. The elements are small integers, so every type is exact. */
template <typename In, typename Out> static void check_products(cudaDataType in, cudaDataType out) {
    enum { M = 5, N = 3, K = 19, LEADING = 21 };
    std::vector<In> a(LEADING * LEADING), b(LEADING * LEADING);
    std::vector<Out> c(LEADING * N);
    for (size_t i = 0; i < a.size(); i++)
        a[i] = In(rand() % 5 - 2.0f), b[i] = In(rand() % 3 - 1.0f), c[i % c.size()] = Out(rand() % 9 - 4.0f);
    for (int ta = 0; ta < 2; ta++) {
        for (int tb = 0; tb < 2; tb++) {
            const float alpha = 2, beta = -1;
            Out *result = upload(c);
            OK(cublasGemmEx(new_blas(), cublasOperation_t(ta), cublasOperation_t(tb), M, N, K, &alpha,
                            upload(a), in, LEADING, upload(b), in, LEADING, &beta, result, out, LEADING,
                            CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
            std::vector<Out> got = download(result, c.size());
            for (size_t at = 0; at < c.size(); at++) {
                size_t i = at % LEADING, j = at / LEADING;
                float sum = 0;
                for (size_t k = 0; k < K; k++)
                    sum += float(a[ta ? k + i * LEADING : i + k * LEADING]) *
                           float(b[tb ? j + k * LEADING : k + j * LEADING]);
                EXPECT(float(got[at]) == (i < M ? 2 * sum - float(c[at]) : float(c[at])));
            }
        }
    }
}

CASE(blas_products) {
    check_products<__half, float>(CUDA_R_16F, CUDA_R_32F);
    check_products<__half, __half>(CUDA_R_16F, CUDA_R_16F);
    check_products<__nv_bfloat16, __nv_bfloat16>(CUDA_R_16BF, CUDA_R_16BF);
}
