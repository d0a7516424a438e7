/* An indexer: one kernel scores the keys on tensor cores, and another picks each row's best. Neither result
 * depends on the grid or on the order of threads, so every rank chooses alike. */
#include "kernels/cuda/device/cooperate.cuh"
#include "kernels/cuda/device/entries.cuh"
#include "kernels/cuda/device/functions.cuh"

/* The keys that a row must score, which are none if it takes them all. */
DEVICE int keys_to_score(const Choosing &op, const StepRow &row) {
    int keys = entries_at(op.keys, row.position);
    return keys > op.chosen.columns ? keys : 0;
}

/* ---- Scoring ----
 *
 * Keys are the A operand, and go straight to registers as weights do in formats.cuh. Heads lie across B. A
 * block keeps the queries of a few rows in shared memory, so a prompt's keys are read once for those rows. */

enum {
    MOST_WARPS = 8,
    PANELS = 2, /* of keys in a warp, so that a read of the queries serves two products */
    WARP_KEYS = PANELS * 16,
    TILE_HEADS = 8,
    SLAB = 32, /* the channels that a quad loads at once */
    MOST_BLOCK_ROWS = 4,
    MOST_SHARED_BYTES = 96 * 1024,
};

/* A head in shared memory. Its size is an odd multiple of 64 bytes, which avoids bank conflicts. */
template <int SIZE> struct Query {
    uint4 channels[SIZE / 8];
    float weights[SIZE / SLAB % 2 ? 32 : 16]; /* only its own, at its place in the tile */
};

extern __shared__ uint4 shared_memory[];

/* `heads` is rounded up to whole tiles. */
template <int SIZE> DEVICE void stage_queries(Query<SIZE> *out, const Choosing &op, Range rows, int heads) {
    int size = op.keys.rows.columns;
    for (int i = threadIdx.x; i < rows.count * heads * (SIZE / 8); i += blockDim.x) {
        int query = i / (SIZE / 8), channel = i % (SIZE / 8) * 8;
        int row = rows.begin + query / heads, head = query % heads;
        Eight eight = {};
        if (head < op.heads && channel < size)
            eight = load_activations(op.queries, row, head * size + channel, size - channel);
        out[query].channels[channel / 8] = pack_eight(op.queries.dtype, eight);
        if (channel == 0)
            out[query].weights[head % TILE_HEADS] =
                head < op.heads ? load_one(op.weights.rows, row, head * op.weights.step) : 0;
    }
}

/* A lane's part of keys q and q + 8 of each panel. */
template <int SIZE> struct Keys { uint4 of[PANELS][2][SIZE / SLAB]; };

/* Past the last key, a lane gets that one again. */
template <int SIZE>
DEVICE Keys<SIZE> load_keys(const Entries &cache, const int32_t *pages, int first, int end) {
    Keys<SIZE> keys;
    UNROLLED(p, PANELS) UNROLLED(half, 2) {
        int row =
            find_entry(cache, pages, min(first + 16 * p + 8 * half + (int)threadIdx.x % WARP / 4, end - 1));
        UNROLLED(s, SIZE / SLAB) {
            int channel = s * SLAB + threadIdx.x % 4 * 8;
            keys.of[p][half][s] =
                channel < cache.rows.stride
                    ? __ldg(reinterpret_cast<const uint4 *>(element<uint16_t>(cache.rows, row, channel)))
                    : uint4{};
        }
    }
    return keys;
}

/* Member m of quad q gets the score of the warp's key 8m + q. */
template <Dtype DTYPE, int SIZE>
DEVICE float score(const Keys<SIZE> &keys, const Query<SIZE> *queries, int heads) {
    int quad = threadIdx.x % WARP / 4, member = threadIdx.x % 4;
    float scores[PANELS][2] = {}, own = 0;
#pragma unroll 2
    for (const Query<SIZE> *tile = queries; tile < queries + heads; tile += TILE_HEADS) {
        float products[PANELS][4] = {};
        UNROLLED(s, SIZE / SLAB) {
            uint4 x = tile[quad].channels[4 * s + member];
            UNROLLED(p, PANELS) {
                uint4 a = keys.of[p][0][s], b = keys.of[p][1][s];
                mma<DTYPE>(products[p], make_uint4(a.x, b.x, a.y, b.y), x.x, x.y);
                mma<DTYPE>(products[p], make_uint4(a.z, b.z, a.w, b.w), x.z, x.w);
            }
        }
        UNROLLED(p, PANELS) UNROLLED(i, 4) {
            int head = 2 * member + i % 2;
            scores[p][i / 2] += relu(products[p][i]) * tile[head].weights[head];
        }
    }
    UNROLLED(p, PANELS) UNROLLED(half, 2) {
        float sum = lanes_reduce<4>(scores[p][half], Sum());
        own = member == 2 * p + half ? sum : own;
    }
    return own;
}

/* The grid's x is a block's rows, and the blocks along y take turns along the keys. */
template <int SIZE>
static __global__ void __launch_bounds__(MOST_WARPS *WARP)
    score_keys(StepView step, Range rows, int block_rows, const Choosing op) {
    auto *queries = reinterpret_cast<Query<SIZE> *>(shared_memory);
    int begin = rows.begin + blockIdx.x * block_rows, end = min(begin + block_rows, rows.begin + rows.count);
    int heads = ROUND_UP(op.heads, TILE_HEADS), block_keys = blockDim.x / WARP * WARP_KEYS;
    /* Each round takes the rows of one sequence. */
    for (Range own = {begin, 0}; (own.begin += own.count) < end;) {
        Range sequence = step.sequences[step.rows[own.begin].sequence].rows;
        own.count = min(sequence.begin + sequence.count, end) - own.begin;
        StepRow last = step.rows[own.begin + own.count - 1];
        int count = keys_to_score(op, last), first = blockIdx.y * block_keys;
        if (first >= count)
            continue;
        __syncthreads();
        stage_queries(queries, op, own, heads);
        __syncthreads();
        for (first += threadIdx.x / WARP * WARP_KEYS; first < count; first += gridDim.y * block_keys) {
            Keys<SIZE> keys = load_keys<SIZE>(op.keys, page_table(step, last, op.keys.kind), first, count);
            int key = first + threadIdx.x % 4 * 8 + threadIdx.x % WARP / 4;
            for (int i = 0; i < own.count; i++) {
                float result;
                IN_DTYPE(op.queries.dtype, result = score<DTYPE>(keys, queries + i * heads, heads));
                if (key < count)
                    *element<float>(op.scores, own.begin + i - rows.begin, key) = result;
            }
        }
    }
}

struct Variant {
    int size, head_bytes;
    decltype(&score_keys<SLAB>) kernel;
};

template <int SIZE> constexpr Variant VARIANT = {SIZE, sizeof(Query<SIZE>), score_keys<SIZE>};

static const Variant VARIANTS[] = {VARIANT<SLAB>, VARIANT<128>, VARIANT<MAX_INDEX_SIZE>};
static_assert(MAX_INDEX_HEADS * sizeof(Query<MAX_INDEX_SIZE>) <= MOST_SHARED_BYTES);

cudaError_t choose_prepare(void) {
    cudaError_t status = cudaSuccess;
    for (const Variant &variant : VARIANTS)
        status = status ? status
                        : cudaFuncSetAttribute(variant.kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                               MOST_SHARED_BYTES);
    return status;
}

cudaError_t launch_score_keys(const Queue *queue, StepView step, Range rows, const Choosing *op) {
    const Variant *variant = VARIANTS;
    while (variant->size < op->keys.rows.columns)
        variant++;
    int row_bytes = ROUND_UP(op->heads, TILE_HEADS) * variant->head_bytes;
    int block_rows = op->has_prompts ? MIN(MOST_SHARED_BYTES / row_bytes, MOST_BLOCK_ROWS) : 1;
    int blocks = CEIL_DIV(rows.count, block_rows), keys = op->scores.columns;
    int warps = MIN(CEIL_DIV(keys, WARP_KEYS), MOST_WARPS);
    /* However many rows there are, one long sequence among short ones must still be shared out. */
    int wanted = MAX(CEIL_DIV(BLOCKS_WANTED * queue->multiprocessors, blocks), queue->multiprocessors / 4);
    dim3 grid(blocks, MIN(wanted, CEIL_DIV(keys, warps * WARP_KEYS)));
    variant->kernel<<<grid, warps * WARP, block_rows * row_bytes, queue->stream>>>(step, rows, block_rows,
                                                                                   *op);
    return cudaGetLastError();
}

/* ---- Selecting. Nothing is sorted: three passes over a row find the least score that is taken ---- */

enum { DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS };

/* Orders floats as unsigned numbers. Adding 0 makes the two zeros one. */
DEVICE uint32_t rank_of(float score) {
    uint32_t bits = __float_as_uint(score + 0.0f);
    return bits >> 31 ? ~bits : bits | 1u << 31;
}

/* Calls `visit(score, key)` for those of four keys that exist. */
template <typename Visit> DEVICE void visit_four(const float *scores, int first, int count, Visit visit) {
    float4 four = first < count ? __ldg(reinterpret_cast<const float4 *>(scores + first)) : float4{};
    const float each[] = {four.x, four.y, four.z, four.w};
    UNROLLED(i, 4) if (first + i < count) visit(each[i], first + i);
}

struct Scanned {
    int before, all;
};

/* The sums of the earlier threads' values, and of the whole block's. */
DEVICE Scanned block_scan(int value) {
    __shared__ int of_warps[WARP];
    auto through_lane = [](int sum) {
        UNROLLED(i, 5) {
            int earlier = __shfl_up_sync(~0u, sum, 1 << i);
            sum += threadIdx.x % WARP >= 1 << i ? earlier : 0;
        }
        return sum;
    };
    int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, in_warp = through_lane(value);
    __syncthreads();
    if (lane == WARP - 1)
        of_warps[warp] = in_warp;
    __syncthreads();
    int own = lane < blockDim.x / WARP ? of_warps[lane] : 0, warps = through_lane(own);
    return {__shfl_sync(~0u, warps - own, warp) + in_warp - value, __shfl_sync(~0u, warps, WARP - 1)};
}

/* The best are all those above a rank, and the first `ties` that have it. */
struct Threshold {
    uint32_t rank;
    int ties;
};

/* Finds the rank a digit at a time, from the top. There are no ties to take if a score is not finite. */
DEVICE Threshold find_threshold(const float *scores, int count, int wanted) {
    __shared__ int counts[DIGITS];
    __shared__ Threshold found;
    Threshold known = {0, wanted};
    for (int unknown_bits = 32; unknown_bits > 0; unknown_bits -= DIGIT_BITS) {
        int shift = max(unknown_bits - DIGIT_BITS, 0), digits = 1 << (unknown_bits - shift);
        for (int digit = threadIdx.x; digit < digits; digit += blockDim.x)
            counts[digit] = 0;
        __syncthreads();
        bool broken = false;
#pragma unroll 2
        for (int first = 4 * threadIdx.x; first < count; first += 4 * blockDim.x)
            visit_four(scores, first, count, [&](float score, int) {
                uint32_t digit = (rank_of(score) ^ known.rank) >> shift;
                broken |= !isfinite(score);
                if (digit < digits)
                    atomicAdd(counts + digit, 1);
            });
        if (__syncthreads_or(broken))
            return {};

        /* Each thread has a run of digits, and the first thread the highest. */
        int share = CEIL_DIV(digits, (int)blockDim.x), top = digits - 1 - threadIdx.x * share, own = 0;
        for (int digit = top; digit > max(top - share, -1); digit--)
            own += counts[digit];
        int left = known.ties - block_scan(own).before;
        if (left > 0 && left <= own) {
            for (; counts[top] < left; top--)
                left -= counts[top];
            found = {known.rank | (uint32_t)top << shift, left};
        }
        __syncthreads();
        known = found;
    }
    return known;
}

/* A block takes a row. */
static __global__ void __launch_bounds__(MAX_THREADS)
    select_keys(StepView step, int first_row, const Choosing op) {
    int row = first_row + blockIdx.x, count = keys_to_score(op, step.rows[row]);
    if (count == 0)
        return;
    const float *scores = element<float>(op.scores, blockIdx.x, 0);
    float *out = element<float>(op.chosen, row, 0);
    Threshold least = find_threshold(scores, count, op.chosen.columns);
    if (least.ties == 0) {
        for (int i = threadIdx.x; i < op.chosen.columns; i += blockDim.x)
            out[i] = NAN;
        return;
    }
    /* One scan counts both the keys above the threshold, in the low bits, and those that tie with it. */
    enum { TIE = 1 << 16 };
    static_assert(4 * MAX_THREADS < TIE / 2);
    for (int begin = 0, all_above = 0, all_ties = 0; begin < count; begin += 4 * blockDim.x) {
        int first = begin + 4 * threadIdx.x, own = 0;
        visit_four(scores, first, count, [&](float score, int) {
            own += rank_of(score) > least.rank ? 1 : rank_of(score) == least.rank ? TIE : 0;
        });
        Scanned sums = block_scan(own);
        int above = all_above + sums.before % TIE, ties = all_ties + sums.before / TIE;
        visit_four(scores, first, own ? count : 0, [&](float score, int key) {
            bool is_above = rank_of(score) > least.rank, is_tie = rank_of(score) == least.rank;
            if (is_above || (is_tie && ties < least.ties))
                out[above + min(ties, least.ties)] = key;
            above += is_above, ties += is_tie;
        });
        all_above += sums.all % TIE, all_ties += sums.all / TIE;
    }
}

cudaError_t launch_select_keys(const Queue *queue, StepView step, Range rows, const Choosing *op) {
    int threads = threads_for(CEIL_DIV(op->scores.columns, 8), MAX_THREADS);
    select_keys<<<rows.count, threads, 0, queue->stream>>>(step, rows.begin, *op);
    return cudaGetLastError();
}
