/* A module of its own, because cuBLAS and NCCL take far longer to load than a CPU run takes to start. */
#include "common/error.h"

#include <cuda_runtime_api.h>

static int count_gpus(Error *why) {
    int count = 0;
    cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaSuccess && count > 0)
        return count;
    if (status == cudaErrorInsufficientDriver)
        error_input(why, "NVIDIA's driver is missing, or older than CUDA %d needs", CUDART_VERSION / 1000);
    else if (status == cudaSuccess || status == cudaErrorNoDevice)
        error_input(why, "no GPU is visible. See nvidia-smi and CUDA_VISIBLE_DEVICES");
    else
        error_input(why, "CUDA does not start: %s", cudaGetErrorString(status));
    return 0;
}

int (*const llm_cuda_count)(Error *) = count_gpus;
