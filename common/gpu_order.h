/* Where the GPUs that CUDA shows are plugged in. CUDA puts the fastest first and NVML does not, so this is
 * what matches the one's numbers to the other's devices. */
#pragma once

enum { MAX_GPUS = 64 }; /* on one host */

typedef struct {
    int count;
    char bus_ids[MAX_GPUS][16]; /* as cudaDeviceGetPCIBusId gives them */
} GpuOrder;
