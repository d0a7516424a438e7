/* Products with few tokens, whose time is that of reading the weights. Both kernels read each weight once,
 * and issue many loads before they use any. */
#include "kernels/cuda/device/slabs.cuh"

enum {
    NARROW_WARPS = 8,
    EXACT_THREADS = 256,

    WIDE_WARPS = 4,
    WIDE_PANELS = 2, /* for each warp, so that a read of the input serves two products */
    WIDE_TILES = MATMUL_MAX_ROWS / TILE_TOKENS,
    WIDE_ROWS = WIDE_WARPS * WIDE_PANELS * PANEL_ROWS,
    WIDE_LEAST_STAGES = 4, /* that are worth a block */
};

DEVICE void finish(const Matmul &op, int token, int row, float sum) {
    if (op.bias.data)
        sum += *element<float>(op.bias, 0, row);
    if (op.accumulate)
        sum += load_one(op.output, token, row);
    store_one(op.output, token, row, sum);
}

/* Up to 8 tokens. A block takes one panel, and its warps take turns along it. The input comes through L1. */
template <typename Format>
static __global__ void __launch_bounds__(NARROW_WARPS *WARP, 2) matmul_narrow(const Matmul op) {
    constexpr int SLABS = Format::SLABS, TURN = SLABS * COLUMNS<Format>;
    int warp = threadIdx.x / WARP, quad = threadIdx.x % WARP / 4, member = threadIdx.x % 4;
    int row = blockIdx.x * PANEL_ROWS + quad;
    const uint16_t *own_input = element<uint16_t>(op.input, quad, 0);
    int input_end = quad < op.rows ? op.input.stride : 0;

    float sums[1][1][4] = {};
#pragma unroll 1
    for (int begin = warp * TURN; begin < op.matrix.stride; begin += NARROW_WARPS * TURN) {
        auto column = [&](int slab) {
            return begin + slab * COLUMNS<Format> + member * LANE_COLUMNS<Format>;
        };
        typename Format::Slab slabs[SLABS][1];
        uint4 inputs[SLABS][Format::VECTORS] = {};
        UNROLLED(s, SLABS) slabs[s][0] = load_slab<Format>(op.matrix, row, column(s));
        UNROLLED(s, SLABS) UNROLLED(v, Format::VECTORS) {
            if (column(s) + 8 * v < input_end)
                inputs[s][v] = __ldg(reinterpret_cast<const uint4 *>(own_input + column(s)) + v);
        }
        UNROLLED(s, SLABS) {
            auto input = [&](int, int vector) { return inputs[s][vector]; };
            multiply_slab<Format>(op.matrix, row, column(s), slabs[s], input, 1, sums);
        }
    }

    __shared__ float of_warps[NARROW_WARPS][TILE_TOKENS][PANEL_ROWS];
    UNROLLED(i, 4) of_warps[warp][2 * member + i % 2][quad + 8 * (i / 2)] = sums[0][0][i];
    __syncthreads();
    int token = threadIdx.x / PANEL_ROWS, within = threadIdx.x % PANEL_ROWS;
    if (token < op.rows && blockIdx.x * PANEL_ROWS + within < op.width) {
        float sum = 0;
        UNROLLED(w, NARROW_WARPS) sum += of_warps[w][token][within];
        finish(op, token, blockIdx.x * PANEL_ROWS + within, sum);
    }
}

/* What a block of matmul_wide shares of the input, for one stage. A quad's four vectors are neighbours, and
 * so with the padding no read meets a bank conflict. */
template <typename Format> struct InputStage {
    static constexpr int SLABS = Format::SLABS / WIDE_PANELS, VECTORS = Format::VECTORS,
                         WIDTH = SLABS * COLUMNS<Format>;
    uint4 of[MATMUL_MAX_ROWS][WIDTH / 8 + 4];

    __device__ uint4 &at(int token, int slab, int member, int vector) {
        return of[token][(slab * VECTORS + vector) * 4 + member];
    }

    __device__ void fetch(const Matmul &op, int stage, int tiles) {
#pragma unroll 1
        for (unsigned i = threadIdx.x; i < tiles * TILE_TOKENS * (WIDTH / 8); i += WIDE_WARPS * WARP) {
            unsigned token = i / (WIDTH / 8), within = i % (WIDTH / 8), column = stage * WIDTH + 8 * within;
            bool inside = token < op.rows && column < op.input.stride;
            copy_async(&at(token, within / VECTORS / 4, within / VECTORS % 4, within % VECTORS),
                       inside ? element<uint16_t>(op.input, token, column) : op.input.data, inside);
        }
    }
};

/* Where the columns are cut among blocks, the last block to finish adds all their sums, in order. */
DEVICE bool add_splits(float (&sums)[WIDE_PANELS][WIDE_TILES][4], int tiles, float4 *scratch,
                       unsigned *arrivals) {
    auto place = [&](int split, int panel, int tile) {
        int block = blockIdx.x * gridDim.y + split;
        return scratch + ((block * WIDE_TILES + tile) * WIDE_PANELS + panel) * WIDE_WARPS * WARP +
               threadIdx.x;
    };
    UNROLLED(tile, WIDE_TILES) UNROLLED(p, WIDE_PANELS) {
        float(&four)[4] = sums[p][tile];
        if (tile < tiles)
            *place(blockIdx.y, p, tile) = make_float4(four[0], four[1], four[2], four[3]);
        UNROLLED(i, 4) four[i] = 0;
    }
    if (!arrives_last(arrivals + blockIdx.x, gridDim.y))
        return false;
#pragma unroll 1
    for (int split = 0; split < gridDim.y; split++) {
        UNROLLED(tile, WIDE_TILES) UNROLLED(p, WIDE_PANELS) {
            float4 part = tile < tiles ? __ldcg(place(split, p, tile)) : float4{};
            float(&four)[4] = sums[p][tile];
            four[0] += part.x, four[1] += part.y, four[2] += part.z, four[3] += part.w;
        }
    }
    return true;
}

/* Up to 64 tokens. A block takes WIDE_ROWS rows and a run of stages. While it multiplies one stage, the
 * next one's input is on its way to shared memory, and its weights to registers. */
template <typename Format>
static __global__ void __launch_bounds__(WIDE_WARPS *WARP, 2)
    matmul_wide(const Matmul op, int block_stages, float4 *scratch, unsigned *arrivals) {
    using Stage = InputStage<Format>;
    __shared__ Stage inputs[2];
    int warp = threadIdx.x / WARP, quad = threadIdx.x % WARP / 4, member = threadIdx.x % 4;
    int row = blockIdx.x * WIDE_ROWS + warp * WIDE_PANELS * PANEL_ROWS + quad;
    int tiles = CEIL_DIV(op.rows, TILE_TOKENS), first = blockIdx.y * block_stages;
    int end = min(first + block_stages, CEIL_DIV(op.matrix.stride, Stage::WIDTH));
    auto within = [&](int slab) { return slab * COLUMNS<Format> + member * LANE_COLUMNS<Format>; };

    typename Format::Slab slabs[Stage::SLABS][WIDE_PANELS], next[Stage::SLABS][WIDE_PANELS] = {};
    auto fetch = [&](int stage) {
        UNROLLED(p, WIDE_PANELS) UNROLLED(s, Stage::SLABS) {
            next[s][p] = load_slab<Format>(op.matrix, row + p * PANEL_ROWS, stage * Stage::WIDTH + within(s));
        }
        inputs[stage % 2].fetch(op, stage, tiles);
    };

    float sums[WIDE_PANELS][WIDE_TILES][4] = {};
    if (first < end)
        fetch(first);
#pragma unroll 1
    for (int stage = first; stage < end; stage++) {
        await_copies();
        UNROLLED(s, Stage::SLABS) UNROLLED(p, WIDE_PANELS) slabs[s][p] = next[s][p];
        if (stage + 1 < end)
            fetch(stage + 1);
        UNROLLED(s, Stage::SLABS) {
            auto input = [&](int tile, int vector) {
                return inputs[stage % 2].at(tile * TILE_TOKENS + quad, s, member, vector);
            };
            multiply_slab<Format>(op.matrix, row, stage * Stage::WIDTH + within(s), slabs[s], input, tiles,
                                  sums);
        }
    }
    if (gridDim.y > 1 && !add_splits(sums, tiles, scratch, arrivals))
        return;

    /* Through shared memory, half the tokens at a time, so that the output is written in whole lines. */
    enum { HALF = MATMUL_MAX_ROWS / 2, PITCH = WIDE_ROWS + 4 };
    static_assert(sizeof inputs >= HALF * PITCH * sizeof(float) && WIDE_ROWS == WIDE_WARPS * WARP);
    auto staged = reinterpret_cast<float(*)[PITCH]>(inputs);
    UNROLLED(half, 2) {
        __syncthreads();
        UNROLLED(tile, WIDE_TILES / 2) UNROLLED(p, WIDE_PANELS) UNROLLED(i, 4) {
            staged[tile * TILE_TOKENS + 2 * member + i % 2][row % WIDE_ROWS + p * PANEL_ROWS + 8 * (i / 2)] =
                sums[p][half * WIDE_TILES / 2 + tile][i];
        }
        __syncthreads();
        int own_row = blockIdx.x * WIDE_ROWS + threadIdx.x;
        int count = own_row < op.width ? min(op.rows - half * HALF, HALF) : 0;
#pragma unroll 2
        for (int token = 0; token < count; token++)
            finish(op, half * HALF + token, own_row, staged[token][threadIdx.x]);
    }
}

/* The cut of the columns that leaves the least time to the fullest multiprocessor, counting a block's
 * fixed costs as WIDE_LEAST_STAGES. Two blocks run on each at once. */
static int choose_splits(const Queue *queue, int blocks, int stages) {
    int most = MIN(stages / WIDE_LEAST_STAGES, BLOCKS_WANTED * queue->multiprocessors / blocks), best = 1;
    auto time = [&](int splits) {
        return CEIL_DIV(blocks * splits, 2 * queue->multiprocessors) *
               (CEIL_DIV(stages, splits) + WIDE_LEAST_STAGES);
    };
    for (int splits = 2; splits <= most; splits++)
        best = time(splits) < time(best) ? splits : best;
    return best;
}

struct LaunchMatmul {
    const Queue *queue;
    const Matmul &op;

    template <typename Format> cudaError_t with() const {
        if (op.rows <= TILE_TOKENS) {
            matmul_narrow<Format><<<op.matrix.rows / PANEL_ROWS, NARROW_WARPS * WARP, 0, queue->stream>>>(op);
        } else {
            int blocks = CEIL_DIV(op.matrix.rows, WIDE_ROWS);
            int stages = CEIL_DIV(op.matrix.stride, InputStage<Format>::WIDTH);
            int splits = choose_splits(queue, blocks, stages);
            matmul_wide<Format><<<dim3(blocks, splits), WIDE_WARPS * WARP, 0, queue->stream>>>(
                op, CEIL_DIV(stages, splits), static_cast<float4 *>(queue->scratch), queue->arrivals);
        }
        return cudaGetLastError();
    }
};

/* For a router: fp32 throughout, so no tensor cores. Its rows are few and may be very long, so a block's
 * threads share the columns of TOKENS × ROWS sums. The order of each sum is the same for any tile. */
template <int TOKENS, int ROWS>
static __global__ void __launch_bounds__(EXACT_THREADS) matmul_exact(const Matmul op) {
    static_assert(TOKENS * ROWS <= WARP && PANEL_ROWS % ROWS == 0);
    int token = blockIdx.x * TOKENS, row = blockIdx.y * ROWS;
    Rows weights = {op.matrix.values, DTYPE_FP32, op.matrix.columns, op.matrix.stride};
    float sums[TOKENS][ROWS] = {};
#pragma unroll(TOKENS == 1 ? 4 : 1)
    for (int column = 4 * threadIdx.x; column < weights.stride; column += 4 * blockDim.x) {
        float4 inputs[TOKENS];
        UNROLLED(t, TOKENS) inputs[t] = load_floats(op.input, min(token + t, op.rows - 1), column);
        UNROLLED(r, ROWS) {
            float4 w = load_floats(weights, row + r, column);
            UNROLLED(t, TOKENS) {
                float4 x = inputs[t];
                sums[t][r] = fmaf(w.w, x.w, fmaf(w.z, x.z, fmaf(w.y, x.y, fmaf(w.x, x.x, sums[t][r]))));
            }
        }
    }
    __shared__ float of_warps[EXACT_THREADS / WARP][TOKENS * ROWS];
    UNROLLED(t, TOKENS) UNROLLED(r, ROWS) {
        float sum = lanes_reduce<WARP>(sums[t][r], Sum());
        if (threadIdx.x % WARP == 0)
            of_warps[threadIdx.x / WARP][t * ROWS + r] = sum;
    }
    __syncthreads();
    token += threadIdx.x / ROWS, row += threadIdx.x % ROWS;
    if (threadIdx.x >= TOKENS * ROWS || token >= op.rows || row >= op.width)
        return;
    float sum = 0;
    for (int warp = 0; warp < blockDim.x / WARP; warp++)
        sum += of_warps[warp][threadIdx.x];
    finish(op, token, row, sum);
}

/* Tiles save reads, but only once there are enough of them to fill the GPU. */
static cudaError_t launch_exact(const Queue *queue, const Matmul *op) {
    enum { TOKENS = 4, ROWS = 8 };
    int threads = threads_for(MAX(op->matrix.stride / 4, 1), EXACT_THREADS);
    dim3 tiles(CEIL_DIV(op->rows, TOKENS), op->matrix.rows / ROWS);
    if (op->rows > 1 && 2 * (int)(tiles.x * tiles.y) >= queue->multiprocessors)
        matmul_exact<TOKENS, ROWS><<<tiles, threads, 0, queue->stream>>>(*op);
    else
        matmul_exact<1, 1><<<dim3(op->rows, op->matrix.rows), threads, 0, queue->stream>>>(*op);
    return cudaGetLastError();
}

cudaError_t launch_matmul(const Queue *queue, const Matmul *op) {
    return op->matrix.dtype == DTYPE_FP32 ? launch_exact(queue, op)
                                          : launch_in_format(op->matrix, LaunchMatmul{queue, *op});
}

size_t matmul_scratch_bytes(const Queue *queue) {
    return sizeof(float) * BLOCKS_WANTED * queue->multiprocessors * WIDE_ROWS * MATMUL_MAX_ROWS;
}
