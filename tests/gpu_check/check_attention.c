/* Storing keys and values, and attending to them. */
#include "tests/gpu_check/compare.h"

#include <math.h>

typedef struct {
    const char *name;
    Dtype dtype;
    int heads, group, group_offset, head_size;
    int history; /* positions that the longest sequence starts with; 60 at least */
    int window;
    int rotary; /* channels */
    RotaryPairing pairing;
    bool alibi, norms, sinks, large;
    bool beyond_fp16; /* queries, keys and values are too large for it */
    int crowd;        /* sequences that decode together, in graphs; 0 for the usual steps */
} Case;

static const Case CASES[] = {
    {"heads of 64", DTYPE_FP16, 2, 1, 0, 64, 421, .rotary = 64},
    {"heads of 80 with ALiBi", DTYPE_FP16, 3, 1, 0, 80, 300, .alibi = true},
    {"grouped heads of 128 with norms", DTYPE_BF16, 4, 2, 0, 128, 140, .rotary = 128, .norms = true},
    {"heads of 256, rotated in part", DTYPE_FP16, 1, 1, 0, 256, 170, .rotary = 64,
     .pairing = ROTARY_ADJACENT},
    {"a group that a rank cuts", DTYPE_FP16, 5, 3, 2, 20, 100, .rotary = 6, .norms = true},
    {"a group of 19 with ALiBi", DTYPE_BF16, 19, 19, 0, 8, 280, .alibi = true},
    {"a window of 5 and heads of 7", DTYPE_FP16, 2, 2, 0, 7, 90, .window = 5},
    {"a window of 200", DTYPE_FP16, 2, 2, 0, 48, 555, .window = 200, .rotary = 48},
    {"sinks", DTYPE_FP16, 4, 2, 0, 64, 270, .rotary = 64, .sinks = true},
    {"heads of 512, with norms and sinks", DTYPE_FP16, 2, 2, 0, 512, 60, .rotary = 512, .norms = true,
     .sinks = true},
    {"heads of 300 in a window, with ALiBi", DTYPE_BF16, 1, 1, 0, 300, 60, .window = 11, .alibi = true},
    {"heads beyond fp16's range", DTYPE_BF16, 2, 2, 0, 32, 60, .rotary = 32, .beyond_fp16 = true},
    {"heads of 272 beyond fp16's range", DTYPE_BF16, 1, 1, 0, 272, 60, .window = 3, .beyond_fp16 = true},
    {"over 256 pages", DTYPE_FP16, 1, 1, 0, 8, 4120, .sinks = true}, /* the deepest tree of parts */
    {"a crowd", DTYPE_FP16, 3, 2, 0, 16, 700, .rotary = 16, .crowd = 40},
    {"a crowd in a window of 1", DTYPE_BF16, 1, 1, 0, 8, 60, .window = 1, .crowd = 5},
    {"a crowd beside 32K", DTYPE_BF16, 8, 8, 0, 128, 32000, .rotary = 128, .crowd = 64, .large = true},
    {"a crowd in a window, with sinks", DTYPE_FP16, 16, 8, 0, 64, 2000, .window = 128, .rotary = 64,
     .sinks = true, .crowd = 200, .large = true},
    {"a long context of uneven groups", DTYPE_BF16, 9, 7, 3, 96, 5000, .rotary = 96, .norms = true,
     .large = true},
    {"a long context", DTYPE_FP16, 32, 4, 0, 128, 8000, .rotary = 128, .large = true},
    {"a long context with ALiBi", DTYPE_BF16, 14, 1, 0, 128, 2040, .alibi = true, .large = true},
    {"a long window", DTYPE_FP16, 8, 8, 0, 256, 6000, .window = 4096, .large = true},
};

enum { SEQUENCES = 3, MOST_ROWS = 128, MOST_CROWD = 200, SPOILED_ROW = 2 };

typedef struct {
    StoreOp store;
    AttendOp attend;
    float (*value)(uint64_t, int, int);
    uint64_t steps;
} Work;

static float overflowed(uint64_t seed, int row, int column) {
    (void)seed, (void)row, (void)column;
    return INFINITY;
}

#define BEYOND_FP16 0x1p20f

static float huge_noise(uint64_t seed, int row, int column) {
    return BEYOND_FP16 * noise(seed, row, column);
}

static float slope_at(uint64_t seed, int row, int head) {
    (void)seed, (void)row;
    return 0.3f * powf(0.3f, (float)(head % 6));
}

/* Every row becomes an output, as it is where the rows after a sequence's first are drafts. */
static void make_drafts(Rig *rig) {
    Batch *batch = &rig->batch;
    for (int row = 0; row < batch->count.rows; row++) {
        batch->output_rows[row] = row;
        batch->outputs[row] = (BatchOutput){SAMPLING_GREEDY, .forced = -1, .result = row, .history = -1};
    }
    batch->count.outputs = batch->count.results = batch->count.rows;
    batch->count.drafts = batch->count.rows - batch->count.sequences;
}

enum { DRAFTS = 1, IN_TWO_CALLS = 2 };

static void attend(Rig *rig, Work *work, const Range *positions, int sequences, unsigned how) {
    rig_describe(rig, positions, sequences);
    if (how & DRAFTS)
        make_drafts(rig);
    rig_fill(rig, work->store.qkv, work->value, ++work->steps);
    rig_begin(rig);
    if (rig->backend->store_and_attend && !(how & IN_TWO_CALLS)) {
        CALL(rig, store_and_attend, &work->store, &work->attend);
    } else {
        CALL(rig, store, &work->store);
        CALL(rig, attend, &work->attend);
    }
    rig_end(rig);
    record_buffer(rig, work->attend.output, 8 * rounding(rig));
}

/* Stores the first `end` positions of `sequences` sequences. With two rows or more of each, it is no graph.
 */
static void fill_cache(Rig *rig, Work *work, int sequences, int end, float (*value)(uint64_t, int, int)) {
    for (int begin = 0, most = work->store.qkv->rows / sequences; begin < end; begin += most) {
        Range same[MOST_CROWD];
        for (int i = 0; i < sequences; i++)
            same[i] = (Range){begin, MIN(most, end - begin)};
        rig_describe(rig, same, sequences);
        rig_fill(rig, work->store.qkv, value, ++work->steps);
        rig_begin(rig);
        CALL(rig, store, &work->store);
        rig_end(rig);
    }
}

static Work make_work(Rig *rig, const Case *own) {
    int rows = rig->limits.batch.rows;
    int size = own->head_size, kv_heads = CEIL_DIV(own->group_offset + own->heads, own->group);
    Buffer *qkv = rig_buffer(rig, BUFFER_ACTIVATION, rows, (own->heads + 2 * kv_heads) * size);
    KvCache *cache = rig_cache(rig, kv_heads, size);
    Buffer *slopes = rig_buffer(rig, BUFFER_FLOAT, 1, own->heads);
    rig_fill(rig, slopes, slope_at, 0);
    float magnitude = own->beyond_fp16 ? BEYOND_FP16 : 1;
    return (Work){.value = own->beyond_fp16 ? huge_noise : noise,
                  .store = {.qkv = qkv,
                            .heads = own->heads,
                            .query_norm = own->norms ? rig_noise(rig, BUFFER_FLOAT, 1, size, 1) : NULL,
                            .key_norm = own->norms ? rig_noise(rig, BUFFER_FLOAT, 1, size, 2) : NULL,
                            .epsilon = 0.01f,
                            .angles = own->rotary ? rig_noise(rig, BUFFER_FLOAT, rows, own->rotary, 3) : NULL,
                            .pairing = own->pairing,
                            .norms_values = own->norms,
                            .cache = cache},
                  .attend = {.qkv = qkv,
                             .heads = own->heads,
                             .group = own->group,
                             .group_offset = own->group_offset,
                             .cache = cache,
                             .scale = 5 / sqrtf((float)size) /
                                      (magnitude * magnitude), /* so that a few positions matter most */
                             .window = own->window,
                             .slopes = own->alibi ? slopes : NULL,
                             .sinks = own->sinks ? rig_noise(rig, BUFFER_FLOAT, 1, own->heads, 5) : NULL,
                             .output = rig_noise(rig, BUFFER_ACTIVATION, rows, own->heads * size, 4)}};
}

/* The columns of qkv from here on are values. */
static int first_value_column;

static float with_spoiled_values(uint64_t seed, int row, int column) {
    return row == SPOILED_ROW && column >= first_value_column ? INFINITY : noise(seed, row, column);
}

/* Values that overflow must spoil the rows that see them, and no earlier row: of drafts, or of a prompt. */
static void spoil_a_row(Rig *rig, Work *work, const Case *own) {
    first_value_column = (work->store.qkv->columns + own->heads * own->head_size) / 2;
    work->value = with_spoiled_values;
    attend(rig, work, (Range[]){{0, 5}}, 1, DRAFTS);
    attend(rig, work, (Range[]){{0, 5}}, 1, 0);
}

static void run_steps(Rig *rig, const void *sizes) {
    const Case *own = sizes;
    int past = own->history;
    rig_prepare(rig, MOST_ROWS, SEQUENCES, past + 30, 0);
    Work work = make_work(rig, own);
    /* Pages are not cleared between requests, and one that failed may have left anything. */
    fill_cache(rig, &work, SEQUENCES, 5 * PAGE_TOKENS, overflowed);
    fill_cache(rig, &work, 1, past, work.value);
    attend(rig, &work, (Range[]){{past, 1}}, 1, 0);
    attend(rig, &work, (Range[]){{past + 1, 19}, {0, 1}, {0, 70}}, 3, 0);
    attend(rig, &work, (Range[]){{past + 20, 3}, {1, 1 + MAX_DRAFT_ROWS}, {70, 1}}, 3, DRAFTS);
    attend(rig, &work, (Range[]){{past + 23, 2}, {17, 1}}, 2, DRAFTS | IN_TWO_CALLS);
    spoil_a_row(rig, &work, own);
}

/* One long sequence among short ones of many lengths. The steps have as many rows, and so replay one graph,
 * though their sequences differ in number and in length. */
static void run_crowd(Rig *rig, const void *sizes) {
    enum { LONGEST_SHORT = 36 };
    const Case *own = sizes;
    rig_prepare(rig, MAX(MOST_ROWS, 2 * own->crowd), own->crowd, own->history + 8, 0);
    Work work = make_work(rig, own);
    fill_cache(rig, &work, own->crowd, LONGEST_SHORT, noise);
    fill_cache(rig, &work, 1, own->history, noise);
    Range positions[MOST_CROWD];
    for (int i = 0; i < own->crowd; i++)
        positions[i] = (Range){i == 0 ? own->history : 7 * i % LONGEST_SHORT, 1};
    attend(rig, &work, positions, own->crowd, DRAFTS);
    for (int i = 0; i < own->crowd; i++)
        positions[i].begin++;
    positions[0].count = 3;
    attend(rig, &work, positions, own->crowd - 2, DRAFTS);
}

bool check_attention(bool small) {
    for (const Case *own = CASES; own < CASES + COUNT_OF(CASES); own++)
        if (!own->large || !small)
            compare(&(Trial){own->name, own->dtype, .graphs = own->crowd > 0,
                             .run = own->crowd ? run_crowd : run_steps, .sizes = own});
    return compare_report("store and attend");
}
