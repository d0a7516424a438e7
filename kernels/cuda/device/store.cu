/* Rotates queries and keys, and puts keys and values in the cache. */
#include "kernels/cuda/attention_kernels.h"
#include "kernels/cuda/device/across.cuh"
#include "kernels/cuda/device/functions.cuh"
#include "kernels/cuda/device/pages.cuh"

enum { HEADS_A_BLOCK = 4 };

DEVICE float rotated(const RotateStore &op, int row, const float *head, int channel) {
    int pairs = op.angles.columns / 2;
    if (channel >= 2 * pairs)
        return head[channel];
    bool adjacent = op.pairing == ROTARY_ADJACENT, second = adjacent ? channel % 2 : channel >= pairs;
    int pair = adjacent ? channel / 2 : channel - second * pairs, distance = adjacent ? 1 : pairs;
    const float *angle = element<float>(op.angles, row, pair);
    return head[channel] * angle[0] +
           (second ? head[channel - distance] : -head[channel + distance]) * angle[pairs];
}

/* A warp takes one head of a row's queries, keys or values. */
static __global__ void rotate_store(StepView step, const RotateStore op) {
    __shared__ float heads[HEADS_A_BLOCK][GPU_MAX_HEAD_SIZE];
    const PagedCache &cache = op.cache;
    int row = blockIdx.x, lane = threadIdx.x % WARP, index = own_column(1) / WARP, size = cache.head_size;
    if (index >= op.heads + 2 * cache.heads)
        return;
    bool is_query = index < op.heads, is_value = index >= op.heads + cache.heads;
    StepRow where = step.rows[row];
    size_t page = page_table(step, where, cache.kind)[where.position / PAGE_TOKENS];

    float *head = heads[threadIdx.x / WARP], squares = 0;
    for (int c = lane; c < size; c += WARP) {
        head[c] = load_activation(op.qkv, row, index * size + c);
        squares += head[c] * head[c];
    }
    const float *norm = static_cast<float *>(is_query ? op.query_norm.data : op.key_norm.data);
    if (is_value ? op.norms_values : norm != nullptr) {
        float scale = inverse_root(lanes_reduce<WARP>(squares, Sum()), size, op.epsilon);
        for (int c = lane; c < size; c += WARP)
            head[c] *= is_value ? scale : scale * norm[c];
    }
    __syncwarp();

    Rows to = {element<uint16_t>(op.qkv, row, index * size), op.qkv.dtype};
    if (!is_query) {
        size_t tile = (page * cache.heads + index - op.heads - is_value * cache.heads) * 2 + is_value;
        to = {cache.data + (tile * PAGE_TOKENS + where.position % PAGE_TOKENS) * cache.stride, op.qkv.dtype};
    }
    for (int c = lane; c < size; c += WARP)
        store_one(to, 0, c, is_value ? head[c] : rotated(op, row, head, c));
}

cudaError_t launch_rotate_store(const Queue *queue, StepView step, int rows, const RotateStore *op) {
    dim3 grid(rows, CEIL_DIV(op->heads + 2 * op->cache.heads, HEADS_A_BLOCK));
    rotate_store<<<grid, HEADS_A_BLOCK * WARP, 0, queue->stream>>>(step, *op);
    return cudaGetLastError();
}
