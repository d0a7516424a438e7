/* An indexer's scores, on tensor cores. None depends on the grid, so every rank has the same.
 *
 * Keys are the A operand, and go straight to registers as weights do in formats.cuh. Heads lie across B. A
 * block keeps the queries of a few rows in shared memory, so a prompt's keys are read once for those rows. */
#include "kernels/cuda/device/entries.cuh"
#include "kernels/cuda/device/functions.cuh"
#include "kernels/cuda/device/shares.cuh"

enum {
    MOST_WARPS = 8,
    PANELS = 2, /* of keys in a warp, so that a read of the queries serves two products */
    WARP_KEYS = PANELS * 16,
    TILE_HEADS = 8,
    SLAB = 32, /* the channels that a quad loads at once */
    MOST_JOB_ROWS = 4,
    MOST_SHARED_BYTES = 96 * 1024,
};

/* A head in shared memory. Its size is an odd multiple of 64 bytes, which avoids bank conflicts. */
template <int SIZE> struct Query {
    uint4 channels[SIZE / 8];
    char spare[SIZE / SLAB % 2 ? 128 : 64];
};

extern __shared__ uint4 shared_memory[];

/* `heads` is rounded up to whole tiles. The heads' weights follow the last query. */
template <int SIZE> DEVICE void stage_queries(Query<SIZE> *out, const Choosing &op, Range rows, int heads) {
    int size = op.keys.rows.columns;
    for (int i = threadIdx.x; i < rows.count * heads * (SIZE / 8); i += blockDim.x) {
        int query = i / (SIZE / 8), channel = i % (SIZE / 8) * 8;
        int row = rows.begin + query / heads, head = query % heads;
        stage_eight(&out[query].channels[channel / 8], op.queries, row, head * size + channel,
                    head < op.heads ? size - channel : 0);
    }
    float *weights = reinterpret_cast<float *>(out + rows.count * heads);
    for (int query = threadIdx.x; query < rows.count * heads; query += blockDim.x) {
        int row = rows.begin + query / heads, head = query % heads;
        weights[query] = head < op.heads ? load_one(op.weights.rows, row, head * op.weights.step) : 0;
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
DEVICE float score(const Keys<SIZE> &keys, const Query<SIZE> *queries, const float *weights, int heads) {
    int quad = threadIdx.x % WARP / 4, member = threadIdx.x % 4;
    float scores[PANELS][2] = {}, own = 0;
#pragma unroll 1
    for (int head = 0; head < heads; head += TILE_HEADS) {
        float products[PANELS][4] = {};
        UNROLLED(s, SIZE / SLAB) {
            uint4 x = queries[head + quad].channels[4 * s + member];
            UNROLLED(p, PANELS) {
                uint4 a = keys.of[p][0][s], b = keys.of[p][1][s];
                mma<DTYPE>(products[p], make_uint4(a.x, b.x, a.y, b.y), x.x, x.y);
                mma<DTYPE>(products[p], make_uint4(a.z, b.z, a.w, b.w), x.z, x.w);
            }
        }
        float2 own_weights = reinterpret_cast<const float2 *>(weights + head)[member];
        UNROLLED(p, PANELS) UNROLLED(i, 4) {
            scores[p][i / 2] += relu(products[p][i]) * (i % 2 ? own_weights.y : own_weights.x);
        }
    }
    UNROLLED(p, PANELS) UNROLLED(half, 2) {
        float sum = lanes_reduce<4>(scores[p][half], Sum());
        own = member == 2 * p + half ? sum : own;
    }
    return own;
}

/* Scores some of the keys for rows of one sequence. `first_row` has the first row of the scores. */
template <int SIZE>
DEVICE void score_rows(const StepView &step, const Choosing &op, Range rows, int first_row, int begin,
                       int end) {
    auto *queries = reinterpret_cast<Query<SIZE> *>(shared_memory);
    StepRow last = step.rows[rows.begin + rows.count - 1];
    int heads = ROUND_UP(op.heads, TILE_HEADS);
    end = min(end, keys_to_score(op, last));
    if (begin >= end)
        return;
    __syncthreads();
    stage_queries(queries, op, rows, heads);
    await_copies();
    const float *weights = reinterpret_cast<float *>(queries + rows.count * heads);
    for (int first = begin + threadIdx.x / WARP * WARP_KEYS; first < end;
         first += blockDim.x / WARP * WARP_KEYS) {
        Keys<SIZE> keys = load_keys<SIZE>(op.keys, page_table(step, last, op.keys.kind), first, end);
        int key = first + threadIdx.x % 4 * 8 + threadIdx.x % WARP / 4;
        for (int i = 0; i < rows.count; i++) {
            float result;
            IN_DTYPE(op.queries.dtype,
                     result = score<DTYPE>(keys, queries + i * heads, weights + i * heads, heads));
            if (key < end)
                *element<float>(op.scores, rows.begin + i - first_row, key) = result;
        }
    }
}

/* A block takes a share. A job is `job_rows` neighbouring rows, and in a turn each warp scores WARP_KEYS. */
template <int SIZE>
static __global__ void __launch_bounds__(MOST_WARPS *WARP, SIZE < MAX_INDEX_SIZE ? 2 : 1)
    score_keys(StepView step, Range rows, int job_rows, Dealing dealing, const Choosing op) {
    int turn_keys = blockDim.x / WARP * WARP_KEYS;
    auto first_row = [&](int job) { return rows.begin + min(job * job_rows, rows.count); };
    auto turns_of = [&](int job) {
        int keys = 0;
        for (int row = first_row(job); row < first_row(job + 1); row++)
            keys = max(keys, keys_to_score(op, step.rows[row]));
        return CEIL_DIV(keys, turn_keys);
    };
    take_share(dealing, blockIdx.x, turns_of, [&](const Portion &portion) {
        int end = first_row(portion.job + 1);
        for (Range own = {first_row(portion.job), 0}; (own.begin += own.count) < end;) {
            Range sequence = step.sequences[step.rows[own.begin].sequence].rows;
            own.count = min(sequence.begin + sequence.count, end) - own.begin;
            score_rows<SIZE>(step, op, own, rows.begin, portion.begin * turn_keys, portion.end * turn_keys);
        }
    });
}

struct Variant {
    int size, head_bytes;
    decltype(&score_keys<SLAB>) kernel;
};

template <int SIZE> constexpr Variant VARIANT = {SIZE, sizeof(Query<SIZE>) + sizeof(float), score_keys<SIZE>};

static const Variant VARIANTS[] = {VARIANT<SLAB>, VARIANT<128>, VARIANT<MAX_INDEX_SIZE>};
static_assert(MAX_INDEX_HEADS * VARIANT<MAX_INDEX_SIZE>.head_bytes <= MOST_SHARED_BYTES);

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
    int job_rows = op->has_prompts ? MIN(MOST_SHARED_BYTES / row_bytes, MOST_JOB_ROWS) : 1;
    int jobs = CEIL_DIV(rows.count, job_rows), keys = op->scores.columns;
    int warps = MIN(CEIL_DIV(keys, WARP_KEYS), MOST_WARPS), most_turns = CEIL_DIV(keys, warps * WARP_KEYS);
    Dealing dealing = {jobs, MIN(BLOCKS_WANTED * queue->multiprocessors, jobs * (most_turns + 1)), 1, 1};
    variant->kernel<<<dealing.shares, warps * WARP, job_rows * row_bytes, queue->stream>>>(
        step, rows, job_rows, dealing, *op);
    return cudaGetLastError();
}
