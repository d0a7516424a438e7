/* What NVIDIA's management library (NVML) can tell about this host's GPUs. It is loaded only when asked, and
 * where it is missing there are no GPUs and no holders. */
#pragma once

#include "common/base.h"
#include "common/gpu_order.h"

/* Plain data, so that one rank can send it to the others. */
typedef struct {
    bool present;
    bool is_unconnected; /* so that NCCL has yet to take its part of `free_bytes` */
    int number;          /* among those that CUDA_VISIBLE_DEVICES leaves */
    uint64_t free_bytes, total_bytes;
    char holders[200]; /* "python (pid 41) holds 38.1 GiB, ...", largest first; empty if none is known */
} Gpu;

/* About what a rank finds free once it has opened a GPU, which takes some. */
uint64_t gpu_free_once_open(uint64_t free_bytes);

/* Fills in the GPUs of `order`, and returns their count. If CUDA could name none, CUDA_VISIBLE_DEVICES is
 * read in NVML's order, which is right for UUIDs and wherever the GPUs are of one kind. */
int gpus_list(const GpuOrder *order, Gpu out[MAX_GPUS]);

/* Names the other processes on the GPU at `bus_id`. */
void gpu_find_holders(const char *bus_id, Gpu *gpu);
