/* What attention's two kernels share: a warp takes queries through pages of keys and values on tensor cores,
 * with a softmax that is kept up to date as they go by. Scores are in base 2. The kernels are compiled for a
 * few head sizes, SIZE, and pad a head with zeros.
 *
 * The queries of one sequence and one KV head are numbered by row and then by head. Adjacent ones go through
 * the context together, so that it is read once for all of them. */
#pragma once

#include "kernels/cuda/device/heads.cuh"

enum {
    WARPS = 4,
    THREADS = WARPS * WARP,
    RESIDENT_BLOCKS = 2, /* on a multiprocessor, as shared memory and registers allow */
    BAND = 16,           /* queries in one product */
};
static_assert(PAGE_TOKENS == 16);

extern __shared__ uint4 shared_memory[];

/* In shared memory. The 8 spare elements keep ldmatrix free of bank conflicts. */
template <int SIZE> using HeadRow = uint16_t[SIZE + 8];

/* ---- Queries ---- */

struct alignas(16) Query {
    int row, head, position;
    float slope;
};

/* That any KV head has on this rank. */
static __host__ __device__ inline int most_heads(const Attention &op) {
    return MIN(op.group, op.heads);
}

DEVICE Range heads_of(const Attention &op, int kv_head) {
    int begin = kv_head * op.group - op.group_offset, first = max(begin, 0);
    return {first, min(begin + op.group, op.heads) - first};
}

/* A number past the last query stands for that one. */
DEVICE Query find_query(const Attention &op, const ListedSequence &sequence, Range heads, int number) {
    number = min(number, sequence.count * heads.count - 1);
    int token = number / heads.count, head = heads.begin + number % heads.count;
    return {sequence.row + token, head, sequence.position + token,
            op.slopes.data ? *element<float>(op.slopes, 0, head) * LOG2_E : 0};
}

DEVICE int first_seen(const Attention &op, int position) {
    return op.window ? max(position + 1 - op.window, 0) : 0;
}

/* What a query's output is multiplied by at the end. Its weights are relative to the `largest` score. */
DEVICE float inverse_total(const Attention &op, int head, float largest, float total) {
    return 1 / (total + (op.sinks.data ? exp2f(*element<float>(op.sinks, 0, head) * LOG2_E - largest) : 0));
}

/* ---- Keys and values ---- */

/* The positions that are read from the cache, from `begin` to before `end`. */
struct Context {
    const int32_t *pages;
    int kv_head, begin, end;
};

/* A warp starts to copy the keys, or the values, of COUNT positions in one page. A page may hold another
 * request's leftovers, or be written meanwhile, so positions outside the context become zeros, unread. */
template <int SIZE, int COUNT>
DEVICE void fetch(HeadRow<SIZE> *to, const PagedCache &cache, const Context &context, int page, int start,
                  bool values) {
    constexpr int ACROSS = 8, DOWN = WARP / ACROSS; /* lanes, so that each 8 of them take a line */
    int lane = threadIdx.x % WARP;
    const uint16_t *from = cached_keys(cache, page, context.kv_head);
    int first_slot = values * PAGE_TOKENS + unsigned(start) % PAGE_TOKENS;
    UNROLLED(i, COUNT / DOWN) {
        int row = i * DOWN + lane / ACROSS;
        bool inside = start + row >= context.begin && start + row < context.end;
        UNROLLED(line, CEIL_DIV(SIZE, 8 * ACROSS)) {
            int channel = (line * ACROSS + lane % ACROSS) * 8;
            if (channel < SIZE)
                copy_async(&to[row][channel],
                           from + ((first_slot + row) * cache.stride + min(channel, cache.stride - 8)),
                           inside && channel < cache.stride);
        }
    }
}

/* ---- Products and the softmax ---- */

/* A lane's share of a band: two queries, q and q + 8, as mma lays out sums. */
template <int SIZE> struct Running {
    float largest[2] = {NO_SCORE, NO_SCORE};
    float total[2] = {}; /* of the lane's own weights */
    float output[SIZE / 8][4] = {};
};

DEVICE int own_query(int half) {
    return threadIdx.x % WARP / 4 + 8 * half;
}

/* The first of a lane's two columns in each 8 of sums. */
DEVICE int own_pair() {
    return threadIdx.x % 4 * 2;
}

/* 16 channels of a band, as mma takes them. */
template <int SIZE> DEVICE uint4 load_band(const HeadRow<SIZE> *queries, int step) {
    int lane = threadIdx.x % WARP;
    return load_tiles<false>(&queries[lane % 16][16 * step + lane / 16 * 8]);
}

/* `band_at(band, step)` is what load_band gives. */
template <Dtype DTYPE, int SIZE, int BANDS, int COUNT, typename BandAt>
DEVICE void multiply_keys(float (&scores)[BANDS][COUNT][4], BandAt band_at, const HeadRow<SIZE> *keys) {
    int lane = threadIdx.x % WARP;
    UNROLLED(step, SIZE / 16) {
        uint4 queries[BANDS];
        UNROLLED(band, BANDS) queries[band] = band_at(band, step);
        UNROLLED(page, COUNT / 2) {
            uint4 key =
                load_tiles<false>(&keys[16 * page + lane / 16 * 8 + lane % 8][16 * step + lane / 8 % 2 * 8]);
            UNROLLED(band, BANDS) {
                mma<DTYPE>(scores[band][2 * page], queries[band], key.x, key.y);
                mma<DTYPE>(scores[band][2 * page + 1], queries[band], key.z, key.w);
            }
        }
    }
}

/* Turns products with keys that all the queries see into scores, where there is no ALiBi. */
template <int COUNT> DEVICE void score_plainly(float (&scores)[COUNT][4], const Attention &op) {
    UNROLLED(n, COUNT) UNROLLED(i, 4) scores[n][i] *= op.scale * LOG2_E;
}

/* The same for any keys, from position `start`. Those from `end` on are hidden too. */
template <int COUNT>
DEVICE void score_with_mask(float (&scores)[COUNT][4], const Attention &op, const Query *queries, int start,
                            int end) {
    float scale = op.scale * LOG2_E;
    UNROLLED(half, 2) {
        Query query = queries[own_query(half)];
        int first = start + own_pair(), begin = first_seen(op, query.position);
        unsigned reach = max(min(query.position + 1, end) - begin, 0);
        float first_bias = query.slope * (first - query.position);
        UNROLLED(n, COUNT) UNROLLED(i, 2) {
            float &score = scores[n][2 * half + i];
            bool seen = unsigned(first - begin + (8 * n + i)) < reach;
            score = seen ? score * scale + (first_bias + query.slope * (8 * n + i)) : -INFINITY;
        }
    }
}

/* Turns scores into weights, and rescales what came before. Few tiles of a long context need that. */
template <int SIZE, int COUNT> DEVICE void soften(float (&scores)[COUNT][4], Running<SIZE> &running) {
    float shrink[2];
    UNROLLED(half, 2) {
        float largest = running.largest[half];
        UNROLLED(n, COUNT) UNROLLED(i, 2) largest = fmaxf(largest, scores[n][2 * half + i]);
        largest = lanes_reduce<4>(largest, Largest());
        shrink[half] = power_of_two(running.largest[half] - largest);
        running.largest[half] = largest;
        running.total[half] *= shrink[half];
        UNROLLED(n, COUNT) UNROLLED(i, 2) {
            float &score = scores[n][2 * half + i];
            score = power_of_two(score - largest);
            running.total[half] += score;
        }
    }
    if (__any_sync(~0u, shrink[0] != 1 || shrink[1] != 1))
        UNROLLED(n, SIZE / 8) UNROLLED(i, 4) running.output[n][i] *= shrink[i / 2];
}

/* Two adjacent tiles of sums are laid out as one A operand, so the weights never leave their registers. */
template <Dtype DTYPE, int SIZE, int BANDS, int COUNT>
DEVICE void multiply_values(Running<SIZE> (&running)[BANDS], const float (&weights)[BANDS][COUNT][4],
                            const HeadRow<SIZE> *values) {
    int lane = threadIdx.x % WARP;
    UNROLLED(page, COUNT / 2) {
        uint4 packed[BANDS];
        UNROLLED(band, BANDS) {
            const float *left = weights[band][2 * page], *right = weights[band][2 * page + 1];
            packed[band] = pack_eight(
                DTYPE, {{left[0], left[1], left[2], left[3], right[0], right[1], right[2], right[3]}});
        }
        UNROLLED(step, SIZE / 16) {
            uint4 value = load_tiles<true>(&values[16 * page + lane % 16][16 * step + lane / 16 * 8]);
            UNROLLED(band, BANDS) {
                mma<DTYPE>(running[band].output[2 * step], packed[band], value.x, value.y);
                mma<DTYPE>(running[band].output[2 * step + 1], packed[band], value.z, value.w);
            }
        }
    }
}

/* ---- The host's side ---- */

/* An array with `Variant::of<DTYPE, SIZE>()` for each type and size that a kernel is compiled for. */
#define VARIANTS_IN(Variant, DTYPE)                                                \
    Variant::of<DTYPE, 64>(), Variant::of<DTYPE, 96>(), Variant::of<DTYPE, 128>(), \
        Variant::of<DTYPE, TENSOR_CORE_HEAD_SIZE>()
#define ALL_VARIANTS(Variant) \
    { VARIANTS_IN(Variant, DTYPE_FP16), VARIANTS_IN(Variant, DTYPE_BF16) }

template <typename Variant> static const Variant &variant_for(const Variant *variant, const Attention *op) {
    while (variant->dtype != op->qkv.dtype || variant->size < op->cache.head_size)
        variant++;
    return *variant;
}

template <typename Variant, int COUNT>
static cudaError_t allow_shared_memory(const Variant (&variants)[COUNT]) {
    for (const Variant &variant : variants)
        if (cudaError_t status = cudaFuncSetAttribute(
                variant.attend, cudaFuncAttributeMaxDynamicSharedMemorySize, variant.shared_bytes))
            return status;
    return cudaSuccess;
}
