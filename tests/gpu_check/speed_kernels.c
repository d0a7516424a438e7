/* Times a dense layer's kernels other than its products, in bf16. */
#include "tests/gpu_check/agenda.h"
#include "tests/gpu_check/speed.h"
#include "tests/gpu_check/timing.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { HALF_BYTES = sizeof(uint16_t) };

/* What a rank has of a layer. */
typedef struct {
    int hidden, vocabulary, heads, kv_heads, head_size, mlp;
} Widths;

static Widths widths_of(const Subject *subject) {
    SyntheticModel *planned = subject_plan(subject);
    const Model *model = &planned->model;
    LayerShare share = shard_share(planned->plan.shards, &model->layers[0]);
    Widths widths = {model->hidden,        model->vocabulary,          share.heads.count,
                     share.kv_heads.count, model->layers[0].head_size, share.mlp.count};
    synthetic_free(planned);
    return widths;
}

static int qkv_columns(Widths widths) {
    return (widths.heads + 2 * widths.kv_heads) * widths.head_size;
}

/* ---- Attention ---- */

typedef struct {
    AttendOp op;
    StoreOp store; /* which a decode step's attention does in the same launch */
    int copies;
    KvCache **caches;
} Attending;

static void attend(Rig *rig, const void *context, int repeat) {
    const Attending *work = context;
    AttendOp op = work->op;
    StoreOp store = work->store;
    op.cache = store.cache = work->caches[repeat % work->copies];
    if (rig->batch.count.rows == rig->batch.count.sequences)
        CALL(rig, store_and_attend, &store, &op);
    else
        CALL(rig, attend, &op);
}

/* A prompt's attention stores nothing, so it would give zeros if the cache had not been filled. */
static void expect_noise(Rig *rig, const Buffer *output) {
    float *values = rig_read(rig, output), sum = 0;
    for (int column = 0; column < output->columns; column++)
        sum += fabsf(values[column]);
    free(values);
    if (!(sum > 0 && isfinite(sum)))
        fail("attention over a cache of noise gave values whose sizes add up to %g", sum);
}

static double time_attending(Widths widths, StepShape step, const Workload *work) {
    Rig rig = rig_open_gpu(0, DTYPE_BF16, true);
    reserve_for_steps(&rig, &step, 1, 0);
    CALL(&rig, prepare, &rig.limits);
    int repeats = stopwatch_repeats(work);
    Buffer *qkv = rig_noise(&rig, BUFFER_ACTIVATION, step.rows, qkv_columns(widths), 2);
    Attending attending = {
        .store = {qkv, widths.heads, .angles = rig_noise(&rig, BUFFER_FLOAT, step.rows, widths.head_size, 3)},
        .op = {.qkv = qkv,
               .heads = widths.heads,
               .group = widths.heads / widths.kv_heads,
               .scale = 1 / sqrtf((float)widths.head_size),
               .output = rig_buffer(&rig, BUFFER_ACTIVATION, step.rows, widths.heads * widths.head_size)},
        .copies = copies_to_pass_cache(work->bytes, repeats)};
    attending.caches = must_allocate((size_t)attending.copies, sizeof(KvCache *));
    for (int i = 0; i < attending.copies; i++)
        attending.caches[i] = rig_cache(&rig, widths.kv_heads, widths.head_size);
    fill_caches(&rig, attending.caches, attending.copies, widths.kv_heads, widths.head_size);
    describe_step(&rig, step);
    double seconds = time_repeated(&rig, attend, &attending, repeats);
    expect_noise(&rig, attending.op.output);
    free(attending.caches);
    rig_close(&rig);
    return seconds;
}

void time_attention(const Subject *subject, const StepShape *steps, int count) {
    Widths widths = widths_of(subject);
    int queries = widths.heads * widths.head_size, keys = widths.kv_heads * widths.head_size;
    for (const StepShape *step = steps; step < steps + count; step++) {
        StepExtent extent = step_extent(*step);
        Workload work = {.bytes = 2 * HALF_BYTES * (extent.positions * keys + (double)step->rows * queries),
                         .multiply_adds = 2 * extent.pairs * queries};
        snprintf(work.name, sizeof work.name, "attend %s %s heads=%d kv_heads=%d size=%d rows=%d context=%d",
                 subject->sizes.name, step_kind_name(step->kind), widths.heads, widths.kv_heads,
                 widths.head_size, step->rows, step->context);
        if (step->kind != STEP_TOP_P && stopwatch_admits(&work, work.bytes, 0))
            stopwatch_report(&work, time_attending(widths, *step, &work), 0);
    }
}

/* ---- The others ---- */

typedef enum { KERNEL_NORM, KERNEL_STORE, KERNEL_ACTIVATE, KERNEL_GREEDY, KERNEL_TOP_P, KERNELS } Kernel;

static const char *const KERNEL_NAMES[KERNELS] = {"add-and-norm", "rotate-and-store", "activate",
                                                  "sample greedy", "sample top-p"};

typedef struct {
    Kernel kernel;
    AddOp add;
    NormOp norm;
    StoreOp store;
    ActivateOp activate;
    SampleOp sample;
} RowWork;

/* The least that it must read and write for a row. */
static int row_bytes(Kernel kernel, Widths widths) {
    switch (kernel) {
    case KERNEL_NORM: return widths.hidden * (3 * (int)sizeof(float) + HALF_BYTES);
    case KERNEL_STORE: return 2 * qkv_columns(widths) * HALF_BYTES;
    case KERNEL_ACTIVATE: return 3 * widths.mlp * HALF_BYTES;
    default: return widths.vocabulary * (int)sizeof(float);
    }
}

/* As in a real model, a few tokens hold most of the chance. */
static float logit_at(uint64_t seed, int row, int token) {
    return 4 * (noise(seed, row, token) + noise(seed + 1, row, token) + noise(seed + 2, row, token));
}

static RowWork make_row_work(Rig *rig, Kernel kernel, Widths widths, int rows) {
    RowWork work = {.kernel = kernel};
    if (kernel == KERNEL_NORM) {
        work.add = (AddOp){.rows = rows,
                           .residual = rig_buffer(rig, BUFFER_FLOAT, rows, widths.hidden),
                           .partial = rig_noise(rig, BUFFER_PARTIAL, rows, widths.hidden, 1)};
        work.norm = (NormOp){rows,
                             NORM_RMS,
                             1e-5f,
                             work.add.residual,
                             .weight = rig_noise(rig, BUFFER_FLOAT, 1, widths.hidden, 2),
                             .output = rig_buffer(rig, BUFFER_ACTIVATION, rows, widths.hidden)};
    } else if (kernel == KERNEL_STORE) {
        work.store = (StoreOp){.qkv = rig_noise(rig, BUFFER_ACTIVATION, rows, qkv_columns(widths), 1),
                               .heads = widths.heads,
                               .angles = rig_noise(rig, BUFFER_FLOAT, rows, widths.head_size, 2),
                               .cache = rig_cache(rig, widths.kv_heads, widths.head_size)};
    } else if (kernel == KERNEL_ACTIVATE) {
        work.activate = (ActivateOp){rows, ACTIVATION_SILU, .gated = true,
                                     .input = rig_noise(rig, BUFFER_ACTIVATION, rows, 2 * widths.mlp, 1),
                                     .output = rig_buffer(rig, BUFFER_ACTIVATION, rows, widths.mlp)};
    } else {
        Buffer *logits = rig_buffer(rig, BUFFER_FLOAT, rows, widths.vocabulary);
        rig_fill(rig, logits, logit_at, 1);
        work.sample = (SampleOp){{0, rows}, logits};
    }
    return work;
}

static void queue_row_work(Rig *rig, const void *context, int repeat) {
    (void)repeat;
    const RowWork *work = context;
    switch (work->kernel) {
    case KERNEL_NORM:
        CALL(rig, add, &work->add);
        CALL(rig, norm, &work->norm);
        break;
    case KERNEL_STORE: CALL(rig, store, &work->store); break;
    case KERNEL_ACTIVATE: CALL(rig, activate, &work->activate); break;
    default: CALL(rig, sample, &work->sample);
    }
}

static void time_row_kernel(const Subject *subject, Kernel kernel, Widths widths, int rows) {
    Workload work = {.bytes = (double)rows * row_bytes(kernel, widths)};
    snprintf(work.name, sizeof work.name, "%s %s rows=%d", KERNEL_NAMES[kernel], subject->sizes.name, rows);
    if (work.bytes == 0 || !stopwatch_admits(&work, work.bytes, 0))
        return;
    Rig rig = rig_open_gpu(0, DTYPE_BF16, true);
    rig_prepare(&rig, rows, rows, 1, widths.vocabulary);
    RowWork row_work = make_row_work(&rig, kernel, widths, rows);
    describe_step(&rig, (StepShape){kernel == KERNEL_TOP_P ? STEP_TOP_P : STEP_DECODE, rows, 1});
    stopwatch_report(&work, time_repeated(&rig, queue_row_work, &row_work, stopwatch_repeats(&work)), 0);
    rig_close(&rig);
}

void time_row_kernels(const Subject *subject) {
    static const int ROWS[] = {1, 16, 64, 512};
    Widths widths = widths_of(subject);
    for (Kernel kernel = 0; kernel < KERNELS; kernel++)
        for (size_t i = 0; i < (agenda.small ? 1 : COUNT_OF(ROWS)); i++)
            if (kernel < KERNEL_GREEDY || ROWS[i] <= LOGIT_ROWS)
                time_row_kernel(subject, kernel, widths, ROWS[i]);
}
