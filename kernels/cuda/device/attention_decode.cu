/* Attention for sequences that are decoding, with or without drafts.
 *
 * A task is one band of queries, and its units are the pages of its context. All tasks' units lie end to end,
 * and each block takes an equal share of them. So the grid is always the same, which a graph needs, and a
 * long sequence gets as many blocks as its length deserves. A block's warps take turns along its piece of a
 * task, each with its own copies in flight. Whichever block ends last joins a task's pieces.
 *
 * The kernel can also do the StoreOp. The step's new keys and values are then a task's first unit, made from
 * qkv by the block that has it. Nothing reads them from the cache, so no block waits for another. */
#include "kernels/cuda/device/attention_list.cuh"
#include "kernels/cuda/device/attention_parts.cuh"

/* Starting and ending a task takes about as long as reading this many pages. They follow its real units. */
enum { IDLE_UNITS = 4 };

static_assert(1 + MAX_DRAFT_ROWS <= PAGE_TOKENS, "a sequence's new keys fit one unit");
static_assert((int)RESIDENT_BLOCKS <= (int)BLOCKS_WANTED, "each block has a counter");

struct DecodeWork {
    AttentionList list;
    Attention op;
    RotateStore store; /* without `stores`, it only says where the queries are */
    bool stores;
    void *parts; /* [block][2][BAND] */
    unsigned *arrivals;
};

template <int SIZE> struct DecodeMemory {
    static constexpr int STAGES = SIZE <= 64 ? 4 : SIZE <= 128 ? 2 : 1; /* pages in flight, for a warp */
    struct Stage {
        HeadRow<SIZE> keys[PAGE_TOKENS], values[PAGE_TOKENS];
    };
    union {
        Stage stages[STAGES];
        Part<SIZE> parts[BAND];
    } of_warps[WARPS];
    HeadRow<SIZE> band[BAND];
    Query queries[BAND];
};

/* ---- Dealing ---- */

/* Those of one sequence, which are all as long. */
struct Tasks {
    int count, units;
    int begin, end; /* as in Context */
};

DEVICE Tasks tasks_of(const DecodeWork &work, const ListedSequence &sequence) {
    int begin = first_seen(work.op, sequence.position);
    int end = sequence.position + (work.stores ? 0 : sequence.count);
    int pages = begin < end ? CEIL_DIV(end, PAGE_TOKENS) - begin / PAGE_TOKENS : 0;
    int bands = CEIL_DIV(sequence.count * most_heads(work.op), BAND);
    return {bands * work.op.cache.heads, work.stores + pages, begin, end};
}

/* A block's share of a task. */
struct Piece {
    ListedSequence sequence;
    Context context;
    Range heads, queries;
    int first_unit, end_unit;
    Range blocks; /* that have pieces of the task */
};

/* ---- A block's own piece ---- */

/* Waits for all of the warp's groups but the latest LATER. */
template <int LATER> DEVICE void await_copy_group() {
    await_own_copies<LATER>();
    __syncwarp();
}

DEVICE bool is_new(const DecodeWork &work, int unit) {
    return work.stores && unit == 0;
}

/* The first position of a unit. */
DEVICE int start_of(const DecodeWork &work, const Piece &piece, int unit) {
    return is_new(work, unit) ? piece.sequence.position
                              : (piece.context.begin / PAGE_TOKENS + unit - work.stores) * PAGE_TOKENS;
}

enum { NO_PAGE = -1 };

DEVICE int page_of(const DecodeWork &work, const Piece &piece, int unit) {
    return unit >= piece.end_unit || is_new(work, unit)
               ? NO_PAGE
               : piece.context.pages[start_of(work, piece, unit) / PAGE_TOKENS];
}

template <int SIZE>
DEVICE void fetch_unit(HeadRow<SIZE> *to, const DecodeWork &work, const Piece &piece, int unit, int page,
                       bool values) {
    if (page != NO_PAGE)
        fetch<SIZE, PAGE_TOKENS>(to, work.op.cache, piece.context, page, start_of(work, piece, unit), values);
    close_copy_group();
}

template <int SIZE>
DEVICE void stage_queries(DecodeMemory<SIZE> &memory, const DecodeWork &work, const Piece &piece) {
    Query own = find_query(work.op, piece.sequence, piece.heads, piece.queries.begin + threadIdx.x % BAND);
#pragma unroll 1
    for (int i = threadIdx.x / WARP; i < BAND; i += WARPS) {
        int row = __shfl_sync(~0u, own.row, i), head = __shfl_sync(~0u, own.head, i);
        put_head(memory.band[i], SIZE, work.op.qkv.dtype,
                 i < piece.queries.count ? load_query<SIZE>(work.store, row, head) : Head<SIZE>{});
    }
    if (threadIdx.x < BAND)
        memory.queries[threadIdx.x] = own;
}

/* Fills the first warp's first stage. A KV head's first band also writes to the cache. The last warp begins,
 * since it had the fewest queries. */
template <int SIZE>
DEVICE void stage_new_unit(DecodeMemory<SIZE> &memory, const DecodeWork &work, const Piece &piece) {
    auto &stage = memory.of_warps[0].stages[0];
#pragma unroll 1
    for (int i = WARPS - 1 - threadIdx.x / WARP; i < PAGE_TOKENS; i += WARPS) {
        KeyValue<SIZE> pair = {};
        if (i < piece.sequence.count) {
            int position = piece.sequence.position + i, page = piece.context.pages[position / PAGE_TOKENS];
            pair = load_key_value<SIZE>(work.store, piece.sequence.row + i, piece.context.kv_head);
            if (piece.queries.begin == 0)
                put_in_cache(work.store, page, position, piece.context.kv_head, pair);
        }
        put_head(stage.keys[i], SIZE, work.op.qkv.dtype, pair.key);
        put_head(stage.values[i], SIZE, work.op.qkv.dtype, pair.value);
    }
}

/* Leaves each warp's parts in shared memory. Keys and values are fetched again as soon as each is used. */
template <int SIZE>
DEVICE void attend_to_piece(DecodeMemory<SIZE> &memory, const DecodeWork &work, const Piece &piece) {
    constexpr int STAGES = DecodeMemory<SIZE>::STAGES, LATER_GROUPS = 2 * STAGES - 1;
    int warp = threadIdx.x / WARP, unit = piece.first_unit + warp;
    auto &own = memory.of_warps[warp];
    int pages[STAGES];
    UNROLLED(i, STAGES) pages[i] = page_of(work, piece, unit + i * WARPS);
    UNROLLED(i, STAGES) {
        fetch_unit<SIZE>(own.stages[i].keys, work, piece, unit + i * WARPS, pages[i], false);
        fetch_unit<SIZE>(own.stages[i].values, work, piece, unit + i * WARPS, pages[i], true);
    }
    stage_queries(memory, work, piece);
    if (is_new(work, piece.first_unit))
        stage_new_unit(memory, work, piece);
    __syncthreads();

    /* Memory sets the pace here, so one kernel serves both types. */
    bool is_bf16 = work.op.qkv.dtype == DTYPE_BF16;
    auto band_at = [&](int, int step) { return load_band<SIZE>(memory.band, step); };
    Running<SIZE> running[1];
#pragma unroll 1
    for (unsigned turn = 0; unit < piece.end_unit; unit += WARPS, turn++) {
        auto &stage = own.stages[turn % STAGES];
        int ahead = unit + STAGES * WARPS, page = page_of(work, piece, ahead);
        float scores[1][2][4] = {};
        await_copy_group<LATER_GROUPS>();
        if (is_bf16)
            multiply_keys<DTYPE_BF16, SIZE>(scores, band_at, stage.keys);
        else
            multiply_keys<DTYPE_FP16, SIZE>(scores, band_at, stage.keys);
        __syncwarp();
        fetch_unit<SIZE>(stage.keys, work, piece, ahead, page, false);
        score_with_mask(scores[0], work.op, memory.queries, start_of(work, piece, unit),
                        is_new(work, unit) ? INT_MAX : piece.context.end);
        soften(scores[0], running[0]);
        await_copy_group<LATER_GROUPS>();
        if (is_bf16)
            multiply_values<DTYPE_BF16>(running, scores, stage.values);
        else
            multiply_values<DTYPE_FP16>(running, scores, stage.values);
        __syncwarp();
        fetch_unit<SIZE>(stage.values, work, piece, ahead, page, true);
    }
    put_parts(own.parts, running[0], piece.queries.count);
    __syncthreads();
}

/* ---- Joining ---- */

/* Where a task's nth block leaves its parts. A block may go on with one split task, and begin another. */
template <int SIZE> DEVICE Part<SIZE> *parts_of(const DecodeWork &work, const Piece &piece, int nth) {
    return static_cast<Part<SIZE> *>(work.parts) + (2 * (piece.blocks.begin + nth) + (nth == 0)) * BAND;
}

/* Joins the warps, and then climbs a tree of the blocks for as long as this one is the last at each node. A
 * node's result replaces its first child's. Its counter is that of its second child's block, which is no
 * other node's. */
template <int SIZE>
DEVICE void join_piece(DecodeMemory<SIZE> &memory, const DecodeWork &work, const Piece &piece) {
    int warp = threadIdx.x / WARP, blocks = piece.blocks.count, nth = blockIdx.x - piece.blocks.begin;
    auto put = [&](int query, const Joined<SIZE> &joined, bool is_whole) {
        if (is_whole)
            put_output(work.op, memory.queries[query], joined);
        else
            put_joined(parts_of<SIZE>(work, piece, nth)[query], joined);
    };
#pragma unroll 1
    for (int query = warp; query < piece.queries.count; query += WARPS) {
        Joined<SIZE> joined;
        join<WARPS, false>(joined, WARPS, [&](int i) { return &memory.of_warps[i].parts[query]; });
        put(query, joined, blocks == 1);
    }
#pragma unroll 1
    for (int apart = 1; apart < blocks; apart *= JOINED_AT_ONCE) {
        int covered = apart * JOINED_AT_ONCE;
        nth -= nth % covered;
        int children = min(CEIL_DIV(blocks - nth, apart), JOINED_AT_ONCE);
        if (children == 1)
            continue;
        if (!arrives_last(&work.arrivals[piece.blocks.begin + nth + apart], children))
            break;
#pragma unroll 1
        for (int query = warp; query < piece.queries.count; query += WARPS) {
            Joined<SIZE> joined;
            join<JOINED_AT_ONCE, true>(joined, children, [&](int i) {
                return parts_of<SIZE>(work, piece, nth + i * apart) + query;
            });
            put(query, joined, covered >= blocks);
        }
    }
    __syncthreads(); /* shared memory is free for the next piece */
}

/* ---- The kernel ---- */

template <int SIZE>
static __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) attend_decode(const DecodeWork work) {
    auto &memory = *reinterpret_cast<DecodeMemory<SIZE> *>(shared_memory);
    const Attention &op = work.op;
    auto weigh = [&](const ListedSequence &sequence) {
        Tasks tasks = tasks_of(work, sequence);
        return int64_t(tasks.count) * (tasks.units + IDLE_UNITS);
    };
    int64_t total = total_weight(work.list, weigh);
    int share = int(CEIL_DIV(total, gridDim.x));
    int64_t from = int64_t(blockIdx.x) * share;
    if (from >= total)
        return;
    ListPlace place = find_unit(work.list, from, weigh);

    /* From here on, units count from the block's first. */
    int own_units = int(min(total - from, int64_t(share)));
    int length = tasks_of(work, listed(work.list, place.index)).units + IDLE_UNITS;
    int task = int((from - place.first_unit) / length);
    int task_start = int(place.first_unit + int64_t(task) * length - from);
#pragma unroll 1
    while (task_start < own_units) {
        ListedSequence sequence = listed(work.list, place.index);
        Tasks tasks = tasks_of(work, sequence);
        int kv_head = task % op.cache.heads, first_query = task / op.cache.heads * BAND;
        int first_unit = max(-task_start, 0), blocks_before = CEIL_DIV(first_unit, share);
        Range heads = heads_of(op, kv_head);
        Piece piece = {
            sequence,
            {work.list.page_tables + sequence.pages, kv_head, tasks.begin, tasks.end},
            heads,
            {first_query, min(sequence.count * heads.count - first_query, BAND)},
            first_unit,
            min(own_units - task_start, tasks.units),
            {int(blockIdx.x) - blocks_before, blocks_before + CEIL_DIV(task_start + tasks.units, share)}};
        if (piece.queries.count > 0 && piece.first_unit < piece.end_unit) {
            attend_to_piece(memory, work, piece);
            join_piece(memory, work, piece);
        }
        task_start += tasks.units + IDLE_UNITS;
        if (++task == tasks.count)
            task = 0, place.index++;
    }
}

struct DecodeVariant {
    Dtype dtype;
    int size, shared_bytes;
    void (*attend)(DecodeWork);

    template <Dtype DTYPE, int SIZE> static constexpr DecodeVariant of() {
        return {DTYPE, SIZE, sizeof(DecodeMemory<SIZE>), attend_decode<SIZE>};
    }
};

static const DecodeVariant VARIANTS[] = ALL_VARIANTS(DecodeVariant);

cudaError_t attend_decode_prepare(void) {
    return allow_shared_memory(VARIANTS);
}

cudaError_t launch_attend_decode(const Queue *queue, AttentionList list, const Attention *op,
                                 const RotateStore *store) {
    const DecodeVariant &variant = variant_for(VARIANTS, op);
    RotateStore as_they_are = {};
    as_they_are.qkv = op->qkv;
    as_they_are.cache = op->cache;
    variant
        .attend<<<RESIDENT_BLOCKS * queue->multiprocessors, THREADS, variant.shared_bytes, queue->stream>>>(
            {list, *op, store ? *store : as_they_are, store != nullptr, queue->scratch, queue->arrivals});
    return cudaGetLastError();
}

size_t attend_decode_scratch_bytes(const Queue *queue) {
    return sizeof(Part<TENSOR_CORE_HEAD_SIZE>) * BAND * 2 * RESIDENT_BLOCKS * queue->multiprocessors;
}
