/* Attention over cached entries, on tensor cores, with a softmax that is kept up to date as tiles go by. A
 * tile is read once, serves as keys and as values, and is multiplied while the next is fetched.
 *
 * An entry is too wide for one warp's registers. So a team of warps shares 16 queries, and each warp has one
 * slice of the channels, both of the queries and of the output. They add up their parts of the scores in
 * shared memory. A block has one or two teams, whose queries are heads of one row or, unless the rows have
 * their own choices, of several.
 *
 * The runs' tiles are dealt out in equal shares. A second kernel joins the parts of the runs that were cut.
 */
#include "kernels/cuda/device/entries.cuh"
#include "kernels/cuda/device/functions.cuh"
#include "kernels/cuda/device/shares.cuh"

enum {
    TEAM_QUERIES = 16,
    GOOD_SHARE_TILES = 4, /* for a share's part of the output is about as large as one tile */
    RESIDENT_BLOCKS = 2, /* the most that a multiprocessor has shared memory for, with real models' entries */
    JOIN_THREADS = 256,
};

/* A block's shared memory, for SLICES slices of 16 × STEPS channels. The 8 spare elements of a row keep
 * ldmatrix free of bank conflicts. */
template <int STEPS_, int SLICES_> struct Tiles {
    static constexpr int STEPS = STEPS_, SLICES = SLICES_, SIZE = 16 * STEPS * SLICES;
    static constexpr int TEAMS = SLICES <= 4 ? 2 : 1, ENTRIES = TEAMS * TEAM_QUERIES;
    using Row = uint16_t[SIZE + 8];
    Row tiles[2][ENTRIES]; /* the queries and the output pass through them too */
    float4 scores[TEAMS * SLICES][ENTRIES / 8][WARP];
};

extern __shared__ uint4 shared_memory[];

/* A run, and the shares that it lies in. */
struct Cut {
    int job;
    Range shares;
};

/* How the work is cut. An item is a block's queries, and each run has room for `run_items`. Those go through
 * a share side by side, so that all but one find each tile in L2. */
struct Layout {
    int first_run, run_items, item_queries, tile_entries;
    Dealing dealing; /* whose jobs are the runs */
    Cut *cuts;       /* one for each run or, if those are more, for the last that begins in each share */
    /* For each part: its largest score and its total, and its undivided output. */
    float2 *weights;
    float *outputs;
    int output_stride;
};

/* Places in a list of entries: the recent ones, the distant ones, or a row's choice. */
struct Span {
    int begin, end;
};

struct Item {
    int first, count; /* its queries, counting as in [rows][heads] */
    StepRow row;      /* the first one's */
    const float *chosen;
    Span recent, distant; /* that any of them sees */
    int recent_tiles, tiles;
};

DEVICE Span recent_span(const EntryAttention &op, int position) {
    return op.recent.rows.data ? Span{max(position + 1 - op.window, 0), position + 1} : Span{};
}

DEVICE bool has_choice(const EntryAttention &op, int position) {
    return op.chosen.data && entries_at(op.distant, position) > op.chosen.columns;
}

DEVICE int distant_count(const EntryAttention &op, int position) {
    return !op.distant.rows.data      ? 0
           : has_choice(op, position) ? op.chosen.columns
                                      : entries_at(op.distant, position);
}

/* The most that any of a run's items has, or for a prompt perhaps a few more. */
template <int ENTRIES> DEVICE int run_tiles(const StepView &step, const EntryAttention &op, Range run) {
    int first = step.rows[run.begin].position, last = first + run.count - 1;
    int recent = recent_span(op, last).end - recent_span(op, first).begin;
    return max(CEIL_DIV(recent, ENTRIES) + CEIL_DIV(distant_count(op, last), ENTRIES), 1);
}

/* It has no queries if the run does not need it. */
DEVICE Item find_item(const StepView &step, const EntryAttention &op, const Layout &layout, int job,
                      int place) {
    Range run = step.runs[layout.first_run + job];
    int first = place * layout.item_queries, end = run.count * op.heads;
    Item item = {.row = step.rows[run.begin]};
    if (has_choice(op, item.row.position + run.count - 1)) {
        int parts = CEIL_DIV(op.heads, layout.item_queries);
        first = place / parts * op.heads + place % parts * layout.item_queries;
        end = min(end, (place / parts + 1) * op.heads);
    }
    item.first = run.begin * op.heads + first;
    item.count = min(end - first, layout.item_queries);
    int last_position = item.row.position + (first + item.count - 1) / op.heads;
    item.row.position += first / op.heads;
    if (has_choice(op, item.row.position))
        item.chosen = element<float>(op.chosen, item.first / op.heads, 0);
    item.recent = {recent_span(op, item.row.position).begin, recent_span(op, last_position).end};
    item.distant = {0, distant_count(op, last_position)};
    item.recent_tiles = CEIL_DIV(item.recent.end - item.recent.begin, layout.tile_entries);
    item.tiles = item.recent_tiles + CEIL_DIV(item.distant.end, layout.tile_entries);
    return item;
}

/* The place of a tile's first entry in its list. */
template <int ENTRIES> DEVICE int first_place(const Item &item, int tile) {
    return tile < item.recent_tiles ? item.recent.begin + tile * ENTRIES
                                    : (tile - item.recent_tiles) * ENTRIES;
}

enum { NO_ENTRY = -1, BAD_CHOICE = -2 };

/* The row in its cache of the tile's entry that has the lane's number. */
template <int ENTRIES>
DEVICE int locate(const StepView &step, const EntryAttention &op, const Item &item, int tile) {
    int place = first_place<ENTRIES>(item, tile) + threadIdx.x % ENTRIES;
    if (tile < item.recent_tiles)
        return place < item.recent.end
                   ? find_entry(op.recent, page_table(step, item.row, op.recent.kind), place)
                   : NO_ENTRY;
    if (place >= item.distant.end)
        return NO_ENTRY;
    if (item.chosen) {
        float number = item.chosen[place];
        if (!(number >= 0 && number < entries_at(op.distant, item.row.position)))
            return BAD_CHOICE;
        place = (int)number;
    }
    return find_entry(op.distant, page_table(step, item.row, op.distant.kind), place);
}

/* A warp copies an entry at a time. A page may hold another request's leftovers, even NaN, so entries that do
 * not exist become zeros. */
template <typename Shape> DEVICE void fetch(typename Shape::Row *tile, const Rows &cache, int located) {
    for (int entry = threadIdx.x / WARP; entry < Shape::ENTRIES; entry += blockDim.x / WARP) {
        int row = __shfl_sync(~0u, located, entry);
        UNROLLED(i, CEIL_DIV(Shape::SIZE / 8, WARP)) {
            int channel = (i * WARP + threadIdx.x % WARP) * 8;
            bool wanted = row >= 0 && channel < cache.stride;
            if (channel < Shape::SIZE)
                copy_async(&tile[entry][channel],
                           wanted ? element<uint16_t>(cache, row, channel) : cache.data, wanted);
        }
    }
}

template <typename Shape>
DEVICE void stage_queries(typename Shape::Row *out, const EntryAttention &op, const Item &item) {
    for (int i = threadIdx.x; i < ROUND_UP(item.count, TEAM_QUERIES) * (Shape::SIZE / 8); i += blockDim.x) {
        int query = i / (Shape::SIZE / 8), channel = i % (Shape::SIZE / 8) * 8, number = item.first + query;
        stage_eight(&out[query][channel], op.queries, number / op.heads,
                    number % op.heads * op.size + channel, query < item.count ? op.size - channel : 0);
    }
}

/* A lane's share of its warp's slice of 16 queries: two of them, q and q + 8, as mma lays out sums. */
template <typename Shape> struct Running {
    static constexpr int STEPS = Shape::STEPS, COUNT = Shape::ENTRIES / 8;
    using Tile = const typename Shape::Row *;

    int channel; /* the slice's first */
    uint4 queries[STEPS];
    float largest[2] = {NO_SCORE, NO_SCORE};
    float total[2] = {}; /* of the lane's own weights, until the end */
    float output[2 * STEPS][4] = {};

    template <Dtype DTYPE> __device__ void multiply_keys(float (&scores)[COUNT][4], Tile tile) const {
        int lane = threadIdx.x % WARP;
        UNROLLED(step, STEPS) UNROLLED(n, COUNT / 2) {
            uint4 key = load_tiles<false>(
                &tile[16 * n + lane / 16 * 8 + lane % 8][channel + 16 * step + lane / 8 % 2 * 8]);
            mma<DTYPE>(scores[2 * n], queries[step], key.x, key.y);
            mma<DTYPE>(scores[2 * n + 1], queries[step], key.z, key.w);
        }
    }

    /* Turns one query's products into weights, and rescales what came before. `seen` counts from the tile. */
    __device__ void soften(float (&scores)[COUNT][4], int half, Span seen, float scale) {
        float before = largest[half];
        UNROLLED(n, COUNT) UNROLLED(i, 2) {
            float &score = scores[n][2 * half + i];
            int place = 8 * n + threadIdx.x % 4 * 2 + i;
            float zero_if_finite = score - score; /* for an overflow to -∞ must not pass for a mask */
            score = place >= seen.begin && place < seen.end ? score * scale + zero_if_finite : -INFINITY;
            largest[half] = fmaxf(largest[half], score);
        }
        largest[half] = lanes_reduce<4>(largest[half], Largest());
        float shrink = power_of_two(before - largest[half]);
        total[half] *= shrink;
        UNROLLED(n, COUNT) UNROLLED(i, 2) {
            float &score = scores[n][2 * half + i];
            score = power_of_two(score - largest[half]);
            total[half] += score;
        }
        UNROLLED(n, 2 * STEPS) UNROLLED(i, 2) output[n][2 * half + i] *= shrink;
    }

    template <Dtype DTYPE> __device__ void multiply_values(const float (&weights)[COUNT][4], Tile tile) {
        int lane = threadIdx.x % WARP;
        UNROLLED(n, COUNT / 2) {
            const float *left = weights[2 * n], *right = weights[2 * n + 1];
            uint4 weight = pack_eight(
                DTYPE, {{left[0], left[1], left[2], left[3], right[0], right[1], right[2], right[3]}});
            UNROLLED(step, STEPS) {
                uint4 value =
                    load_tiles<true>(&tile[16 * n + lane % 16][channel + 16 * step + lane / 16 * 8]);
                mma<DTYPE>(output[2 * step], weight, value.x, value.y);
                mma<DTYPE>(output[2 * step + 1], weight, value.z, value.w);
            }
        }
    }
};

/* Every warp of a team ends with the same sums. */
template <typename Shape> DEVICE void add_slices(float (&scores)[Shape::ENTRIES / 8][4], Shape &shared) {
    int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, leader = warp / Shape::SLICES * Shape::SLICES;
    UNROLLED(n, Shape::ENTRIES / 8) {
        shared.scores[warp][n][lane] = make_float4(scores[n][0], scores[n][1], scores[n][2], scores[n][3]);
    }
    __syncthreads();
    UNROLLED(n, Shape::ENTRIES / 8) {
        float4 sum = {};
        UNROLLED(slice, Shape::SLICES) sum = sum + shared.scores[leader + slice][n][lane];
        scores[n][0] = sum.x, scores[n][1] = sum.y, scores[n][2] = sum.z, scores[n][3] = sum.w;
    }
}

/* An entry that a query must not see yet gets a weight of 0, and that times NaN would spoil it. So once they
 * have served as keys, such entries lose what is not finite. The queries that do see them have NaN scores. */
template <typename Shape> DEVICE void clear_overflows(typename Shape::Row *tile, Span entries, Dtype dtype) {
    __syncthreads();
    for (int i = entries.begin * (Shape::SIZE / 2) + threadIdx.x; i < entries.end * (Shape::SIZE / 2);
         i += blockDim.x) {
        uint32_t &word = reinterpret_cast<uint32_t *>(tile[i / (Shape::SIZE / 2)])[i % (Shape::SIZE / 2)];
        float2 two = unpack(dtype, word);
        if (!isfinite(two.x) || !isfinite(two.y))
            word = 0;
    }
    __syncthreads();
}

/* What the sink of a query's head adds to a total whose weights are relative to the `largest` score. */
DEVICE float sink_weight(const EntryAttention &op, int query, float largest) {
    return op.sinks.data ? exp2f(*element<float>(op.sinks, 0, query % op.heads) * LOG2_E - largest) : 0;
}

DEVICE uint16_t *output_of(const EntryAttention &op, int query) {
    return element<uint16_t>(op.output, query / op.heads, query % op.heads * op.value_size);
}

/* Through shared memory, so that the output is written in whole lines. `query` is the lane's first. */
template <typename Shape>
DEVICE void store_whole(const Running<Shape> &running, typename Shape::Row *staged, const EntryAttention &op,
                        const Item &item, int query) {
    int lane = threadIdx.x % WARP;
    __syncthreads();
    UNROLLED(half, 2) {
        int own = query + 8 * half;
        float inverse = 1 / (running.total[half] + sink_weight(op, item.first + own, running.largest[half]));
        UNROLLED(n, 2 * Shape::STEPS) {
            *reinterpret_cast<uint32_t *>(&staged[own][running.channel + 8 * n + lane % 4 * 2]) =
                pack(op.output.dtype, running.output[n][2 * half] * inverse,
                     running.output[n][2 * half + 1] * inverse);
        }
    }
    __syncthreads();
    for (int i = threadIdx.x / WARP; i < item.count; i += blockDim.x / WARP) {
        uint16_t *out = output_of(op, item.first + i);
        if (op.value_size % 8 == 0)
            for (int channel = 8 * lane; channel < op.value_size; channel += 8 * WARP)
                *reinterpret_cast<uint4 *>(out + channel) = *reinterpret_cast<uint4 *>(&staged[i][channel]);
        else
            for (int channel = lane; channel < op.value_size; channel += WARP)
                out[channel] = staged[i][channel];
    }
}

/* A part is one query's result from one share. A share has at most two runs that are cut: one that it begins,
 * and one that it carries on. `query` counts through a run's items. */
DEVICE size_t part_number(const Layout &layout, int query, int share, bool begins_run) {
    return ((size_t)query * 2 + begins_run) * layout.dealing.shares + share;
}

template <typename Shape>
DEVICE void store_part(const Running<Shape> &running, const Layout &layout, const Item &item, int query,
                       bool begins_run) {
    UNROLLED(half, 2) {
        if (query + 8 * half >= item.count)
            break;
        size_t part =
            part_number(layout, blockIdx.x * layout.item_queries + query + 8 * half, blockIdx.y, begins_run);
        if (running.channel == 0 && threadIdx.x % 4 == 0)
            layout.weights[part] = make_float2(running.largest[half], running.total[half]);
        UNROLLED(n, 2 * Shape::STEPS) {
            int channel = running.channel + 8 * n + threadIdx.x % 4 * 2;
            if (channel < layout.output_stride)
                *reinterpret_cast<float2 *>(layout.outputs + part * layout.output_stride + channel) =
                    make_float2(running.output[n][2 * half], running.output[n][2 * half + 1]);
        }
    }
}

/* What a position sees of the list that a tile is from, counting from the tile's first entry. */
template <int ENTRIES>
DEVICE Span seen_in_tile(const EntryAttention &op, const Item &item, int tile, int position) {
    Span seen = tile < item.recent_tiles ? recent_span(op, position)
                : item.chosen            ? item.distant
                                         : Span{0, entries_at(op.distant, position)};
    int first = first_place<ENTRIES>(item, tile);
    return {seen.begin - first, seen.end - first};
}

template <typename Shape>
DEVICE void attend_portion(const StepView &step, const EntryAttention &op, const Layout &layout,
                           const Item &item, const Portion &portion) {
    constexpr int ENTRIES = Shape::ENTRIES;
    Shape &shared = *reinterpret_cast<Shape *>(shared_memory);
    int begin = portion.begin, end = min(portion.end, item.tiles);
    int lane = threadIdx.x % WARP, team_begin = threadIdx.x / WARP / Shape::SLICES * TEAM_QUERIES;
    auto position_of = [&](int query) {
        return item.row.position + (item.first % op.heads + query) / op.heads;
    };
    int query = team_begin + lane / 4, last_position = position_of(item.count - 1);
    const int positions[] = {position_of(query), position_of(query + 8)};

    /* A tile is located a turn before it is fetched, so that no copy waits for the page table. */
    int located = locate<ENTRIES>(step, op, item, begin);
    bool broken = false;
    auto fetch_next = [&](int tile) {
        if (tile >= end)
            return;
        broken |= located == BAD_CHOICE;
        const Rows cache = tile < item.recent_tiles ? op.recent.rows : op.distant.rows;
        fetch<Shape>(shared.tiles[(tile - begin) % 2], cache, located);
        located = locate<ENTRIES>(step, op, item, tile + 1);
    };
    stage_queries<Shape>(shared.tiles[1], op, item);
    fetch_next(begin);
    await_copies();
    bool busy = team_begin < item.count;
    Running<Shape> running = {int(threadIdx.x / WARP % Shape::SLICES * 16 * Shape::STEPS)};
    if (busy)
        UNROLLED(s, Shape::STEPS) {
            running.queries[s] = load_tiles<false>(
                &shared.tiles[1][team_begin + lane % 16][running.channel + 16 * s + lane / 16 * 8]);
        }

    for (int tile = begin; tile < end; tile++) {
        typename Shape::Row *entries = shared.tiles[(tile - begin) % 2];
        float scores[ENTRIES / 8][4] = {};
        await_copies();
        fetch_next(tile + 1);
        if (busy)
            IN_DTYPE(op.queries.dtype, running.template multiply_keys<DTYPE>(scores, entries));
        if constexpr (Shape::SLICES > 1)
            add_slices(scores, shared);
        if (last_position > item.row.position) {
            Span ahead = {max(seen_in_tile<ENTRIES>(op, item, tile, item.row.position).end, 0),
                          min(seen_in_tile<ENTRIES>(op, item, tile, last_position).end, ENTRIES)};
            if (ahead.begin < ahead.end)
                clear_overflows<Shape>(entries, ahead, op.queries.dtype);
        }
        if (!busy)
            continue;
        UNROLLED(half, 2) {
            running.soften(scores, half, seen_in_tile<ENTRIES>(op, item, tile, positions[half]),
                           op.scale * LOG2_E);
        }
        IN_DTYPE(op.queries.dtype, running.template multiply_values<DTYPE>(scores, entries));
    }
    float zero_if_sound = __any_sync(~0u, broken) ? NAN : 0;
    UNROLLED(half, 2) running.total[half] = lanes_reduce<4>(running.total[half], Sum()) + zero_if_sound;
    if (portion.shares == 1)
        store_whole(running, shared.tiles[0], op, item, query);
    else
        store_part(running, layout, item, query, portion.begin == 0);
    __syncthreads(); /* for the next portion takes over the tiles */
}

/* The grid is [a run's item][share]. */
template <typename Shape>
static __global__ void __launch_bounds__(Shape::TEAMS *Shape::SLICES *WARP)
    attend_entries(StepView step, const EntryAttention op, const Layout layout) {
    int share = blockIdx.y;
    bool lists_cuts = blockIdx.x == 0 && threadIdx.x == 0,
         by_share = layout.dealing.jobs > layout.dealing.shares;
    if (lists_cuts && by_share)
        layout.cuts[share] = {};
    auto tiles_of = [&](int job) {
        return run_tiles<Shape::ENTRIES>(step, op, step.runs[layout.first_run + job]);
    };
    take_share(layout.dealing, share, tiles_of, [&](const Portion &portion) {
        if (lists_cuts && portion.begin == 0)
            layout.cuts[by_share ? share : portion.job] = {portion.job, {share, portion.shares}};
        const Item item = find_item(step, op, layout, portion.job, blockIdx.x);
        if (item.count > 0)
            attend_portion<Shape>(step, op, layout, item, portion);
    });
}

/* The grid is [a run's query][cut][channels]. A thread adds up four channels, and `width` threads lie across
 * the block's. The rest take turns with them along the parts. */
static __global__ void __launch_bounds__(JOIN_THREADS)
    join_parts(StepView step, const EntryAttention op, const Layout layout, int width) {
    __shared__ float4 sums[JOIN_THREADS];
    const Cut cut = layout.cuts[blockIdx.y];
    if (cut.shares.count <= 1)
        return;
    const Item item = find_item(step, op, layout, cut.job, blockIdx.x / layout.item_queries);
    int query = item.first + blockIdx.x % layout.item_queries, parts = cut.shares.count;
    if (query >= item.first + item.count)
        return;
    auto part = [&](int i) { return part_number(layout, blockIdx.x, cut.shares.begin + i, i == 0); };

    float largest = NO_SCORE, total = 0;
#pragma unroll 4
    for (int i = threadIdx.x % WARP; i < parts; i += WARP)
        largest = fmaxf(largest, layout.weights[part(i)].x);
    largest = lanes_reduce<WARP>(largest, Largest());
    for (int i = threadIdx.x % WARP; i < parts; i += WARP) {
        float2 weight = layout.weights[part(i)];
        total += weight.y * power_of_two(weight.x - largest);
    }
    total = lanes_reduce<WARP>(total, Sum()) + sink_weight(op, query, largest);

    int channel = 4 * (blockIdx.z * width + threadIdx.x % width), turns = blockDim.x / width;
    const Rows outputs = {layout.outputs, DTYPE_FP32, 0, layout.output_stride};
    float4 sum = {};
    if (channel < op.value_size) {
#pragma unroll 8
        for (int i = threadIdx.x / width; i < parts; i += turns)
            sum = sum + load_floats(outputs, part(i), channel) *
                            splat(power_of_two(layout.weights[part(i)].x - largest));
    }
    sums[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x >= width || channel >= op.value_size)
        return;
    for (int turn = 1; turn < turns; turn++)
        sum = sum + sums[turn * width + threadIdx.x];
    sum = sum * splat(1 / total);
    const Rows out = {output_of(op, query), op.output.dtype};
    const float four[] = {sum.x, sum.y, sum.z, sum.w};
    if (op.value_size % 4 == 0)
        store_four(out, 0, channel, sum);
    else
        UNROLLED(i, 4) if (channel + i < op.value_size) store_one(out, 0, channel + i, four[i]);
}

struct Variant {
    int size, slices, teams, shared_bytes;
    void (*kernel)(StepView, EntryAttention, Layout);
};

template <typename Shape>
constexpr Variant VARIANT = {Shape::SIZE, Shape::SLICES, Shape::TEAMS, sizeof(Shape), attend_entries<Shape>};

/* For entries of up to 64, 320, 512, 576 and 1,024 channels. Each fits the shared memory of every GPU. */
static const Variant VARIANTS[] = {VARIANT<Tiles<4, 1>>, VARIANT<Tiles<5, 4>>, VARIANT<Tiles<8, 4>>,
                                   VARIANT<Tiles<9, 4>>, VARIANT<Tiles<8, 8>>};
static_assert(Tiles<8, 8>::SIZE == MAX_ENTRY_SIZE);

cudaError_t entry_attention_prepare(void) {
    cudaError_t status = cudaSuccess;
    for (const Variant &variant : VARIANTS)
        status = status ? status
                        : cudaFuncSetAttribute(variant.kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                               variant.shared_bytes);
    return status;
}

/* Of a launch that has several shares. */
static int most_blocks(const Queue *queue) {
    return RESIDENT_BLOCKS * queue->multiprocessors;
}

/* A block has at most two teams, and two runs that are cut. */
static size_t most_parts(const Queue *queue) {
    return (size_t)most_blocks(queue) * 2 * TEAM_QUERIES * 2;
}

size_t entry_attention_scratch_bytes(const Queue *queue) {
    return most_parts(queue) * (MAX_ENTRY_SIZE * sizeof(float) + sizeof(float2)) +
           most_blocks(queue) * sizeof(Cut);
}

/* The fewer the queries, the more parts each may have. So they get narrower blocks, and more of them. */
static void launch_join(const Queue *queue, StepView step, const EntryAttention *op, const Layout &layout) {
    enum { WIDEST = JOIN_THREADS / 2, NARROWEST = 8, ENOUGH_BLOCKS = 8 /* for each multiprocessor */ };
    dim3 grid(layout.run_items * layout.item_queries, MIN(layout.dealing.jobs, layout.dealing.shares));
    int fours = layout.output_stride / 4, width = WIDEST, enough = ENOUGH_BLOCKS * queue->multiprocessors;
    while (width > NARROWEST &&
           (width / 2 >= fours || (int)(grid.x * grid.y) * CEIL_DIV(fours, width) < enough))
        width /= 2;
    grid.z = CEIL_DIV(fours, width);
    join_parts<<<grid, threads_for(width * layout.dealing.shares, JOIN_THREADS), 0, queue->stream>>>(
        step, *op, layout, width);
}

cudaError_t launch_attend_entries(const Queue *queue, StepView step, Range runs, int run_rows,
                                  const EntryAttention *op) {
    const Variant *variant = VARIANTS;
    while (variant->size < op->size)
        variant++;
    int together = op->chosen.data ? 1 : run_rows; /* rows that may share a block */
    int teams = MIN(CEIL_DIV(together * op->heads, TEAM_QUERIES), variant->teams);
    Layout layout = {.first_run = runs.begin,
                     .run_items = run_rows / together * CEIL_DIV(together * op->heads, teams * TEAM_QUERIES),
                     .item_queries = teams * TEAM_QUERIES,
                     .tile_entries = variant->teams * TEAM_QUERIES,
                     .outputs = static_cast<float *>(queue->scratch),
                     .output_stride = ROUND_UP(op->value_size, 4)};
    layout.weights = reinterpret_cast<float2 *>(layout.outputs + most_parts(queue) * MAX_ENTRY_SIZE);
    layout.cuts = reinterpret_cast<Cut *>(layout.weights + most_parts(queue));
    int most_turns = CEIL_DIV(op->most_seen, layout.tile_entries) + 2; /* with a second list, and the gap */
    int useful = runs.count * (op->most_seen > layout.tile_entries ? most_turns : 1);
    int shares = MAX(MIN(most_blocks(queue) / layout.run_items, useful), 1);
    layout.dealing = {runs.count, shares, GOOD_SHARE_TILES,
                      CEIL_DIV(queue->multiprocessors, layout.run_items)};
    variant->kernel<<<dim3(layout.run_items, shares), teams * variant->slices * WARP, variant->shared_bytes,
                      queue->stream>>>(step, *op, layout);
    if (shares > 1)
        launch_join(queue, step, op, layout);
    return cudaGetLastError();
}
