/* A router's product: fp32 throughout, so no tensor cores. The order of each sum depends on the product's
 * shape alone, so that unlike GPUs choose the same experts. */
#include "kernels/cuda/device/cooperate.cuh"
#include "kernels/cuda/product_kernels.h"

enum { THREADS = 256 };

DEVICE Rows weights_of(const Product &op) {
    return {op.matrix.values, DTYPE_FP32, op.matrix.columns, op.matrix.stride};
}

DEVICE float add_products(float sum, float4 w, float4 x) {
    return fmaf(w.w, x.w, fmaf(w.z, x.z, fmaf(w.y, x.y, fmaf(w.x, x.x, sum))));
}

DEVICE void finish(const Product &op, int token, int row, float sum) {
    if (token >= op.rows || row >= op.width)
        return;
    if (op.biases[0].data)
        sum += *element<float>(op.biases[0], 0, row);
    store_one(op.output, token, row, op.accumulate ? sum + load_one(op.output, token, row) : sum);
}

/* A router's rows are few and may be very long, so a block's threads share the columns of TOKENS × ROWS sums.
 * The order of each sum is the same for any tile. */
template <int TOKENS, int ROWS>
static __global__ void __launch_bounds__(THREADS) product_fp32(const Product op) {
    static_assert(TOKENS * ROWS <= WARP && PANEL_ROWS % ROWS == 0);
    int token = blockIdx.x * TOKENS, row = blockIdx.y * ROWS;
    Rows weights = weights_of(op);
    float sums[TOKENS][ROWS] = {};
#pragma unroll(TOKENS == 1 ? 4 : 1)
    for (int column = 4 * threadIdx.x; column < weights.stride; column += 4 * blockDim.x) {
        float4 inputs[TOKENS];
        UNROLLED(t, TOKENS) inputs[t] = load_floats(op.input, min(token + t, op.rows - 1), column);
        UNROLLED(r, ROWS) {
            float4 w = load_floats(weights, row + r, column);
            UNROLLED(t, TOKENS) sums[t][r] = add_products(sums[t][r], w, inputs[t]);
        }
    }
    __shared__ float of_warps[THREADS / WARP][TOKENS * ROWS];
    UNROLLED(t, TOKENS) UNROLLED(r, ROWS) {
        float sum = lanes_reduce<WARP>(sums[t][r], Sum());
        if (threadIdx.x % WARP == 0)
            of_warps[threadIdx.x / WARP][t * ROWS + r] = sum;
    }
    __syncthreads();
    if (threadIdx.x >= TOKENS * ROWS)
        return;
    float sum = 0;
    for (int warp = 0; warp < blockDim.x / WARP; warp++)
        sum += of_warps[warp][threadIdx.x];
    finish(op, token + threadIdx.x / ROWS, row + threadIdx.x % ROWS, sum);
}

/* A prompt has sums enough for each thread to make OWN × OWN of them whole, from stages in shared memory. */
enum {
    OWN = 4,
    STAGE_TOKENS = 32,
    STAGE_ROWS = 64,
    STAGE_VECTORS = 8,
    STAGE_THREADS = STAGE_TOKENS * STAGE_ROWS / OWN / OWN
};

/* The spare vector keeps a quarter of a warp in different banks. */
using StageLine = float4[STAGE_VECTORS + 1];

template <int LINES>
DEVICE void fetch_lines(StageLine (&to)[LINES], const Rows &from, int first, int end, int step) {
    int vector = threadIdx.x % STAGE_VECTORS, column = 4 * (step * STAGE_VECTORS + vector);
    UNROLLED(i, LINES * STAGE_VECTORS / STAGE_THREADS) {
        int line = (i * STAGE_THREADS + threadIdx.x) / STAGE_VECTORS;
        bool inside = first + line < end && column < from.stride;
        copy_async(&to[line][vector], inside ? element<float>(from, first + line, column) : from.data,
                   inside);
    }
}

static __global__ void __launch_bounds__(STAGE_THREADS) product_fp32_staged(const Product op) {
    __shared__ StageLine inputs[2][STAGE_TOKENS], weights[2][STAGE_ROWS];
    int first_row = blockIdx.x * STAGE_ROWS, first_token = blockIdx.y * STAGE_TOKENS;
    auto row = [](int r) { return threadIdx.x % (STAGE_ROWS / OWN) + r * (STAGE_ROWS / OWN); };
    auto token = [](int t) { return threadIdx.x / (STAGE_ROWS / OWN) + t * (STAGE_TOKENS / OWN); };
    auto fetch = [&](int step) {
        fetch_lines(inputs[step % 2], op.input, first_token, op.rows, step);
        fetch_lines(weights[step % 2], weights_of(op), first_row, op.matrix.rows, step);
    };
    float sums[OWN][OWN] = {};
    fetch(0);
#pragma unroll 1
    for (int step = 0, steps = max(CEIL_DIV(op.matrix.stride, 4 * STAGE_VECTORS), 1); step < steps; step++) {
        await_copies();
        if (step + 1 < steps)
            fetch(step + 1);
        UNROLLED(v, STAGE_VECTORS) UNROLLED(t, OWN) UNROLLED(r, OWN) {
            sums[t][r] =
                add_products(sums[t][r], weights[step % 2][row(r)][v], inputs[step % 2][token(t)][v]);
        }
    }
    UNROLLED(t, OWN) UNROLLED(r, OWN) finish(op, first_token + token(t), first_row + row(r), sums[t][r]);
}

template <int TOKENS, int ROWS> static dim3 tiles_of(const Product *op) {
    return dim3(CEIL_DIV(op->rows, TOKENS), op->matrix.rows / ROWS);
}

/* Larger tiles save reads, but only once there are enough of them to fill the GPU. */
cudaError_t launch_fp32_product(const Queue *queue, const Product *op) {
    enum { LEAST_STAGED_BLOCKS = 64 };
    int threads = threads_for(MAX(op->matrix.stride / 4, 1), THREADS);
    dim3 staged(CEIL_DIV(op->matrix.rows, STAGE_ROWS), CEIL_DIV(op->rows, STAGE_TOKENS)),
        large = tiles_of<8, 4>(op);
    if (staged.x * staged.y >= LEAST_STAGED_BLOCKS)
        product_fp32_staged<<<staged, STAGE_THREADS, 0, queue->stream>>>(*op);
    else if (op->rows == 1)
        product_fp32<1, 1><<<tiles_of<1, 1>(op), threads, 0, queue->stream>>>(*op);
    else if (int(large.x * large.y) >= queue->multiprocessors)
        product_fp32<8, 4><<<large, threads, 0, queue->stream>>>(*op);
    else
        product_fp32<4, 1><<<tiles_of<4, 1>(op), threads, 0, queue->stream>>>(*op);
    return cudaGetLastError();
}
