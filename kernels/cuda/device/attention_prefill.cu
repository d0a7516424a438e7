/* Attention for prompts. A task is as many adjacent queries as a block takes. Each warp takes its own of them
 * through every tile of keys. A tile's values are fetched while its keys are multiplied, and the next keys
 * while its values are.
 *
 * A context that would hold up the launch is split among blocks, and a second launch joins their parts. The
 * list begins with the longest contexts, so those blocks come first, and their numbers place their parts. */
#include "kernels/cuda/device/attention_list.cuh"
#include "kernels/cuda/device/attention_parts.cuh"

enum {
    LEAST_TILES_TO_SPLIT = 4, /* fewer take less time than the second launch */
    AMPLE_TILES = 32,         /* beside so many, the writing and joining of a block's parts is cheap */
    JOINERS = 4,              /* blocks of the second launch, for each of the first that has parts */
};

template <int SIZE> struct PrefillMemory {
    static constexpr int BANDS = SIZE <= 128 ? 2 : 1; /* of a warp */
    static constexpr int QUERIES = WARPS * BANDS * BAND;
    static constexpr int POSITIONS = SIZE <= 128 ? 64 : 32;  /* in a tile */
    static constexpr bool QUERIES_IN_REGISTERS = SIZE <= 64; /* larger heads would spill */
    HeadRow<SIZE> bands[QUERIES], keys[POSITIONS], values[POSITIONS];
    Query queries[QUERIES];
};

/* ---- Dealing ---- */

struct PrefillWork {
    AttentionList list;
    Attention op;
    int task_queries, tile_positions;
    int share;   /* the least tiles of the longest context for each block that it is split among */
    void *parts; /* [block][task_queries] */
};

#define ANYWHERE static __host__ __device__ inline

ANYWHERE int tasks_of(const PrefillWork &work, const ListedSequence &sequence) {
    return CEIL_DIV(sequence.count * most_heads(work.op), work.task_queries) * work.op.cache.heads;
}

/* About the most that any of its tasks has. */
ANYWHERE int tiles_of(const PrefillWork &work, const ListedSequence &sequence) {
    int end = sequence.position + sequence.count;
    return CEIL_DIV(work.op.window ? MIN(end, work.op.window) : end, work.tile_positions);
}

ANYWHERE int splits_of(const PrefillWork &work, const ListedSequence &sequence) {
    int tiles = tiles_of(work, sequence);
    return tiles < LEAST_TILES_TO_SPLIT ? 1 : MAX(tiles / work.share, 1);
}

struct Task {
    ListedSequence sequence;
    Range heads, queries;
    Context context; /* of the block's split */
    int split, splits;
    int used_splits; /* the others have no tiles */
};

/* A sequence's latest queries, which see the most, start first. */
template <int SIZE> DEVICE Task find_task(const PrefillWork &work) {
    constexpr int QUERIES = PrefillMemory<SIZE>::QUERIES, POSITIONS = PrefillMemory<SIZE>::POSITIONS;
    const Attention &op = work.op;
    ListPlace place = find_unit(work.list, blockIdx.x, [&](const ListedSequence &sequence) {
        return tasks_of(work, sequence) * splits_of(work, sequence);
    });
    ListedSequence sequence = listed(work.list, place.index);
    int own = blockIdx.x - int(place.first_unit), splits = splits_of(work, sequence), split = own % splits;
    int task = tasks_of(work, sequence) - 1 - own / splits;
    int kv_head = task % op.cache.heads, first = task / op.cache.heads * QUERIES;
    Range heads = heads_of(op, kv_head),
          queries = {first, min(sequence.count * heads.count - first, QUERIES)};
    if (queries.count <= 0)
        return {};

    int begin = first_seen(op, sequence.position + first / heads.count);
    int end = sequence.position + CEIL_DIV(first + queries.count, heads.count);
    int start = begin / PAGE_TOKENS * PAGE_TOKENS,
        length = CEIL_DIV(end - start, POSITIONS * splits) * POSITIONS;
    Context context = {work.list.page_tables + sequence.pages, kv_head, max(begin, start + split * length),
                       min(end, start + (split + 1) * length)};
    return {sequence, heads, queries, context, split, splits, CEIL_DIV(end - start, length)};
}

template <int SIZE> DEVICE Part<SIZE> *parts_of(const PrefillWork &work, int block) {
    return static_cast<Part<SIZE> *>(work.parts) + block * PrefillMemory<SIZE>::QUERIES;
}

/* ---- Attending ---- */

/* Calls `move(in shared memory, in the buffer, channels that the head has from there)` for each 8 channels of
 * the warp's queries. A query that the task lacks has no channels. */
template <int SIZE, typename Move>
DEVICE void move_queries(PrefillMemory<SIZE> &memory, const Rows &buffer, int size, int count, Move move) {
    constexpr int OWN = PrefillMemory<SIZE>::BANDS * BAND, ACROSS = 8;
    int lane = threadIdx.x % WARP, first = threadIdx.x / WARP * OWN;
#pragma unroll 1
    for (int i = first + lane / ACROSS; i < first + OWN; i += WARP / ACROSS) {
        Query query = memory.queries[i];
        uint16_t *head = element<uint16_t>(buffer, query.row, query.head * size);
#pragma unroll 1
        for (int channel = lane % ACROSS * 8; channel < SIZE; channel += ACROSS * 8)
            move(&memory.bands[i][channel], head + (channel < size ? channel : 0),
                 i < count ? size - channel : 0);
    }
}

template <int SIZE>
DEVICE void stage_queries(PrefillMemory<SIZE> &memory, const Attention &op, const Task &task) {
    if (threadIdx.x < memory.QUERIES)
        memory.queries[threadIdx.x] =
            find_query(op, task.sequence, task.heads, task.queries.begin + threadIdx.x);
    __syncthreads();
    int size = op.cache.head_size;
    move_queries(memory, op.qkv, size, task.queries.count,
                 [&](uint16_t *to, const uint16_t *from, int count) {
                     if (size % 8 == 0)
                         copy_async(to, from, count > 0);
                     else
                         UNROLLED(i, 8) to[i] = i < count ? from[i] : 0;
                 });
}

/* Through the warp's own queries in shared memory, so that the output is written in whole lines. */
template <Dtype DTYPE, int SIZE, int BANDS>
DEVICE void put_bands(PrefillMemory<SIZE> &memory, const Attention &op, const Running<SIZE> (&running)[BANDS],
                      int queries) {
    UNROLLED(band, BANDS) UNROLLED(half, 2) {
        const Running<SIZE> &own = running[band];
        int query = (threadIdx.x / WARP * BANDS + band) * BAND + own_query(half);
        float inverse = inverse_total(op, memory.queries[query].head, own.largest[half],
                                      lanes_reduce<4>(own.total[half], Sum()));
        UNROLLED(n, SIZE / 8) {
            *reinterpret_cast<uint32_t *>(&memory.bands[query][8 * n + own_pair()]) =
                pack(DTYPE, own.output[n][2 * half] * inverse, own.output[n][2 * half + 1] * inverse);
        }
    }
    __syncwarp();
    int size = op.cache.head_size;
    move_queries(memory, op.output, size, queries, [&](const uint16_t *from, uint16_t *to, int count) {
        if (size % 8 != 0) {
            UNROLLED(i, 8) if (i < count) to[i] = from[i];
        } else if (count > 0) {
            *reinterpret_cast<uint4 *>(to) = *reinterpret_cast<const uint4 *>(from);
        }
    });
}

template <Dtype DTYPE, int SIZE>
static __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) attend_prefill(const PrefillWork work) {
    using Memory = PrefillMemory<SIZE>;
    constexpr int BANDS = Memory::BANDS, POSITIONS = Memory::POSITIONS, FETCHED = POSITIONS / WARPS;
    Memory &memory = *reinterpret_cast<Memory *>(shared_memory);
    const Attention &op = work.op;
    const Task task = find_task<SIZE>(work);
    const Context &context = task.context;
    if (task.split >= task.used_splits)
        return;

    /* Each warp fetches its own positions of a tile. */
    int warp = threadIdx.x / WARP, first_query = warp * BANDS * BAND, first_fetched = warp * FETCHED;
    auto page_at = [&](int start) {
        return context.pages[min(start + first_fetched, context.end - 1) / PAGE_TOKENS];
    };
    auto fetch_tile = [&](HeadRow<SIZE> *tile, int page, int start, bool values) {
        fetch<SIZE, FETCHED>(tile + first_fetched, op.cache, context, page, start + first_fetched, values);
    };
    int start = context.begin / PAGE_TOKENS * PAGE_TOKENS, page = page_at(start);
    fetch_tile(memory.keys, page, start, false);
    stage_queries(memory, op, task);
    await_copies();

    uint4 held[BANDS][SIZE / 16] = {};
    auto load_own = [&](int band, int step) {
        return load_band<SIZE>(memory.bands + first_query + band * BAND, step);
    };
    if constexpr (Memory::QUERIES_IN_REGISTERS)
        UNROLLED(band, BANDS) UNROLLED(step, SIZE / 16) held[band][step] = load_own(band, step);
    auto band_at = [&](int band, int step) {
        return Memory::QUERIES_IN_REGISTERS ? held[band][step] : load_own(band, step);
    };

    Running<SIZE> running[BANDS];
    const Query *queries = memory.queries + first_query;
#pragma unroll 1
    for (; start < context.end; start += POSITIONS) {
        int next = start + POSITIONS, next_page = page_at(next);
        int earliest = queries[0].position, latest = queries[BANDS * BAND - 1].position;
        bool busy = first_query < task.queries.count && start <= latest;
        bool plain = next <= earliest + 1 && start >= first_seen(op, latest) && !op.slopes.data;
        float scores[BANDS][POSITIONS / 8][4] = {};
        fetch_tile(memory.values, page, start, true);
        if (busy)
            multiply_keys<DTYPE, SIZE>(scores, band_at, memory.keys);
        await_copies();
        if (next < context.end)
            fetch_tile(memory.keys, next_page, next, false);
        if (busy) {
            if (plain) {
                UNROLLED(band, BANDS) score_plainly(scores[band], op);
            } else {
                UNROLLED(band, BANDS) {
                    score_with_mask(scores[band], op, queries + band * BAND, start, INT_MAX);
                }
            }
            UNROLLED(band, BANDS) soften(scores[band], running[band]);
            multiply_values<DTYPE>(running, scores, memory.values);
        }
        await_copies();
        page = next_page;
    }

    if (task.splits == 1)
        return put_bands<DTYPE>(memory, op, running, task.queries.count);
    UNROLLED(band, BANDS) {
        int first = first_query + band * BAND;
        put_parts(parts_of<SIZE>(work, blockIdx.x) + first, running[band], task.queries.count - first);
    }
}

/* The grid's x is as in attend_prefill. All the warps that have a task take turns along its queries. */
template <int SIZE> static __global__ void __launch_bounds__(THREADS) join_prefill(const PrefillWork work) {
    const Task task = find_task<SIZE>(work);
    const Part<SIZE> *parts = parts_of<SIZE>(work, blockIdx.x - task.split);
#pragma unroll 1
    for (int query = (task.split * JOINERS + blockIdx.y) * WARPS + threadIdx.x / WARP;
         query < task.queries.count; query += task.splits * JOINERS * WARPS) {
        Joined<SIZE> joined;
#pragma unroll 1
        for (int first = 0; first < task.used_splits; first += JOINED_AT_ONCE)
            join<JOINED_AT_ONCE, true>(joined, task.used_splits - first, [&](int i) {
                return parts + (first + i) * PrefillMemory<SIZE>::QUERIES + query;
            });
        put_output(work.op, find_query(work.op, task.sequence, task.heads, task.queries.begin + query),
                   joined);
    }
}

/* ---- Launching ---- */

struct PrefillVariant {
    Dtype dtype;
    int size, shared_bytes, task_queries, tile_positions;
    size_t part_bytes;
    void (*attend)(PrefillWork), (*join)(PrefillWork);

    template <Dtype DTYPE, int SIZE> static constexpr PrefillVariant of() {
        using Memory = PrefillMemory<SIZE>;
        return {DTYPE,
                SIZE,
                sizeof(Memory),
                Memory::QUERIES,
                Memory::POSITIONS,
                sizeof(Part<SIZE>),
                attend_prefill<DTYPE, SIZE>,
                join_prefill<SIZE>};
    }
};

static const PrefillVariant VARIANTS[] = ALL_VARIANTS(PrefillVariant);

cudaError_t attend_prefill_prepare(void) {
    return allow_shared_memory(VARIANTS);
}

/* Enough blocks to fill the GPU once, or up to BLOCKS_WANTED a multiprocessor while each has ample work. No
 * more than that many are splits, whatever the list. */
static int choose_share(const Queue *queue, const PrefillWork &work, const ListedSequence *prompts) {
    int64_t tiles = 0;
    for (int i = 0; i < work.list.count; i++)
        tiles += int64_t(tasks_of(work, prompts[i])) * tiles_of(work, prompts[i]);
    int64_t filling = CEIL_DIV(tiles, RESIDENT_BLOCKS * queue->multiprocessors);
    int64_t least = CEIL_DIV(tiles, BLOCKS_WANTED * queue->multiprocessors);
    return int(MAX(least, MIN(filling, AMPLE_TILES)));
}

cudaError_t launch_attend_prefill(const Queue *queue, AttentionList list, const ListedSequence *on_host,
                                  const Attention *op) {
    const PrefillVariant &variant = variant_for(VARIANTS, op);
    PrefillWork work = {list, *op, variant.task_queries, variant.tile_positions, 0, queue->scratch};
    work.share = choose_share(queue, work, on_host);
    int blocks = 0, blocks_with_parts = 0;
    for (int i = 0; i < list.count; i++) {
        int splits = splits_of(work, on_host[i]);
        blocks += tasks_of(work, on_host[i]) * splits;
        if (splits > 1)
            blocks_with_parts = blocks;
    }
    variant.attend<<<blocks, THREADS, variant.shared_bytes, queue->stream>>>(work);
    if (blocks_with_parts > 0)
        variant.join<<<dim3(blocks_with_parts, JOINERS), THREADS, 0, queue->stream>>>(work);
    return cudaGetLastError();
}

size_t attend_prefill_scratch_bytes(const Queue *queue) {
    size_t most = 0;
    for (const PrefillVariant &variant : VARIANTS)
        most = MAX(most, variant.task_queries * variant.part_bytes);
    return most * BLOCKS_WANTED * queue->multiprocessors;
}
