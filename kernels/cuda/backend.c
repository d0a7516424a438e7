/* Opens and closes a GPU. */
#include "kernels/cuda/state.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { AMPERE = 8, HOPPER = 9 }; /* compute capabilities */

/* Failures here have no one to hear them. Graphs go first, for a communicator waits for those that use it. */
static void destroy(Backend *backend) {
    Cuda *cuda = (Cuda *)backend;
    cudaGraph_t unfinished = NULL;
    if (cuda->mode == MODE_CAPTURING && cudaStreamEndCapture(cuda->queue.stream, &unfinished) == cudaSuccess)
        cudaGraphDestroy(unfinished);
    for (size_t i = 0; i < COUNT_OF(cuda->graphs); i++)
        if (cuda->graphs[i])
            cudaGraphExecDestroy(cuda->graphs[i]);
    if (cuda->groups && !cuda->close_groups(cuda->groups))
        return; /* the process is about to end, and freeing might wait for that call */
    if (cuda->blas)
        cublasDestroy(cuda->blas);
    cuda_close_memory(cuda);
    if (cuda->queue.stream)
        cudaStreamDestroy(cuda->queue.stream);
    cudaGetLastError(); /* so that no other backend's launch takes the blame */
    pthread_mutex_destroy(&cuda->upload_lock);
    free(cuda);
}

static bool open_device(Cuda *cuda, CudaFacts *facts, Error *err) {
    int index = cuda->options.index;
    struct cudaDeviceProp device;
    if (!cuda_ok(cuda, cudaGetDeviceProperties(&device, index), "starting", err))
        return false;
    if (device.major < AMPERE)
        return error_input(err,
                           "GPU %d (%s) has compute capability %d.%d, and %d.0 is needed. Use --device cpu",
                           index, device.name, device.major, device.minor, AMPERE);
    snprintf(cuda->table.name, sizeof cuda->table.name, "cuda (%.56s)", device.name);
    memcpy(facts->uuid, device.uuid.bytes, sizeof facts->uuid);
    snprintf(facts->bus_id, sizeof facts->bus_id, "%04x:%02x:%02x.0", (uint16_t)device.pciDomainID,
             (uint8_t)device.pciBusID, (uint8_t)device.pciDeviceID);
    cuda->capability = device.major;
    cuda->queue.multiprocessors = device.multiProcessorCount;
    cuda->queue.shared_bytes = (int)device.sharedMemPerBlockOptin;
    return cuda_ok(cuda, cudaSetDevice(index), "starting", err) &&
           cuda_ok(cuda, cudaStreamCreateWithFlags(&cuda->queue.stream, cudaStreamNonBlocking), "starting",
                   err) &&
           cuda_ok(cuda, attend_decode_prepare(), "loading kernels", err) &&
           cuda_ok(cuda, attend_prefill_prepare(), "loading kernels", err);
}

/* With a workspace of ours, cuBLAS allocates nothing in a step. Setting the stream would reset it. */
static bool open_blas(Cuda *cuda, Error *err) {
    size_t bytes = (cuda->capability >= HOPPER ? 32 : 4) * MIB;
    void *workspace = cuda_allocate(cuda, MEMORY_DEVICE, bytes, err);
    return workspace && cuda_blas_ok(cuda, cublasCreate(&cuda->blas), "starting", err) &&
           cuda_blas_ok(cuda, cublasSetStream(cuda->blas, cuda->queue.stream), "starting", err) &&
           cuda_blas_ok(cuda, cublasSetWorkspace(cuda->blas, workspace, bytes), "starting", err) &&
           cuda_blas_ok(cuda, cublasSetMathMode(cuda->blas, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
                        "starting", err);
}

/* The warm-up only captures the prompts that are long enough for cuBLAS. So it squares a matrix of zeros
 * here, which shows that it works, and has it take its own memory before we read what is free. */
static bool try_blas(Cuda *cuda, Error *err) {
    enum { SIDE = 128, INPUT_BYTES = SIDE * SIDE * 2, OUTPUT_BYTES = SIDE * SIDE * 4 };
    _Static_assert(INPUT_BYTES + OUTPUT_BYTES <= STAGING_BYTES, "both lie in the staging buffer");
    char *input = cuda->staging, *output = input + INPUT_BYTES;
    const float one = 1, zero = 0;
    cublasStatus_t status = cublasGemmEx(cuda->blas, CUBLAS_OP_T, CUBLAS_OP_N, SIDE, SIDE, SIDE, &one, input,
                                         CUDA_R_16BF, SIDE, input, CUDA_R_16BF, SIDE, &zero, output,
                                         CUDA_R_32F, SIDE, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    return cuda_blas_ok(cuda, status, "starting", err) && cuda_wait(cuda, "the first product", err);
}

static Backend *open_backend(const CudaOptions *options, CudaFacts *facts, Error *err) {
    Cuda *cuda = calloc(1, sizeof *cuda);
    if (!cuda) {
        error_no_memory(err);
        return NULL;
    }
    cuda->options = *options;
    pthread_mutex_init(&cuda->upload_lock, NULL);
    cuda->table.replays_steps = options->steps_repeat;
    cuda->table.destroy = destroy;
    cuda_set_step_functions(&cuda->table);
    cuda_set_operations(&cuda->table);
    cuda_set_product_operations(&cuda->table);
    cuda_set_attention_operations(&cuda->table);
    cuda_set_mixer_operations(&cuda->table);
    if (open_device(cuda, facts, err) && cuda_open_memory(cuda, err) && open_blas(cuda, err) &&
        try_blas(cuda, err) &&
        cuda_ok(cuda, cudaMemGetInfo(&facts->free_bytes, &facts->total_bytes), "starting", err))
        return &cuda->table;
    destroy(&cuda->table);
    return NULL;
}

const CudaPlugin llm_cuda_plugin = {
    .version = LLM_VERSION,
    .open = open_backend,
    .launch = cuda_launch,
#ifdef LLM_NCCL
    .collectives = &cuda_collectives,
#endif
};
