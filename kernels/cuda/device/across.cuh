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

/* As load_floats, but of any type. */
DEVICE float4 load_four(const Rows &rows, int row, int column) {
    if (rows.dtype == DTYPE_FP32)
        return load_floats(rows, row, column);
    uint2 bits = *reinterpret_cast<const uint2 *>(element<uint16_t>(rows, row, column));
    float2 low = unpack(rows.dtype, bits.x), high = unpack(rows.dtype, bits.y);
    return make_float4(low.x, low.y, high.x, high.y);
}

DEVICE int own_column(int width) {
    return (blockIdx.y * blockDim.x + threadIdx.x) * width;
}
