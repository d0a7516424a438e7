/* The two kernels of a residual with several streams. In each grid, x is the row. */
#include "kernels/cuda/device/cooperate.cuh"
#include "kernels/cuda/device/functions.cuh"
#include "kernels/cuda/mixer_kernels.h"

enum { SPREAD_THREADS = 256, MOST_MIXED = MAX_STREAMS * (2 + MAX_STREAMS), LANE_ROWS = WARP / MAX_STREAMS };
static_assert(MAX_STREAMS == 2 * LANE_ROWS);

/* Sinkhorn's method, by one warp. A lane has one column of two rows, and keeps zeros outside the matrix. */
DEVICE void make_doubly_stochastic(const float *logits, Streams form, float *out) {
    int n = form.count, column = threadIdx.x % MAX_STREAMS;
    auto place = [&](int half) { return (threadIdx.x / MAX_STREAMS + half * LANE_ROWS) * n + column; };
    bool inside[2];
    float own[2];
    auto divide_rows = [&](float epsilon) {
        UNROLLED(half, 2) {
            float sum = lanes_reduce<MAX_STREAMS>(own[half], Sum());
            own[half] = inside[half] ? __fdividef(own[half], sum + epsilon) : 0;
        }
    };
    UNROLLED(half, 2) {
        inside[half] = column < n && place(half) < n * n;
        float logit = inside[half] ? logits[place(half)] : NO_SCORE;
        float largest = lanes_reduce<MAX_STREAMS>(logit, Largest());
        own[half] = inside[half] ? __expf(logit - largest) : 0;
    }
    divide_rows(0);
    UNROLLED(half, 2) own[half] += inside[half] ? form.epsilon : 0;
    for (int iteration = 0; iteration < form.iterations; iteration++) {
        if (iteration > 0)
            divide_rows(form.epsilon);
        float sum = own[0] + own[1];
        sum += __shfl_xor_sync(~0u, sum, MAX_STREAMS);
        sum += __shfl_xor_sync(~0u, sum, 2 * MAX_STREAMS);
        UNROLLED(half, 2) own[half] = inside[half] ? __fdividef(own[half], sum + form.epsilon) : 0;
    }
    UNROLLED(half, 2) if (inside[half]) out[place(half)] = own[half];
}

/* A block takes a row, and finds it in L1 or L2 the second time. */
static __global__ void __launch_bounds__(MAX_THREADS) merge(const Merging op) {
    __shared__ float mixed[MOST_MIXED];
    int row = blockIdx.x, n = op.form.count, hidden = op.merged.columns;
    float *mix = element<float>(op.mix, row, 0);
    if (threadIdx.x < MAX_STREAMS) /* for the weights may be loaded together, whatever n is */
        mixed[threadIdx.x] = 0;
    float4 squares = {};
#pragma unroll 4
    for (int column = 4 * threadIdx.x; column < op.streams.columns; column += 4 * blockDim.x) {
        float4 x = load_floats(op.streams, row, column);
        squares = squares + x * x;
    }
    float scale = inverse_root(block_reduce(total(squares), Sum()), n * hidden, op.norm_epsilon);
    for (int i = threadIdx.x; i < op.mix.columns; i += blockDim.x) {
        float x =
            mix[i] * scale * *element<float>(op.scales, 0, min(i / n, 2)) + *element<float>(op.biases, 0, i);
        mixed[i] = i < n ? sigmoid(x) + op.form.epsilon : i < 2 * n ? 2 * sigmoid(x) : x;
        if (i < 2 * n)
            mix[i] = mixed[i];
    }
    __syncthreads();
    /* Sinkhorn's method is a long chain, so the first warp does only that while the others merge. */
    int thread = threadIdx.x - WARP, threads = blockDim.x - WARP;
    if (thread < 0) {
        if (op.mix.columns > n)
            make_doubly_stochastic(mixed + 2 * n, op.form, mix + 2 * n);
    } else if (hidden % 4 == 0) {
        for (int column = 4 * thread; column < hidden; column += 4 * threads) {
            float4 sum = {};
            UNROLLED(i, MAX_STREAMS) {
                if (i < n)
                    sum = sum + splat(mixed[i]) * load_floats(op.streams, row, i * hidden + column);
            }
            store_four(op.merged, row, column, sum);
        }
    } else {
        for (int column = thread; column < hidden; column += threads) {
            float sum = 0;
            for (int i = 0; i < n; i++)
                sum += mixed[i] * *element<float>(op.streams, row, i * hidden + column);
            *element<float>(op.merged, row, column) = sum;
        }
    }
}

cudaError_t launch_merge(const Queue *queue, int rows, const Merging *op) {
    merge<<<rows, threads_for(WARP + CEIL_DIV(op->merged.columns, 4), MAX_THREADS), 0, queue->stream>>>(*op);
    return cudaGetLastError();
}

/* A thread takes one column of all the streams. */
static __global__ void spread(int n, Rows streams, Rows mix, Rows branch) {
    int row = blockIdx.x, column = blockIdx.y * blockDim.x + threadIdx.x, hidden = branch.columns;
    if (column >= hidden)
        return;
    float *own = element<float>(streams, row, column), added = *element<float>(branch, row, column);
    if (!mix.data) {
        for (int j = 0; j < n; j++)
            own[j * hidden] = added;
        return;
    }
    const float *weights = element<float>(mix, row, n), *matrix = weights + n;
    float before[MAX_STREAMS];
    UNROLLED(i, MAX_STREAMS) before[i] = i < n ? own[i * hidden] : 0;
    for (int j = 0; j < n; j++) {
        float sum = added * __ldg(weights + j);
        UNROLLED(i, MAX_STREAMS) if (i < n) sum += before[i] * __ldg(matrix + i * n + j);
        own[j * hidden] = sum;
    }
}

cudaError_t launch_spread(const Queue *queue, int rows, int count, Rows streams, Rows mix, Rows branch) {
    int threads = threads_for(branch.columns, SPREAD_THREADS);
    spread<<<dim3(rows, CEIL_DIV(branch.columns, threads)), threads, 0, queue->stream>>>(count, streams, mix,
                                                                                         branch);
    return cudaGetLastError();
}
