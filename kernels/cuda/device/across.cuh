/* Launches for the kernels that work on one row at a time. In each grid, x is the row. */
#pragma once

#include "kernels/cuda/device/cooperate.cuh"

enum { ACROSS_THREADS = 256 };

/* Launches a thread for each `width` columns of each row. */
template <typename... Parameters, typename... Arguments>
static cudaError_t launch_across(void (*kernel)(Parameters...), const Queue *queue, int rows, int columns,
                                 int width, Arguments... arguments) {
    int needed = CEIL_DIV(columns, width), threads = threads_for(needed, ACROSS_THREADS);
    kernel<<<dim3(rows, CEIL_DIV(needed, threads)), threads, 0, queue->stream>>>(arguments...);
    return cudaGetLastError();
}

DEVICE int own_column(int width) {
    return (blockIdx.y * blockDim.x + threadIdx.x) * width;
}
