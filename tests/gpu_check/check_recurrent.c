/* Recurrent state. Each backend lays out a slot as it likes, so a slot is checked by what follows from it. */
#include "tests/gpu_check/compare.h"
#include "tests/gpu_check/mixer_ops.h"

#include <math.h>

typedef struct {
    const char *name;
    Dtype dtype;
    int prompt; /* rows of the longest; 4 at least */
    RecurSizes sizes;
    bool large;
} Case;

static const Case CASES[] = {
    {"the delta rule, with odd sizes", DTYPE_FP16, 70, .sizes = {RULE_DELTA, 2, 4, 11, 7, 4}},
    {"Mamba's rule, with odd sizes and 8 taps", DTYPE_BF16, 66, .sizes = {RULE_MAMBA, 1, 3, 5, 9, MAX_TAPS}},
    {"one head of 128 x 128", DTYPE_BF16, 18, .sizes = {RULE_DELTA, 1, 1, 128, 128, 4}},
    {"Mamba's heads of 100 x 35, with one tap", DTYPE_FP16, 4, .sizes = {RULE_MAMBA, 2, 2, 100, 35, 1}},
    {"keys of 256", DTYPE_FP16, 4, .sizes = {RULE_DELTA, 1, 1, MAX_RECURRENT_SIZE, 10, 2}},
    {"a long prompt on few channels", DTYPE_FP16, 37, .sizes = {RULE_DELTA, 1, 1, 100, 10, 4}},
    {"a long prompt on keys of 256", DTYPE_BF16, 17, .sizes = {RULE_MAMBA, 1, 2, MAX_RECURRENT_SIZE, 3, 2}},
    {"Qwen3.5's state, on one of 8 ranks", DTYPE_BF16, 500, {RULE_DELTA, 2, 4, 128, 128, 4}, .large = true},
    {"Qwen3.5's state", DTYPE_BF16, 500, {QWEN3_5_STATE}, .large = true},
    {"Nemotron's state", DTYPE_FP16, 500, {NEMOTRON_STATE}, .large = true},
};

enum { SEQUENCES = 3, SLOTS = 5 };

/* A sequence's part of a step. It saves after its last row, and after its first too unless `early` is
 * NO_SLOT.
 */
typedef struct {
    Range positions;
    int slot, early, last;
} Turn;

static float overflowed(uint64_t seed, int row, int column) {
    (void)seed, (void)row, (void)column;
    return NAN;
}

/* The kernels take tokens four at a time, and this one has others before it among its four. */
enum { SPOILED_ROW = 3 };

static float with_a_spoiled_row(uint64_t seed, int row, int column) {
    return row == SPOILED_ROW ? NAN : noise(seed, row, column);
}

static void run_step(Rig *rig, const RecurOp *op, const Turn *turns, float (*value)(uint64_t, int, int)) {
    Range positions[SEQUENCES];
    for (int s = 0; s < SEQUENCES; s++)
        positions[s] = turns[s].positions;
    rig_describe(rig, positions, SEQUENCES);
    for (int s = 0; s < SEQUENCES; s++) {
        BatchSequence *sequence = &rig->batch.sequences[s];
        sequence->slot = turns[s].slot;
        rig->batch.saves[sequence->row] = turns[s].early;
        rig->batch.saves[sequence->row + sequence->count - 1] = turns[s].last;
    }
    rig_fill(rig, (Buffer *)op->projected, value, (uint64_t)positions[0].begin);
    rig_begin(rig);
    CALL(rig, recur, op);
    rig_end(rig);
    record_buffer(rig, op->output, 2e-4 + rounding(rig));
}

static void run_steps(Rig *rig, const void *sizes) {
    const Case *own = sizes;
    int n = own->prompt;
    rig_prepare(rig, n + 5, SEQUENCES, n + 5, 0);
    RecurOp op = make_recur(rig, own->sizes, SLOTS);
    /* Slots are not cleared between requests, and one that failed may have left anything. */
    rig_fill(rig, op.recent, overflowed, 0);
    rig_fill(rig, op.states, overflowed, 0);
    const Turn steps[][SEQUENCES] = {
        {{{0, 2}, 0, NO_SLOT, 0}, {{0, 1}, 1, NO_SLOT, 1}, {{0, 3}, 2, NO_SLOT, 2}},
        /* A prompt that ends in the slot that it began from, and one that overwrites its slot at once. */
        {{{2, n}, 0, 3, 0}, {{1, 1}, 1, NO_SLOT, 1}, {{3, 2}, 2, 2, 4}},
        /* The second of these replays the first's graph, with other slots. */
        {{{n + 2, 1}, 0, NO_SLOT, 0}, {{2, 1}, 1, NO_SLOT, 1}, {{5, 1}, 4, NO_SLOT, 4}},
        {{{3, 1}, 3, NO_SLOT, 1}, {{4, 1}, 2, NO_SLOT, 2}, {{n + 3, 1}, 0, NO_SLOT, 4}},
    };
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        run_step(rig, &op, steps[i], noise);

    /* A row that overflows spoils neither the rows before it, nor what they save, nor another sequence. */
    const Turn spoiled[] = {{{0, n}, 0, 3, 0}, {{0, 2}, 1, NO_SLOT, 1}, {{0, 1}, 2, NO_SLOT, 2}};
    const Turn resumed[] = {{{1, 1}, 3, NO_SLOT, 3}, {{2, 1}, 1, NO_SLOT, 1}, {{1, 1}, 2, NO_SLOT, 2}};
    run_step(rig, &op, spoiled, with_a_spoiled_row);
    run_step(rig, &op, resumed, noise);
}

bool check_recurrent(bool small) {
    for (const Case *own = CASES; own < CASES + COUNT_OF(CASES); own++)
        if (!own->large || !small)
            compare(&(Trial){own->name, own->dtype, .graphs = true, .run = run_steps, .sizes = own});
    return compare_report("recur");
}
