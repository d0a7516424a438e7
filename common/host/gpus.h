/* What NVIDIA's management library (NVML) can tell about this host's GPUs. It is loaded only when asked, and
 * where it is missing there are no GPUs and no holders. */
#pragma once

#include "common/base.h"

enum { MAX_GPUS = 64 }; /* on one host */

/* Plain data, so that one rank can send it to the others. */
typedef struct {
    bool present;
    int number; /* among those that CUDA_VISIBLE_DEVICES leaves */
    uint64_t free_bytes, total_bytes;
    char holders[200]; /* "python (pid 41) holds 38.1 GiB, ...", largest first; empty if none is known */
} Gpu;

/* About what a rank finds free once it has opened a GPU, which takes some. */
uint64_t gpu_free_once_open(uint64_t free_bytes);

/* Fills in the GPUs that CUDA_VISIBLE_DEVICES leaves, and returns their count. */
int gpus_list(Gpu out[MAX_GPUS]);

/* Names the other processes on the GPU at `bus_id`, as cudaDeviceGetPCIBusId gives it. With NULL the GPU is
 * found by its number, which is right only where CUDA orders GPUs by bus, as it does those of one kind. */
void gpu_find_holders(const char *bus_id, Gpu *gpu);
