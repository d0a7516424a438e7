/* Making cached entries, choosing among them, and attending to them. */
#include "common/random.h"
#include "tests/gpu_check/compare.h"
#include "tests/gpu_check/mixer_ops.h"

#include <math.h>
#include <stdlib.h>

enum { SEQUENCES = 3 };

/* What `fill_entries` hands to rig_fill's callback. */
static struct {
    bool *exists;
    float (*value)(uint64_t, int, int);
} filling;

static float entry_or_leftover(uint64_t seed, int row, int column) {
    return filling.exists[row] ? filling.value(seed, row, column) : NAN;
}

/* Gives values to the entries that the batch has. Pages are not cleared between requests, so the rest are
 * NaN. So are those of the last sequence's last `overflowed` positions. */
static void fill_entries(Rig *rig, EntryCache cache, float (*value)(uint64_t, int, int), int overflowed) {
    if (!cache.rows)
        return;
    const Batch *batch = &rig->batch;
    filling.exists = must_allocate((size_t)cache.rows->rows, sizeof *filling.exists);
    filling.value = value;
    const BatchSequence *last = &batch->sequences[batch->count.sequences - 1];
    for (const BatchSequence *own = batch->sequences; own <= last; own++) {
        int positions = own->position + own->count - (own == last ? overflowed : 0);
        for (int entry = 0; entry < positions / cache.group; entry++)
            filling.exists[entry_row(batch->page_tables + own->pages[cache.kind], cache.group, entry)] = true;
    }
    rig_fill(rig, cache.rows, entry_or_leftover, 20 + (uint64_t)cache.kind);
    free(filling.exists);
}

/* ---- Placing and compressing ---- */

typedef enum { TO_ITSELF, TO_OUTPUT, TO_CACHE } Destination;

typedef struct {
    const char *name;
    BufferKind input;
    Destination to;
    int first, rotary, group;
    PlaceOp op; /* its sizes and choices */
} PlaceCase;

static const PlaceCase PLACE_CASES[] = {
    {"a latent with a rotary key", BUFFER_ACTIVATION, TO_CACHE, 1536, 64, 1,
     .op = {.heads = 1, .size = 576, .normed = 512, .first_rotated = 512, .pairing = ROTARY_ADJACENT}},
    {"a key under a layer norm", BUFFER_ACTIVATION, TO_CACHE, 3, 6, 1,
     .op = {.heads = 1, .size = 13, .normed = 13, .norm = NORM_LAYER}},
    {"entries of groups of 3", BUFFER_FLOAT, TO_CACHE, 0, 4, 3,
     .op = {.heads = 1, .size = 21, .normed = 21, .first_rotated = 17}},
    {"entries of groups of 18", BUFFER_FLOAT, TO_CACHE, 0, 0, 18, .op = {.heads = 1, .size = 2050}},
    {"heads in their places", BUFFER_ACTIVATION, TO_ITSELF, 5, 70, 0,
     .op = {.heads = 3, .size = 141, .normed = 141, .first_rotated = 71}},
    {"heads rotated back", BUFFER_ACTIVATION, TO_ITSELF, 0, 4, 0,
     .op = {.heads = 2, .size = 9, .first_rotated = 3, .pairing = ROTARY_ADJACENT, .backwards = true}},
    {"floats that become activations", BUFFER_FLOAT, TO_OUTPUT, 7, 6, 0, .op = {.heads = 2, .size = 11}},
};

static void run_place(Rig *rig, const void *sizes) {
    enum { ROWS = 6, GAP = 3 };
    const PlaceCase *own = sizes;
    PlaceOp op = own->op;
    int step = op.size + GAP, columns = own->first + op.heads * step;
    rig->has_windows = true;
    rig_prepare(rig, ROWS, SEQUENCES, 36, 0);
    op.rows = ROWS;
    op.input = (HeadColumns){rig_noise(rig, own->input, ROWS + 1, columns, 1), own->first, step};
    op.weight = op.normed && own->to != TO_ITSELF ? rig_noise(rig, BUFFER_FLOAT, 1, op.normed, 2) : NULL;
    op.bias = op.norm == NORM_LAYER ? rig_noise(rig, BUFFER_FLOAT, 1, op.normed, 3) : NULL;
    op.epsilon = 0.01f;
    op.angles = own->rotary ? rig_noise(rig, BUFFER_FLOAT, ROWS, own->rotary, 4) : NULL;
    op.cache = make_entries(rig, own->op.normed ? STATE_PAGED : STATE_WINDOWED, own->group, op.size);
    if (own->to == TO_OUTPUT)
        op.output = (HeadColumns){rig_noise(rig, BUFFER_ACTIVATION, ROWS + 1, columns, 5), 1, step + 1};
    rig_describe(rig, (Range[]){{15, 3}, {0, 1}, {34, 2}}, SEQUENCES);
    rig_begin(rig);
    CALL(rig, place, &op);
    rig_end(rig);
    const Buffer *results[] = {
        [TO_ITSELF] = op.input.buffer, [TO_OUTPUT] = op.output.buffer, [TO_CACHE] = op.cache.rows};
    /* Both backends round to the cache's type, perhaps in opposite directions. */
    record_buffer(rig, results[own->to], 1e-5 + (own->to == TO_CACHE ? 0x1p-11 : 0) + rounding(rig));
}

typedef struct {
    const char *name;
    int size, group;
    bool overlaps;
} CompressCase;

static const CompressCase COMPRESS_CASES[] = {{"groups of 3 that overlap", 13, 3, true},
                                              {"groups of 4 that overlap", 512, 4, true},
                                              {"groups of 21", 7, 21, false},
                                              {"groups of 128", 40, 128, false}};

static float wide_noise(uint64_t seed, int row, int column) {
    return 4 * noise(seed, row, column);
}

static void run_compress(Rig *rig, const void *sizes) {
    enum { ROWS = 6 };
    const CompressCase *own = sizes;
    int width = own->size * (1 + own->overlaps), group = own->group;
    rig->has_windows = true;
    rig_prepare(rig, ROWS, SEQUENCES, 5 * group + 1, 0);
    CompressOp op = {.tail = make_entries(rig, STATE_WINDOWED, 1, 2 * width),
                     .group = group,
                     .overlaps = own->overlaps,
                     .biases = rig_noise(rig, BUFFER_FLOAT, group, width, 1),
                     .output = rig_buffer(rig, BUFFER_FLOAT, ROWS, own->size)};
    rig_describe(rig, (Range[]){{5 * group - 2, 3}, {group - 1, 1}, {2 * group - 2, 2}}, SEQUENCES);
    fill_entries(rig, op.tail, wide_noise, 0);
    rig_begin(rig);
    CALL(rig, compress, &op);
    rig_end(rig);
    record_buffer(rig, op.output, 1e-5);
}

/* ---- Choosing and attending ---- */

typedef struct {
    const char *name;
    Dtype dtype;
    int history, prompt; /* the longest sequence's positions, and the rows of each of two prompts */
    EntrySizes sizes;
    int context; /* that the backend is told to expect, if it is more */
    bool large;
} Case;

static const Case CHOOSE_CASES[] = {
    {"one head, and so many ties", DTYPE_FP16, 700, 19, .sizes = {1, 5, .group = 1, .chosen = 11}},
    {"odd heads and groups of 3", DTYPE_BF16, 300, 19, .sizes = {11, 21, .group = 3, .chosen = 4}},
    {"64 heads of 128", DTYPE_FP16, 600, 2, .sizes = {64, 128, .group = 4, .chosen = 33}},
    {"the most heads and channels", DTYPE_FP16, 30, 2,
     .sizes = {MAX_INDEX_HEADS, MAX_INDEX_SIZE, .group = 1, .chosen = 7}},
    {"the best 2,048 of 4,200", DTYPE_FP16, 4200, 2, .sizes = {3, 16, .group = 1, .chosen = 2048}},
    {"three heats, with ties", DTYPE_BF16, 12400, 1, .sizes = {1, 8, .group = 1, .chosen = 301}},
    {"more rows than the scratch has room for",
     DTYPE_FP16,
     40,
     2,
     {2, 8, .group = 1, .chosen = 3},
     .context = 6 << 20},
    {"DeepSeek V3.2's indexer", DTYPE_BF16, 160000, 70, {64, 128, .group = 1, .chosen = 2048}, .large = true},
};

static const Case ATTEND_CASES[] = {
    {"odd heads on all entries", DTYPE_FP16, 200, 67, .sizes = {3, 23, 17, .group = 1}},
    {"a choice among entries", DTYPE_BF16, 150, 12, .sizes = {35, 10, 10, .group = 1, .chosen = 9}},
    {"a window alone", DTYPE_FP16, 50, 20, .sizes = {2, 70, 70, .window = 7}},
    {"a window and groups of 20", DTYPE_FP16, 230, 25, .sizes = {5, 12, 12, .window = 40, .group = 20}},
    {"8 heads on entries of 576", DTYPE_BF16, 70, 3, .sizes = {8, 576, 512, .group = 1}},
    {"entries of 512, in a window and chosen", DTYPE_FP16, 170, 2, .sizes = {17, 512, 512, 20, 4, 35}},
    {"the widest entries", DTYPE_FP16, 33, 2, .sizes = {1, MAX_ENTRY_SIZE, 1001, .group = 1}},
    {"DeepSeek V3's, on one of 8 ranks", DTYPE_BF16, 30000, 100, {16, 576, 512, .group = 1}, .large = true},
    {"DeepSeek V3.2's", DTYPE_FP16, 30000, 100, {128, 576, 512, .group = 1, .chosen = 2048}, .large = true},
    {"DeepSeek V4's", DTYPE_BF16, 30000, 100, {64, 512, 512, 128, 4, 512}, .large = true},
};

enum { STEPS = 3, BROKEN_STEP = 2 };

/* Prompts beside a decoding row, and then two decode steps, of which the second replays the first's graph. */
static void describe_step(Rig *rig, const Case *own, int step) {
    int past = own->history, prompt = own->prompt;
    const Range steps[STEPS][SEQUENCES] = {{{past - prompt, prompt}, {past / 2, 1}, {0, prompt}},
                                           {{0, 1}, {past / 3, 1}, {prompt, 1}},
                                           {{past, 1}, {past - 1, 1}, {past / 2, 1}}};
    rig_describe(rig, steps[step], SEQUENCES);
}

static void prepare(Rig *rig, const Case *own) {
    rig->has_windows = true;
    rig->limits.widest_entry = own->sizes.size;
    rig_reserve(rig, 2 * own->prompt + 1, SEQUENCES, own->history + 1, 0);
    StepLimits limits = rig->limits;
    limits.context = rig->plugin ? MAX(limits.context, own->context) : limits.context;
    CALL(rig, prepare, &limits);
}

static float overflowed_in_row_1(uint64_t seed, int row, int column) {
    return row == 1 ? NAN : coarse_noise(seed, row, column);
}

static void run_choose(Rig *rig, const void *sizes) {
    const Case *own = sizes;
    prepare(rig, own);
    ChooseOp op = make_choose(rig, own->sizes);
    for (int step = 0; step < STEPS; step++) {
        describe_step(rig, own, step);
        fill_entries(rig, op.keys, coarse_noise, 0);
        if (step == BROKEN_STEP)
            rig_fill(rig, (Buffer *)op.queries, overflowed_in_row_1, 3);
        rig_begin(rig);
        CALL(rig, choose, &op);
        rig_end(rig);
        record_buffer(rig, op.chosen, 0);
    }
}

/* Each row takes one entry from each of as many equal spans as it chooses. In the broken step, row 1 names
 * one that does not exist. */
static void write_choices(Rig *rig, const AttendEntriesOp *op, bool broken) {
    int wanted = op->chosen->columns;
    float *numbers = must_allocate((size_t)wanted, sizeof *numbers);
    for (const BatchSequence *own = rig->batch.sequences; own < rig->batch.sequences + SEQUENCES; own++) {
        for (int row = own->row; row < own->row + own->count; row++) {
            int entries = (own->position + row - own->row + 1) / op->distant.group, span = entries / wanted;
            for (int i = 0; i < wanted; i++)
                numbers[i] =
                    entries > wanted
                        ? (float)(i * span + (int)(random_mix((uint64_t)row, (uint64_t)i) % (uint64_t)span))
                        : NAN;
            if (broken && row == 1)
                numbers[wanted - 1] = (float)entries;
            CALL(rig, buffer_write, (Buffer *)op->chosen, row, (Range){0, wanted}, numbers);
        }
    }
    free(numbers);
}

static void run_attend(Rig *rig, const void *sizes) {
    const Case *own = sizes;
    prepare(rig, own);
    AttendEntriesOp op = make_attend_entries(rig, own->sizes);
    for (int step = 0; step < STEPS; step++) {
        describe_step(rig, own, step);
        int overflowed = step == 0; /* a prompt's last row, which must not spoil those before it */
        fill_entries(rig, op.recent, noise, overflowed);
        fill_entries(rig, op.distant, noise, overflowed);
        if (op.chosen)
            write_choices(rig, &op, step == BROKEN_STEP);
        rig_begin(rig);
        CALL(rig, attend_entries, &op);
        rig_end(rig);
        record_buffer(rig, op.output, 4 * rounding(rig));
    }
}

/* More sequences than a warp has lanes, of many lengths, and one that is far longer. */
enum { CROWD = 70, CROWD_CONTEXT = 900 };

static void run_crowd(Rig *rig, const void *sizes) {
    const EntrySizes *own = sizes;
    rig->limits.widest_entry = own->size;
    rig_prepare(rig, CROWD, CROWD, CROWD_CONTEXT, 0);
    ChooseOp choose = make_choose(rig, *own);
    AttendEntriesOp attend =
        make_attend_entries(rig, (EntrySizes){own->heads, own->size, own->size, .group = 1});
    attend.distant = choose.keys;
    Range positions[CROWD];
    for (int s = 0; s < CROWD; s++)
        positions[s] = (Range){s == CROWD - 2 ? CROWD_CONTEXT - 1 : s * s % 67, 1};
    rig_describe(rig, positions, CROWD);
    fill_entries(rig, choose.keys, coarse_noise, 0);
    rig_begin(rig);
    CALL(rig, choose, &choose);
    CALL(rig, attend_entries, &attend);
    rig_end(rig);
    record_buffer(rig, choose.chosen, 0);
    record_buffer(rig, attend.output, 4 * rounding(rig));
}

static void compare_cases(const Case *cases, size_t count, void (*run)(Rig *, const void *), bool small) {
    for (const Case *own = cases; own < cases + count; own++)
        if (!own->large || !small)
            compare(&(Trial){own->name, own->dtype, .graphs = true, .run = run, .sizes = own});
}

bool check_entries(bool small) {
    for (Dtype dtype = DTYPE_FP16; dtype <= DTYPE_BF16; dtype++)
        for (const PlaceCase *own = PLACE_CASES; own < PLACE_CASES + COUNT_OF(PLACE_CASES); own++)
            compare(&(Trial){own->name, dtype, .run = run_place, .sizes = own});
    for (const CompressCase *own = COMPRESS_CASES; own < COMPRESS_CASES + COUNT_OF(COMPRESS_CASES); own++)
        compare(&(Trial){own->name, DTYPE_BF16, .run = run_compress, .sizes = own});
    bool passed = compare_report("place and compress");
    compare_cases(CHOOSE_CASES, COUNT_OF(CHOOSE_CASES), run_choose, small);
    passed = compare_report("choose") && passed;
    compare_cases(ATTEND_CASES, COUNT_OF(ATTEND_CASES), run_attend, small);
    compare(&(Trial){"a crowd of sequences", DTYPE_FP16, .graphs = true, .run = run_crowd,
                     .sizes = &(EntrySizes){2, 8, .group = 1, .chosen = 60}});
    return compare_report("attend_entries") && passed;
}
