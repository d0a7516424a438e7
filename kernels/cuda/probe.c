/* A module of its own, because cuBLAS and NCCL take far longer to load than a CPU run takes to start. */
#include "common/error.h"
#include "common/gpu_order.h"

#include <cuda_runtime_api.h>
#include <stdio.h>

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

/* This opens no GPU, and so takes none of their memory. */
static void find_order(GpuOrder *out) {
    Error why_none;
    struct cudaDeviceProp device;
    int count = count_gpus(&why_none);
    while (out->count < MIN(count, MAX_GPUS) && cudaGetDeviceProperties(&device, out->count) == cudaSuccess)
        snprintf(out->bus_ids[out->count++], sizeof *out->bus_ids, "%04x:%02x:%02x.0",
                 (uint16_t)device.pciDomainID, (uint8_t)device.pciBusID, (uint8_t)device.pciDeviceID);
}

int (*const llm_cuda_count)(Error *) = count_gpus;
void (*const llm_cuda_order)(GpuOrder *) = find_order;
