/* Causal attention for heads that are too large for the kernels on tensor cores. A block takes one
 * head of one row. Its warps take turns along the context, each with a running softmax, and are merged at the
 * end. */
#include "kernels/cuda/attention_kernels.h"
#include "kernels/cuda/device/cooperate.cuh"
#include "kernels/cuda/device/pages.cuh"

enum { WARPS = 8, LANE_VECTORS = GPU_MAX_HEAD_SIZE / 8 / WARP };

constexpr float NO_SCORE = -1e30f; /* finite, so that a warp that sees nothing makes no NaN */

DEVICE int own_channel(int vector) {
    return (vector * WARP + threadIdx.x % WARP) * 8;
}

DEVICE Eight load_cached(const Attention &op, const uint16_t *slot, int vector) {
    int channel = own_channel(vector);
    return channel < op.cache.stride
               ? unpack_eight(op.qkv.dtype, *reinterpret_cast<const uint4 *>(slot + channel))
               : Eight{};
}

static __global__ void __launch_bounds__(WARPS *WARP) attend_wide(StepView step, const Attention op) {
    const PagedCache &cache = op.cache;
    int row = blockIdx.x, head = blockIdx.y, warp = threadIdx.x / WARP, size = cache.head_size;
    int kv_head = (op.group_offset + head) / op.group;
    StepRow where = step.rows[row];
    float slope = op.slopes.data ? *element<float>(op.slopes, 0, head) : 0;

    Eight query[LANE_VECTORS], sums[LANE_VECTORS] = {};
    UNROLLED(v, LANE_VECTORS) {
        query[v] = load_activations(op.qkv, row, head * size + own_channel(v), size - own_channel(v));
    }
    float largest = NO_SCORE, total = 0;
    int begin = op.window ? max(where.position + 1 - op.window, 0) : 0;
    for (int position = begin + warp; position <= where.position; position += WARPS) {
        size_t page = page_table(step, where, cache.kind)[position / PAGE_TOKENS];
        const uint16_t *key =
            cache.data +
            ((page * cache.heads + kv_head) * 2 * PAGE_TOKENS + position % PAGE_TOKENS) * cache.stride;
        float product = 0;
        UNROLLED(v, LANE_VECTORS) {
            Eight part = load_cached(op, key, v);
            UNROLLED(i, 8) product += query[v].of[i] * part.of[i];
        }
        float score = lanes_reduce<WARP>(product, Sum()) * op.scale + slope * (position - where.position);
        float raised = fmaxf(largest, score), shrink = __expf(largest - raised),
              weight = __expf(score - raised);
        largest = raised;
        total = total * shrink + weight;
        UNROLLED(v, LANE_VECTORS) {
            Eight part = load_cached(op, key + PAGE_TOKENS * cache.stride, v);
            UNROLLED(i, 8) sums[v].of[i] = sums[v].of[i] * shrink + part.of[i] * weight;
        }
    }

    /* Channel c is at [c % 8][c / 8]. With the spare 4, neither the writes nor the reads share a bank. */
    __shared__ float largests[WARPS], totals[WARPS], outputs[WARPS][8][GPU_MAX_HEAD_SIZE / 8 + 4];
    if (threadIdx.x % WARP == 0)
        largests[warp] = largest, totals[warp] = total;
    UNROLLED(v, LANE_VECTORS) UNROLLED(i, 8) outputs[warp][i][own_channel(v) / 8] = sums[v].of[i];
    __syncthreads();
    UNROLLED(w, WARPS) largest = fmaxf(largest, largests[w]);
    for (int channel = threadIdx.x; channel < size; channel += WARPS * WARP) {
        float sum = 0, divisor = op.sinks.data ? __expf(*element<float>(op.sinks, 0, head) - largest) : 0;
        UNROLLED(w, WARPS) {
            float shrink = __expf(largests[w] - largest);
            sum += outputs[w][channel % 8][channel / 8] * shrink;
            divisor += totals[w] * shrink;
        }
        store_one(op.output, row, head * size + channel, sum / divisor);
    }
}

cudaError_t launch_attend_wide(const Queue *queue, StepView step, int rows, const Attention *op) {
    attend_wide<<<dim3(rows, op->heads), WARPS * WARP, 0, queue->stream>>>(step, *op);
    return cudaGetLastError();
}
