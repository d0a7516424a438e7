/* Causal attention over the paged cache, on tensor cores, with a softmax that is kept up to date as tiles of
 * keys go by. A tile's values are fetched while its keys are multiplied, and the next keys while its values
 * are. Scores are in base 2. Kernels are compiled for a few head sizes, SIZE, and pad a head with zeros.
 *
 * In prefill a block has 64 tokens of one head. Each warp takes 16 of them through the whole tile.
 * In decode a block has up to 16 heads of one token, all of one KV head, and a share of the context. Each
 * warp takes all of them through one page of the tile. */
#include "kernels/cuda/attention_kernels.h"
#include "kernels/cuda/device/cooperate.cuh"
#include "kernels/cuda/device/functions.cuh"
#include "kernels/cuda/device/pages.cuh"

enum {
    WARPS = 4,
    THREADS = WARPS * WARP,
    WARP_QUERIES = 16,
    MOST_SPLITS = 32,
    LEAST_SPLIT_TILES = 2,
};
static_assert(WARPS * WARP_QUERIES == RUN_ROWS && PAGE_TOKENS == 16);

/* A block's shared memory. The 8 spare elements of a row keep ldmatrix free of bank conflicts. */
template <int SIZE, bool DECODE> struct Tiles {
    static constexpr int QUERIES = (DECODE ? 1 : WARPS) * WARP_QUERIES;
    static constexpr int PAGES = DECODE || SIZE <= 128 ? WARPS : 2;
    static constexpr int WARP_PAGES = DECODE ? 1 : PAGES;
    static constexpr int POSITIONS = PAGES * PAGE_TOKENS;
    using Row = uint16_t[SIZE + 8];
    Row queries[QUERIES], keys[POSITIONS], values[POSITIONS];
};

extern __shared__ uint4 shared_memory[];

/* The positions that a block reads, from `begin` to before `end`, of one KV head. */
struct Context {
    const int32_t *pages;
    int kv_head, begin, end;
};

/* A lane's share of its warp's 16 queries: two of them, q and q + 8, as mma lays out sums. */
template <int SIZE> struct Running {
    int position[2];
    float slope[2];
    float largest[2] = {NO_SCORE, NO_SCORE};
    float total[2] = {}; /* of the lane's own weights, until the end */
    float output[SIZE / 8][4] = {};
};

DEVICE int first_seen(const Attention &op, int position) {
    return op.window ? max(position + 1 - op.window, 0) : 0;
}

DEVICE float slope_of(const Attention &op, int head) {
    return op.slopes.data ? *element<float>(op.slopes, 0, head) * LOG2_E : 0;
}

/* What a head's sink adds to a total whose weights are relative to the `largest` score. */
DEVICE float sink_weight(const Attention &op, int head, float largest) {
    return op.sinks.data ? exp2f(*element<float>(op.sinks, 0, head) * LOG2_E - largest) : 0;
}

/* `count` queries, of adjacent heads in decode and adjacent rows in prefill. */
template <int SIZE, bool DECODE>
DEVICE void stage_queries(Tiles<SIZE, DECODE> &tiles, const Attention &op, int row, int head, int count) {
    int size = op.cache.head_size;
    for (int i = threadIdx.x; i < tiles.QUERIES * (SIZE / 8); i += THREADS) {
        int query = i / (SIZE / 8), channel = i % (SIZE / 8) * 8;
        Eight eight = {};
        if (query < count && channel < size)
            eight = load_activations(op.qkv, row + (DECODE ? 0 : query),
                                     (head + (DECODE ? query : 0)) * size + channel, size - channel);
        *reinterpret_cast<uint4 *>(&tiles.queries[query][channel]) = pack_eight(op.qkv.dtype, eight);
    }
}

/* The page that a warp fetches of the tile at `start`. */
template <int PAGES> DEVICE int find_page(const Context &context, int start) {
    int position = start + threadIdx.x / WARP % PAGES * PAGE_TOKENS;
    return context.pages[min(position, context.end - 1) / PAGE_TOKENS];
}

/* A page may hold another request's leftovers, even NaN, so positions outside the context become zeros. */
template <int SIZE, int PAGES>
DEVICE void fetch(uint16_t (*tile)[SIZE + 8], const PagedCache &cache, const Context &context, int start,
                  int page, bool values) {
    constexpr int SHARERS = WARPS / PAGES * WARP; /* threads on one page */
    int warp = threadIdx.x / WARP, first = warp % PAGES * PAGE_TOKENS;
    const uint16_t *from = cache.data + (((size_t)page * cache.heads + context.kv_head) * 2 + values) *
                                            PAGE_TOKENS * cache.stride;
#pragma unroll 4
    for (unsigned i = warp / PAGES * WARP + threadIdx.x % WARP; i < PAGE_TOKENS * (SIZE / 8); i += SHARERS) {
        int slot = i / (SIZE / 8), channel = i % (SIZE / 8) * 8, position = start + first + slot;
        bool wanted = channel < cache.stride && position >= context.begin && position < context.end;
        copy_async(&tile[first + slot][channel], from + (wanted ? slot * cache.stride + channel : 0), wanted);
    }
}

template <Dtype DTYPE, int SIZE, int PAGES>
DEVICE void multiply_keys(float (&scores)[2 * PAGES][4], const uint16_t (*queries)[SIZE + 8],
                          const uint16_t (*keys)[SIZE + 8]) {
    int lane = threadIdx.x % WARP;
    UNROLLED(step, SIZE / 16) {
        uint4 query = load_tiles<false>(&queries[lane % 16][16 * step + lane / 16 * 8]);
        UNROLLED(page, PAGES) {
            uint4 key =
                load_tiles<false>(&keys[16 * page + lane / 16 * 8 + lane % 8][16 * step + lane / 8 % 2 * 8]);
            mma<DTYPE>(scores[2 * page], query, key.x, key.y);
            mma<DTYPE>(scores[2 * page + 1], query, key.z, key.w);
        }
    }
}

/* Turns products with the keys from position `start` into weights, and rescales what came before. */
template <int SIZE, int COUNT>
DEVICE void soften(float (&scores)[COUNT][4], Running<SIZE> &running, const Attention &op, int start) {
    unsigned reach = op.window ? op.window : INT_MAX;
    float scale = op.scale * LOG2_E;
    UNROLLED(half, 2) {
        int first_age = running.position[half] - start - threadIdx.x % 4 * 2;
        float largest = running.largest[half], first_bias = -running.slope[half] * first_age;
        UNROLLED(n, COUNT) UNROLLED(i, 2) {
            float &score = scores[n][2 * half + i];
            bool seen = unsigned(first_age - (8 * n + i)) < reach;
            score = seen ? score * scale + (first_bias + running.slope[half] * (8 * n + i)) : -INFINITY;
            largest = fmaxf(largest, score);
        }
        largest = lanes_reduce<4>(largest, Largest());
        float shrink = power_of_two(running.largest[half] - largest);
        running.largest[half] = largest;
        running.total[half] *= shrink;
        UNROLLED(n, COUNT) UNROLLED(i, 2) {
            float &score = scores[n][2 * half + i];
            score = power_of_two(score - largest);
            running.total[half] += score;
        }
        UNROLLED(n, SIZE / 8) UNROLLED(i, 2) running.output[n][2 * half + i] *= shrink;
    }
}

/* Two adjacent tiles of sums are laid out as one A operand, so the weights never leave their registers. */
template <Dtype DTYPE, int SIZE, int PAGES>
DEVICE void multiply_values(Running<SIZE> &running, const float (&weights)[2 * PAGES][4],
                            const uint16_t (*values)[SIZE + 8]) {
    int lane = threadIdx.x % WARP;
    UNROLLED(page, PAGES) {
        const float *left = weights[2 * page], *right = weights[2 * page + 1];
        uint4 weight =
            pack_eight(DTYPE, {{left[0], left[1], left[2], left[3], right[0], right[1], right[2], right[3]}});
        UNROLLED(step, SIZE / 16) {
            uint4 value = load_tiles<true>(&values[16 * page + lane % 16][16 * step + lane / 16 * 8]);
            mma<DTYPE>(running.output[2 * step], weight, value.x, value.y);
            mma<DTYPE>(running.output[2 * step + 1], weight, value.z, value.w);
        }
    }
}

/* Takes `count` queries, from a row and a head, through the context. */
template <Dtype DTYPE, int SIZE, bool DECODE>
DEVICE void attend(Running<SIZE> &running, const Attention &op, const Context &context, int row, int head,
                   int count) {
    using Shape = Tiles<SIZE, DECODE>;
    Shape &tiles = *reinterpret_cast<Shape *>(shared_memory);
    int warp = threadIdx.x / WARP;
    int first_query = DECODE ? 0 : warp * WARP_QUERIES, first_key = DECODE ? warp * PAGE_TOKENS : 0;
    int start = context.begin / PAGE_TOKENS * PAGE_TOKENS, page = find_page<Shape::PAGES>(context, start);
    fetch<SIZE, Shape::PAGES>(tiles.keys, op.cache, context, start, page, false);
    stage_queries(tiles, op, row, head, count);

    for (; start < context.end; start += Shape::POSITIONS) {
        int next = start + Shape::POSITIONS, next_page = find_page<Shape::PAGES>(context, next);
        bool busy = first_query < count && start + first_key < context.end;
        float scores[2 * Shape::WARP_PAGES][4] = {};
        await_copies();
        fetch<SIZE, Shape::PAGES>(tiles.values, op.cache, context, start, page, true);
        if (busy)
            multiply_keys<DTYPE, SIZE, Shape::WARP_PAGES>(scores, tiles.queries + first_query,
                                                          tiles.keys + first_key);
        await_copies();
        if (next < context.end)
            fetch<SIZE, Shape::PAGES>(tiles.keys, op.cache, context, next, next_page, false);
        if (busy) {
            soften(scores, running, op, start + first_key);
            multiply_values<DTYPE, SIZE, Shape::WARP_PAGES>(running, scores, tiles.values + first_key);
        }
        page = next_page;
    }
    UNROLLED(half, 2) running.total[half] = lanes_reduce<4>(running.total[half], Sum());
    __syncthreads(); /* the tiles are free for other uses */
}

/* The grid is [head][run]. The latest runs, which are the longest, start first. */
template <Dtype DTYPE, int SIZE>
static __global__ void __launch_bounds__(THREADS, SIZE <= 128 ? 3 : 2)
    attend_prefill(StepView step, int last_run, const Attention op) {
    Range run = step.runs[last_run - blockIdx.x / op.heads];
    StepRow first = step.rows[run.begin];
    int head = blockIdx.x % op.heads, warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    int query = warp * WARP_QUERIES + lane / 4, size = op.cache.head_size;
    Context context = {page_table(step, first, op.cache.kind), (op.group_offset + head) / op.group,
                       first_seen(op, first.position), first.position + run.count};
    float slope = slope_of(op, head);
    Running<SIZE> running = {{first.position + query, first.position + query + 8}, {slope, slope}};
    attend<DTYPE, SIZE, false>(running, op, context, run.begin, head, run.count);

    /* Through shared memory, so that the output is written in whole lines. */
    auto *staged = reinterpret_cast<Tiles<SIZE, false> *>(shared_memory)->queries;
    UNROLLED(half, 2) {
        float inverse = 1 / (running.total[half] + sink_weight(op, head, running.largest[half]));
        UNROLLED(n, SIZE / 8) {
            *reinterpret_cast<uint32_t *>(&staged[query + 8 * half][8 * n + lane % 4 * 2]) =
                pack(op.output.dtype, running.output[n][2 * half] * inverse,
                     running.output[n][2 * half + 1] * inverse);
        }
    }
    __syncthreads();
    for (int i = warp; i < run.count; i += WARPS)
        for (int channel = lane; channel < size; channel += WARP)
            *element<uint16_t>(op.output, run.begin + i, head * size + channel) = staged[i][channel];
}

/* One query's result over a part of the context. Its output is not yet divided by its total. */
template <int SIZE> struct Partial { float largest, total, output[SIZE]; };

struct Merged {
    float largest, total, output;
};

/* Joins one channel of `count` parts that lie WARP_QUERIES apart. */
template <int SIZE, typename Load>
DEVICE Merged merge(const Partial<SIZE> *parts, int count, int channel, Load load) {
    Merged merged = {NO_SCORE, 0, 0};
#pragma unroll 4
    for (int i = 0; i < count; i++) {
        const Partial<SIZE> &part = parts[i * WARP_QUERIES];
        float own = load(&part.largest), largest = fmaxf(merged.largest, own);
        float shrink = power_of_two(merged.largest - largest), weight = power_of_two(own - largest);
        merged = {largest, merged.total * shrink + load(&part.total) * weight,
                  merged.output * shrink + load(&part.output[channel]) * weight};
    }
    return merged;
}

/* `index` counts channels from the first of `head`, on into the next heads. */
DEVICE void store_merged(const Attention &op, int row, int head, int index, Merged merged) {
    int size = op.cache.head_size;
    float total = merged.total + sink_weight(op, head + index / size, merged.largest);
    store_one(op.output, row, head * size + index, merged.output / total);
}

/* Merges the block's warps and then, if there are several `splits`, the blocks. */
template <int SIZE>
DEVICE void finish_decode(const Running<SIZE> &running, const Attention &op, int row, int head, int count,
                          int splits, Partial<SIZE> *of_blocks, unsigned *arrivals) {
    static_assert(WARPS * WARP_QUERIES * sizeof(Partial<SIZE>) <= sizeof(Tiles<SIZE, true>));
    auto *of_warps = reinterpret_cast<Partial<SIZE> *>(shared_memory);
    int lane = threadIdx.x % WARP, size = op.cache.head_size;
    UNROLLED(half, 2) {
        int query = lane / 4 + 8 * half;
        Partial<SIZE> &own = of_warps[threadIdx.x / WARP * WARP_QUERIES + query];
        if (query < count && lane % 4 == 0)
            own.largest = running.largest[half], own.total = running.total[half];
        if (query < count)
            UNROLLED(n, SIZE / 8)
        UNROLLED(i, 2) own.output[8 * n + lane % 4 * 2 + i] = running.output[n][2 * half + i];
    }
    __syncthreads();

    for (int i = threadIdx.x; i < count * size; i += THREADS) {
        int query = i / size, channel = i % size;
        Merged merged = merge(of_warps + query, WARPS, channel, [](const float *at) { return *at; });
        if (splits == 1) {
            store_merged(op, row, head, i, merged);
            continue;
        }
        Partial<SIZE> &own = of_blocks[blockIdx.z * WARP_QUERIES + query];
        own.output[channel] = merged.output;
        if (channel == 0)
            own.largest = merged.largest, own.total = merged.total;
    }
    if (splits == 1 || !arrives_last(arrivals, splits))
        return;
    for (int i = threadIdx.x; i < count * size; i += THREADS) {
        Merged merged =
            merge(of_blocks + i / size, splits, i % size, [](const float *at) { return __ldcg(at); });
        store_merged(op, row, head, i, merged);
    }
}

/* The grid's x is the run, y a KV head's next 16 queries, and z the split. It does not depend on the
 * context's length, so a graph can replay it: blocks that a short context does not need return at once. */
template <Dtype DTYPE, int SIZE>
static __global__ void __launch_bounds__(THREADS)
    attend_decode(StepView step, int first_run, const Attention op, void *scratch, unsigned *arrivals) {
    constexpr int TILE = Tiles<SIZE, true>::POSITIONS;
    int row = step.runs[first_run + blockIdx.x].begin, kv_head = blockIdx.y % op.cache.heads;
    int group_begin = kv_head * op.group - op.group_offset;
    int head = max(group_begin, 0) + blockIdx.y / op.cache.heads * WARP_QUERIES;
    int count = min(min(group_begin + op.group, op.heads) - head, WARP_QUERIES);

    StepRow where = step.rows[row];
    int begin = first_seen(op, where.position), end = where.position + 1,
        start = begin / PAGE_TOKENS * PAGE_TOKENS;
    int share = max(CEIL_DIV(end - start, TILE * (int)gridDim.z), LEAST_SPLIT_TILES) * TILE;
    int splits = CEIL_DIV(end - start, share), own_start = start + blockIdx.z * share;
    if (count <= 0 || blockIdx.z >= splits)
        return;

    Context context = {page_table(step, where, op.cache.kind), kv_head, max(begin, own_start),
                       min(own_start + share, end)};
    int query = threadIdx.x % WARP / 4;
    Running<SIZE> running = {
        {where.position, where.position},
        {slope_of(op, head + min(query, count - 1)), slope_of(op, head + min(query + 8, count - 1))}};
    attend<DTYPE, SIZE, true>(running, op, context, row, head, count);
    size_t item = blockIdx.x * gridDim.y + blockIdx.y;
    finish_decode(running, op, row, head, count, splits,
                  static_cast<Partial<SIZE> *>(scratch) + item * gridDim.z * WARP_QUERIES, arrivals + item);
}

struct Variant {
    Dtype dtype;
    int size;
    decltype(&attend_prefill<DTYPE_FP16, 64>) prefill;
    decltype(&attend_decode<DTYPE_FP16, 64>) decode;
    int prefill_bytes, decode_bytes;
};

template <Dtype DTYPE, int SIZE>
constexpr Variant VARIANT = {DTYPE,
                             SIZE,
                             attend_prefill<DTYPE, SIZE>,
                             attend_decode<DTYPE, SIZE>,
                             sizeof(Tiles<SIZE, false>),
                             sizeof(Tiles<SIZE, true>)};

static const Variant VARIANTS[] = {VARIANT<DTYPE_FP16, 64>,  VARIANT<DTYPE_FP16, 96>,
                                   VARIANT<DTYPE_FP16, 128>, VARIANT<DTYPE_FP16, TENSOR_CORE_HEAD_SIZE>,
                                   VARIANT<DTYPE_BF16, 64>,  VARIANT<DTYPE_BF16, 96>,
                                   VARIANT<DTYPE_BF16, 128>, VARIANT<DTYPE_BF16, TENSOR_CORE_HEAD_SIZE>};

static const Variant &variant_for(const Attention *op) {
    const Variant *variant = VARIANTS;
    while (variant->dtype != op->qkv.dtype || variant->size < op->cache.head_size)
        variant++;
    return *variant;
}

cudaError_t attention_prepare(void) {
    constexpr auto LIMIT = cudaFuncAttributeMaxDynamicSharedMemorySize;
    for (const Variant &variant : VARIANTS) {
        cudaError_t status = cudaFuncSetAttribute(variant.prefill, LIMIT, variant.prefill_bytes);
        if (status != cudaSuccess ||
            (status = cudaFuncSetAttribute(variant.decode, LIMIT, variant.decode_bytes)))
            return status;
    }
    return cudaSuccess;
}

cudaError_t launch_attend_prefill(const Queue *queue, StepView step, Range runs, const Attention *op) {
    const Variant &variant = variant_for(op);
    variant.prefill<<<runs.count * op->heads, THREADS, variant.prefill_bytes, queue->stream>>>(
        step, runs.begin + runs.count - 1, *op);
    return cudaGetLastError();
}

cudaError_t launch_attend_decode(const Queue *queue, StepView step, Range runs, int context,
                                 const Attention *op) {
    const Variant &variant = variant_for(op);
    int head_groups = op->cache.heads * CEIL_DIV(MIN(op->group, op->heads), WARP_QUERIES);
    int wanted = CEIL_DIV(BLOCKS_WANTED * queue->multiprocessors, runs.count * head_groups);
    int useful = CEIL_DIV(context, LEAST_SPLIT_TILES * WARPS * PAGE_TOKENS);
    dim3 grid(runs.count, head_groups, MIN(MIN(wanted, useful), MOST_SPLITS));
    variant.decode<<<grid, THREADS, variant.decode_bytes, queue->stream>>>(step, runs.begin, *op,
                                                                           queue->scratch, queue->arrivals);
    return cudaGetLastError();
}

/* Rounding the splits up can double the blocks. */
size_t attention_scratch_bytes(const Queue *queue) {
    return sizeof(Partial<TENSOR_CORE_HEAD_SIZE>) * WARP_QUERIES * 2 * BLOCKS_WANTED * queue->multiprocessors;
}
