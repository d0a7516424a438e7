/* Rotates queries and keys, and puts keys and values in the cache. */
#include "kernels/cuda/device/across.cuh"
#include "kernels/cuda/device/heads.cuh"
#include "kernels/cuda/device/pages.cuh"

enum { HEADS_A_BLOCK = 4 };

/* A warp takes one query head of a row, or one KV head. */
template <int SIZE> static __global__ void rotate_store(StepView step, const RotateStore op) {
    int row = blockIdx.x, head = own_column(1) / WARP, kv_head = head - op.heads, size = op.cache.head_size;
    if (head < op.heads) {
        Head<SIZE> query = load_query<SIZE>(op, row, head);
        __syncwarp(); /* lanes have read one another's channels */
        put_head(element<uint16_t>(op.qkv, row, head * size), size, op.qkv.dtype, query);
    } else if (kv_head < op.cache.heads) {
        StepRow where = step.rows[row];
        int page = page_table(step, where, op.cache.kind)[where.position / PAGE_TOKENS];
        put_in_cache(op, page, where.position, kv_head, load_key_value<SIZE>(op, row, kv_head));
    }
}

cudaError_t launch_rotate_store(const Queue *queue, StepView step, int rows, const RotateStore *op) {
    int size = op->cache.head_size;
    auto kernel = size <= 64    ? rotate_store<64>
                  : size <= 128 ? rotate_store<128>
                                : rotate_store<GPU_MAX_HEAD_SIZE>;
    dim3 grid(rows, CEIL_DIV(op->heads + op->cache.heads, HEADS_A_BLOCK));
    kernel<<<grid, HEADS_A_BLOCK * WARP, 0, queue->stream>>>(step, *op);
    return cudaGetLastError();
}
