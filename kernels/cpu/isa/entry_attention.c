/* The kernels that score cached entries: attention, and the indexer's.
 *
 * Many heads read each entry, so here it is the queries that lie across the lanes, and an entry's channels
 * are broadcast to them. The cache thus needs no order but an entry to a row, from which a choice is cheap to
 * gather, and the same row serves as key and as value. A softmax also stays within its lane.
 *
 * Attention makes one pass, a block of entries at a time, and rescales its sums when a block raises the
 * largest score. Blocks begin at multiples of ENTRY_BLOCK, and an entry that a query does not see adds
 * exactly 0. So which queries share a task changes no bit. */
#include "kernels/cpu/isa/entries.h"
#include "kernels/cpu/isa/functions.h"
#include "kernels/cpu/isa/isa.h"
#include "kernels/cpu/isa/tile.h"

#include <float.h>

enum {
    TASK_PANELS = ENTRY_QUERIES / LANES,
    TILE_PANELS = MIN(FLOAT_TILE_PANELS(MAX_TILE_ROWS), TASK_PANELS),
    ENTRIES_AHEAD = 2, /* of prefetching */
};

/* Up to ENTRY_BLOCK entries in fp32. Rows up to a whole tile's are zero. */
typedef struct {
    float *rows;
    int stride; /* a vector more than an entry, so that one channel's rows do not all fall in one set of the
                   cache */
    int size, count;
} EntryBlock;

static EntryBlock block_in(float *scratch, int size) {
    return (EntryBlock){.rows = scratch, .stride = ROUND_UP(size, LANES) + LANES, .size = size};
}

/* Takes the entries at these places in `numbers` or, if that is NULL, those with these numbers. */
static void widen_entries(EntryBlock *block, const EntryCache *cache, const RowRun *run, const float *numbers,
                          Range places, int end) {
    size_t element_size = cache->rows->element_size;
    block->count = places.count;
    for (int i = 0; i < places.count; i++) {
        int place = places.begin + i, later = MIN(place + ENTRIES_AHEAD, end - 1);
        const char *entry = entry_at(cache, run, numbers ? (int)numbers[place] : place);
        const char *ahead = entry_at(cache, run, numbers ? (int)numbers[later] : later);
        for (int channel = 0; channel < block->size; channel += LANES) {
            __builtin_prefetch(ahead + (size_t)channel * element_size);
            lanes_store(block->rows + i * block->stride + channel, entry_load(cache, entry, channel));
        }
    }
    int unused = ROUND_UP(places.count, MAX_TILE_ROWS) - places.count;
    memset(block->rows + places.count * block->stride, 0, (size_t)(unused * block->stride) * sizeof(float));
}

/* Puts a query in a lane of the panels, which are [panel][channel][16]. */
static void put_query(float *panels, int size, int number, const float *query) {
    float *lane = panels + number / LANES * size * LANES + number % LANES;
    for (int channel = 0; channel < size; channel++)
        lane[channel * LANES] = query ? query[channel] : 0;
}

typedef Lanes BlockScores[ENTRY_BLOCK];

INLINE void multiply_keys(const float *queries, const EntryBlock *block, BlockScores *out, int panels) {
    const int rows = MAX_TILE_ROWS;
    const char *weights[MAX_TILE_PANELS];
    FOR_PANELS(p) weights[p] = (const char *)(queries + p * block->size * LANES);
    for (int first = 0; first < block->count; first += rows) {
        const float *inputs[MAX_TILE_ROWS];
        FOR_ROWS(r) inputs[r] = block->rows + (first + r) * block->stride;
        TileSums sums;
        tile_clear(sums, panels, rows);
        tile_accumulate(sums, weights, NULL, inputs, 0, block->size, panels, rows, DTYPE_FP32);
        FOR_PANELS(p) FOR_ROWS(r) out[p][first + r] = sums[p][r];
    }
}

/* For up to TASK_PANELS panels. */
static void score_block(const float *queries, int panels, const EntryBlock *block, BlockScores *out) {
    if (panels == TILE_PANELS) {
        multiply_keys(queries, block, out, TILE_PANELS);
        return;
    }
    for (int p = 0; p < panels; p++)
        multiply_keys(queries + p * block->size * LANES, block, out + p, 1);
}

/* ---- The indexer ---- */

void KERNEL(score_keys)(const ChooseOp *op, int row, const RowRun *at, Range keys, float *scratch,
                        float *scores) {
    int size = op->keys.rows->columns, panels = CEIL_DIV(op->heads, LANES), end = keys.begin + keys.count;
    float *queries = scratch, weights[MAX_INDEX_HEADS] = {0};
    EntryBlock block = block_in(queries + panels * size * LANES, size);
    for (int head = 0; head < panels * LANES; head++)
        put_query(queries, size, head,
                  head < op->heads ? buffer_floats(op->queries, row) + head * size : NULL);
    for (int head = 0; head < op->heads; head++)
        weights[head] = *head_floats(op->weights, row, head);

    for (int first = keys.begin; first < end; first += ENTRY_BLOCK) {
        widen_entries(&block, &op->keys, at, NULL, (Range){first, MIN(ENTRY_BLOCK, end - first)}, end);
        BlockScores products[MAX_INDEX_HEADS / LANES];
        for (int p = 0; p < panels; p += TASK_PANELS)
            score_block(queries + p * size * LANES, MIN(TASK_PANELS, panels - p), &block, products + p);
        for (int i = 0; i < block.count; i++) {
            Lanes sum = lanes_set(0);
            for (int p = 0; p < panels; p++)
                sum =
                    lanes_fma(lanes_max(lanes_set(0), products[p][i]), lanes_load(weights + p * LANES), sum);
            scores[first + i] = lanes_sum(sum);
        }
    }
}

/* ---- Attention ---- */

typedef struct {
    Lanes largest[TASK_PANELS], totals[TASK_PANELS]; /* of each query's scores and weights so far */
    const AttendEntriesOp *op;
    const RowRun *run;
    float *queries;
    float *sums; /* [panel][sum_channels][16] */
    int panels, sum_channels;
    EntryBlock block;
    /* The places that each query sees in the list of entries in hand: */
    float begins[ENTRY_QUERIES], ends[ENTRY_QUERIES];
} Task;

/* Turns a panel's scores for the block, whose first place is given, into weights. Returns what the sums so
 * far must be multiplied by. */
static Lanes weigh_block(Task *task, int p, int first, Lanes *scores) {
    Lanes begin = lanes_load(task->begins + p * LANES), end = lanes_load(task->ends + p * LANES);
    Lanes unseen = lanes_set(-INFINITY), scale = lanes_set(task->op->scale), largest = task->largest[p];
    for (int i = 0; i < task->block.count; i++) {
        Lanes place = lanes_set((float)(first + i));
        Lanes score = lanes_if_less(place, end, lanes_multiply(scores[i], scale), unseen);
        scores[i] = lanes_if_less(place, begin, unseen, score);
        largest = lanes_max(scores[i], largest);
    }
    Lanes kept = lanes_exp(lanes_subtract(task->largest[p], largest));
    Lanes total = lanes_multiply(task->totals[p], kept);
    for (int i = 0; i < task->block.count; i++) {
        scores[i] = lanes_exp(lanes_subtract(scores[i], largest));
        total = lanes_add(total, scores[i]);
    }
    task->largest[p] = largest;
    task->totals[p] = total;
    return kept;
}

/* A tile's rows are channels here. The last may reach into the block's padding, and those sums are never
 * read. */
INLINE void multiply_values(const Task *task, float *all_sums, BlockScores *weights, const Lanes *kept,
                            int panels) {
    const int rows = MAX_TILE_ROWS;
    const EntryBlock *block = &task->block;
    for (int channel = 0; channel < task->sum_channels; channel += rows) {
        float *at[MAX_TILE_PANELS];
        TileSums sums;
        FOR_PANELS(p) at[p] = all_sums + (p * task->sum_channels + channel) * LANES;
        FOR_PANELS(p) FOR_ROWS(r) sums[p][r] = lanes_multiply(lanes_load(at[p] + r * LANES), kept[p]);
        const float *values = block->rows + channel;
        for (int i = 0; i < block->count; i++, values += block->stride) {
            Lanes loaded[MAX_TILE_PANELS];
            FOR_PANELS(p) loaded[p] = weights[p][i];
            FOR_ROWS(r) {
                Lanes value = lanes_set(values[r]);
                FOR_PANELS(p) sums[p][r] = lanes_fma(loaded[p], value, sums[p][r]);
            }
        }
        FOR_PANELS(p) FOR_ROWS(r) lanes_store(at[p] + r * LANES, sums[p][r]);
    }
}

static void add_block(Task *task, int first) {
    BlockScores weights[TASK_PANELS];
    Lanes kept[TASK_PANELS];
    score_block(task->queries, task->panels, &task->block, weights);
    for (int p = 0; p < task->panels; p++)
        kept[p] = weigh_block(task, p, first, weights[p]);
    if (task->panels == TILE_PANELS) {
        multiply_values(task, task->sums, weights, kept, TILE_PANELS);
        return;
    }
    for (int p = 0; p < task->panels; p++)
        multiply_values(task, task->sums + p * task->sum_channels * LANES, weights + p, kept + p, 1);
}

/* The first query begins first, and the last ends last. */
static void add_entries(Task *task, const EntryCache *cache, const float *numbers, int queries) {
    int end = (int)task->ends[queries - 1];
    for (int first = (int)task->begins[0]; first < end; first += task->block.count) {
        int count = MIN(ENTRY_BLOCK - first % ENTRY_BLOCK, end - first);
        widen_entries(&task->block, cache, task->run, numbers, (Range){first, count}, end);
        add_block(task, first);
    }
}

static bool names_entries(const float *numbers, int count, int entries) {
    bool all = true;
    for (int i = 0; i < count; i++)
        all &= numbers[i] >= 0 && numbers[i] < (float)entries;
    return all;
}

static int position_of(const Task *task, int query) {
    return task->run->position + query / task->op->heads;
}

static void add_recent_entries(Task *task, Range queries) {
    for (int i = 0; i < queries.count; i++) {
        int end = position_of(task, queries.begin + i) + 1;
        task->begins[i] = (float)MAX(end - task->op->window, 0);
        task->ends[i] = (float)end;
    }
    add_entries(task, &task->op->recent, NULL, queries.count);
}

static void add_distant_entries(Task *task, Range queries) {
    const AttendEntriesOp *op = task->op;
    int position = position_of(task, queries.begin), row = task->run->rows.begin + queries.begin / op->heads;
    const float *chosen = has_choice(op, position) ? buffer_floats(op->chosen, row) : NULL;
    if (chosen && !names_entries(chosen, op->chosen->columns, entries_at(&op->distant, position))) {
        for (int p = 0; p < task->panels; p++)
            task->totals[p] = lanes_set(NAN);
        return;
    }
    for (int i = 0; i < queries.count; i++) {
        task->begins[i] = 0;
        task->ends[i] = (float)(chosen ? op->chosen->columns
                                       : entries_at(&op->distant, position_of(task, queries.begin + i)));
    }
    add_entries(task, &op->distant, chosen, queries.count);
}

/* A sink is a score that is already in the softmax. Without one, the largest so far must still be finite. */
static void begin_task(Task *task, Range queries) {
    const AttendEntriesOp *op = task->op;
    int size = task->block.size;
    float sinks[ENTRY_QUERIES] = {0};
    for (int i = 0; i < task->panels * LANES; i++) {
        int row = task->run->rows.begin + (queries.begin + i) / op->heads,
            head = (queries.begin + i) % op->heads;
        put_query(task->queries, size, i,
                  i < queries.count ? buffer_floats(op->queries, row) + head * size : NULL);
        sinks[i] = op->sinks ? buffer_floats(op->sinks, 0)[head] : -FLT_MAX;
    }
    for (int p = 0; p < task->panels; p++) {
        task->largest[p] = lanes_load(sinks + p * LANES);
        task->totals[p] = lanes_set(op->sinks ? 1 : 0);
    }
    memset(task->sums, 0, (size_t)(task->panels * task->sum_channels) * LANES * sizeof(float));
}

static void end_task(const Task *task, Range queries) {
    const AttendEntriesOp *op = task->op;
    for (int p = 0; p < task->panels; p++) {
        float *sums = task->sums + p * task->sum_channels * LANES;
        for (int channel = 0; channel < op->value_size; channel++)
            lanes_store(sums + channel * LANES,
                        lanes_divide(lanes_load(sums + channel * LANES), task->totals[p]));
        for (int lane = 0; lane < MIN(LANES, queries.count - p * LANES); lane++) {
            int query = queries.begin + p * LANES + lane, row = task->run->rows.begin + query / op->heads;
            float *out = buffer_floats(op->output, row) + query % op->heads * op->value_size;
            for (int channel = 0; channel < op->value_size; channel++)
                out[channel] = sums[channel * LANES + lane];
        }
    }
}

static void attend_together(const AttendEntriesOp *op, const RowRun *run, Range queries, float *scratch) {
    int size = op->queries->columns / op->heads;
    Task task = {.op = op,
                 .run = run,
                 .panels = CEIL_DIV(queries.count, LANES),
                 .queries = scratch,
                 .sums = scratch + ENTRY_QUERIES * size,
                 .sum_channels = ROUND_UP(op->value_size, MAX_TILE_ROWS)};
    task.block = block_in(task.sums + ENTRY_QUERIES * task.sum_channels, size);
    begin_task(&task, queries);
    if (op->recent.rows)
        add_recent_entries(&task, queries);
    if (op->distant.rows)
        add_distant_entries(&task, queries);
    end_task(&task, queries);
}

/* A weight of 0 hides a later row's entry only if that is finite. One that is not spoils every query of the
 * task, the first included, and each row is then done again by itself: a draft's overflow must not fail the
 * rows before it. */
void KERNEL(attend_entries)(const AttendEntriesOp *op, const RowRun *run, Range queries, float *scratch) {
    attend_together(op, run, queries, scratch);
    int place = queries.begin / op->heads, head = queries.begin % op->heads,
        end = queries.begin + queries.count;
    const float *first_output = buffer_floats(op->output, run->rows.begin + place) + head * op->value_size;
    if (head + queries.count <= op->heads || isfinite(sum_of_squares(first_output, op->value_size)))
        return;
    for (Range own = {queries.begin, 0}; (own.begin += own.count) < end;) {
        own.count = MIN(op->heads - own.begin % op->heads, end - own.begin);
        attend_together(op, run, own, scratch);
    }
}
