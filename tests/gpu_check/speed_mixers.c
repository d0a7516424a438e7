/* Times the mixers other than plain attention, in fp16. Tensors that fit the L2 cache stay there. */
#include "tests/gpu_check/agenda.h"
#include "tests/gpu_check/mixer_ops.h"
#include "tests/gpu_check/speed.h"
#include "tests/gpu_check/timing.h"

#include <stdio.h>

typedef enum { OP_RECUR, OP_ATTEND, OP_CHOOSE, OP_HEADS, OP_STREAMS } OpKind;

typedef struct {
    const char *name;
    OpKind kind;
    int context;
    union {
        RecurSizes state;
        EntrySizes entries; /* for OP_HEADS too; and for OP_STREAMS, the streams are the heads */
    };
} Row;

static const Row LARGE[] = {
    {"recur, Qwen3.5", OP_RECUR, 1024, .state = {QWEN3_5_STATE}},
    {"recur, Nemotron", OP_RECUR, 1024, .state = {NEMOTRON_STATE}},
    {"16 heads on 8K entries", OP_ATTEND, 8192, .entries = {16, 576, 512, .group = 1}},
    {"128 heads on 8K entries", OP_ATTEND, 8192, .entries = {128, 576, 512, .group = 1}},
    {"16 heads on 2K of 32K", OP_ATTEND, 32768, .entries = {16, 576, 512, .group = 1, .chosen = 2048}},
    {"64 heads, DeepSeek V4", OP_ATTEND, 32768, .entries = {64, 512, 512, 128, 4, 512}},
    {"choose 2K of 160K", OP_CHOOSE, 160000, .entries = {64, 128, .group = 1, .chosen = 2048}},
    {"128 matrices of 512 x 128", OP_HEADS, 1024, .entries = {128, 128, .value_size = 512}},
    {"merge and spread 4 x 7168", OP_STREAMS, 1024, .entries = {4, .size = 7168}},
};

static const Row SMALL[] = {
    {"recur", OP_RECUR, 20, .state = {RULE_DELTA, 1, 1, 8, 8, 4}},
    {"attend_entries", OP_ATTEND, 20, .entries = {2, 16, 16, 4, 2, 3}},
    {"choose", OP_CHOOSE, 20, .entries = {2, 16, .group = 1, .chosen = 3}},
    {"matmul_heads", OP_HEADS, 20, .entries = {2, 16, .value_size = 16}},
    {"merge and spread", OP_STREAMS, 20, .entries = {4, .size = 16}},
};

/* The last batch is one prompt, and the others decode. */
enum { BATCHES = 3 };
static const int LARGE_BATCHES[BATCHES] = {1, 16, 512}, SMALL_BATCHES[BATCHES] = {1, 2, 5};

typedef struct {
    OpKind kind;
    union {
        RecurOp recur;
        AttendEntriesOp attend;
        ChooseOp choose;
        HeadMatmulOp heads;
        MergeOp merge;
    };
} Work;

static void queue_work(Rig *rig, const void *context, int repeat) {
    (void)repeat;
    const Work *work = context;
    const MergeOp *merge = &work->merge;
    switch (work->kind) {
    case OP_RECUR: CALL(rig, recur, &work->recur); break;
    case OP_ATTEND: CALL(rig, attend_entries, &work->attend); break;
    case OP_CHOOSE: CALL(rig, choose, &work->choose); break;
    case OP_HEADS: CALL(rig, matmul_heads, &work->heads); break;
    default:
        CALL(rig, merge, merge);
        CALL(
            rig, spread,
            &(SpreadOp){merge->rows, merge->form.count, (Buffer *)merge->streams, merge->mix, merge->merged});
    }
}

/* Spread over the entries that every row has, which are `entries`. */
static float scattered_choice(uint64_t entries, int row, int column) {
    return (float)(((uint64_t)row * 131 + (uint64_t)column * 7919) % entries);
}

static Work make_work(Rig *rig, const Row *row) {
    EntrySizes sizes = row->entries;
    Work work = {.kind = row->kind};
    if (row->kind == OP_RECUR) {
        work.recur = make_recur(rig, row->state, rig->limits.batch.sequences);
    } else if (row->kind == OP_ATTEND) {
        work.attend = make_attend_entries(rig, sizes);
        rig_fill(rig, work.attend.distant.rows, noise, 1);
        if (sizes.chosen)
            rig_fill(rig, (Buffer *)work.attend.chosen, scattered_choice,
                     (uint64_t)((row->context - rig->limits.batch.rows) / sizes.group));
    } else if (row->kind == OP_CHOOSE) {
        work.choose = make_choose(rig, sizes);
        rig_fill(rig, work.choose.keys.rows, noise, 1); /* for equal scores would all meet in one counter */
    } else if (row->kind == OP_HEADS) {
        work.heads = make_matmul_heads(
            rig, (MatrixShape){DTYPE_FP16, sizes.value_size, .columns = sizes.size}, sizes.heads, 0);
    } else {
        work.merge = make_merge(rig, (Streams){sizes.heads, 20, 1e-6f}, sizes.size, true);
    }
    return work;
}

static double time_row(const Row *row, int rows, bool prompt) {
    Rig rig = rig_open_gpu(0, DTYPE_FP16, true);
    rig.limits.widest_entry = MAX_ENTRY_SIZE;
    rig_reserve(&rig, rows, prompt ? 1 : rows, row->context, 0);
    Work work = make_work(&rig, row);
    CALL(&rig, prepare, &rig.limits);
    if (prompt)
        rig_describe(&rig, &(Range){row->context - rows, rows}, 1);
    else
        rig_describe_decode(&rig, rows, row->context - 1);
    double seconds = time_repeated(&rig, queue_work, &work, is_timed_once() ? 1 : prompt ? 10 : 100);
    rig_close(&rig);
    return seconds;
}

static double multiply_adds_a_row(const Row *row) {
    EntrySizes sizes = row->entries;
    int entries = row->kind == OP_ATTEND && sizes.chosen ? sizes.chosen + sizes.window : row->context;
    switch (row->kind) {
    case OP_ATTEND:
    case OP_CHOOSE: return (double)sizes.heads * entries * (sizes.size + sizes.value_size);
    case OP_HEADS: return (double)sizes.heads * sizes.size * sizes.value_size;
    default: return 0;
    }
}

static double cache_bytes_a_sequence(const Row *row) {
    bool has_cache = row->kind == OP_ATTEND || row->kind == OP_CHOOSE;
    int caches = !has_cache ? 0 : row->entries.window ? 2 : 1;
    return (double)caches * sizeof(uint16_t) * row->context * row->entries.size;
}

/* The dearest take a shorter prompt, which still fills a GPU, and which a simulator has time for. */
static int rows_in_prompt(const Row *row, int most) {
    return multiply_adds_a_row(row) > 1e9 ? most / 8 : most;
}

void time_mixers(void) {
    const int *batches = agenda.small ? SMALL_BATCHES : LARGE_BATCHES;
    const Row *rows = agenda.small ? SMALL : LARGE;
    for (const Row *row = rows; row < rows + (agenda.small ? COUNT_OF(SMALL) : COUNT_OF(LARGE)); row++) {
        for (int i = 0; i < BATCHES; i++) {
            bool prompt = i == BATCHES - 1;
            int count = prompt ? rows_in_prompt(row, batches[i]) : batches[i];
            Workload work = {.multiply_adds = count * multiply_adds_a_row(row)};
            snprintf(work.name, sizeof work.name, "mixer %s: %s rows=%d", row->name,
                     prompt ? "prefill" : "decode", count);
            if (stopwatch_admits(&work, (prompt ? 1 : count) * cache_bytes_a_sequence(row), 0))
                stopwatch_report(&work, time_row(row, count, prompt), 0);
        }
    }
}
