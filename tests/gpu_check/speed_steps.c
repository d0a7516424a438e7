/* Times whole steps of one rank, with nothing sent to any other. */
#include "common/clock.h"
#include "engine/footprint.h"
#include "tests/gpu_check/agenda.h"
#include "tests/gpu_check/speed.h"
#include "tests/gpu_check/timing.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* ---- What a step must do ---- */

/* How often a step multiplies by a kind of matrix: with all its rows, and with only those that give a token,
 * which are all that the last layer needs once it has its keys and values. */
typedef struct {
    int whole, outputs_only;
} Uses;

static Uses uses_of(const Model *model, Part part) {
    return part == PART_HEAD    ? (Uses){0, 1}
           : part == PART_VALUE ? (Uses){model->layer_count, 0}
                                : (Uses){model->layer_count - 1, 1};
}

/* Each row takes `chosen` of `count` matrices. The choice stays on the GPU, so it is taken to be random. */
static void add_matrices(Workload *work, const MatrixShape *shape, int chosen, int count, int uses,
                         int rows) {
    double expected_matrices = count * (1 - pow(1 - (double)chosen / count, rows));
    work->bytes += uses * expected_matrices * (double)matrix_bytes(shape);
    work->multiply_adds += (double)uses * rows * chosen * shape->rows * shape->columns;
}

static void add_part(Workload *work, const Model *model, Part part, MatrixShape shape, StepShape step) {
    bool is_expert = part_is_per_expert(part);
    int chosen = is_expert ? model->routing.chosen : 1, count = is_expert ? model->most_experts : 1;
    Uses uses = uses_of(model, part);
    add_matrices(work, &shape, chosen, count, uses.whole, step.rows);
    add_matrices(work, &shape, chosen, count, uses.outputs_only, step_extent(step).sequences);
}

static double page_bytes(const SyntheticModel *model, Dtype dtype) {
    return (double)footprint_page_bytes(&model->model, model->plan.shards, STATE_PAGED, dtype, true);
}

static Workload workload_of(const Subject *subject, const SyntheticModel *planned, Dtype dtype,
                            StepShape step) {
    static const Part ROUTED[] = {PART_ROUTER, PART_EXPERT_GATE, PART_EXPERT_UP, PART_EXPERT_DOWN};
    const Model *model = &planned->model;
    const Shard *shard = planned->plan.shards;
    StepExtent extent = step_extent(step);
    int queries = shard_share(shard, &model->layers[0]).heads.count * model->layers[0].head_size;
    Workload work = {.bytes = extent.positions / PAGE_TOKENS * page_bytes(planned, dtype),
                     .multiply_adds = 2 * extent.pairs * queries * model->layer_count};
    for (const Product *product = PRODUCTS; product < PRODUCTS + PRODUCT_COUNT; product++) {
        MatrixShape shape = product_shape(planned, product, dtype);
        if (shape.rows)
            add_part(&work, model, product->last, shape, step);
    }
    for (size_t i = 0; model->most_experts && i < COUNT_OF(ROUTED); i++)
        add_part(&work, model, ROUTED[i], shard_shape(model, shard, (TensorId){.part = ROUTED[i]}, dtype),
                 step);
    snprintf(work.name, sizeof work.name, "step %s %s %s layers=%d rows=%d context=%d", subject->sizes.name,
             dtype_name(dtype), step_kind_name(step.kind), model->layer_count, step.rows, step.context);
    return work;
}

static double memory_for(const SyntheticModel *model, Dtype dtype, StepShape step) {
    StepExtent extent = step_extent(step);
    Limits limits = {.max_context = step.context,
                     .max_batch_tokens = step.rows,
                     .max_requests = extent.sequences,
                     .kv_pages = extent.pages};
    return (double)shard_weight_bytes(&model->model, model->plan.shards, dtype) +
           (double)footprint_work_bytes(&model->model, model->plan.shards, &limits, 1, true) +
           extent.pages * page_bytes(model, dtype);
}

/* For the step's products alone; 0 if it has experts. */
static double cublas_seconds(const SyntheticModel *model, StepShape step) {
    double seconds = 0;
    for (const Product *product = PRODUCTS; !model->model.most_experts && product < PRODUCTS + PRODUCT_COUNT;
         product++) {
        MatrixShape shape = product_shape(model, product, DTYPE_BF16);
        Uses uses = uses_of(&model->model, product->last);
        if (uses.whole)
            seconds += uses.whole * time_like_cublas(&shape, step.rows);
        if (uses.outputs_only)
            seconds += uses.outputs_only * time_like_cublas(&shape, step_extent(step).sequences);
    }
    return seconds;
}

/* ---- Loading ---- */

/* A forward pass keeps its caches to itself, so they are noted as the backend makes them. */
static struct {
    KvCache *(*create)(Backend *, const KvShape *, Error *);
    KvCache *caches[MODEL_MAX_LAYERS];
    int count;
    KvShape shape;
} noted;

static KvCache *create_and_note(Backend *backend, const KvShape *shape, Error *err) {
    noted.shape = *shape;
    return noted.caches[noted.count++] = noted.create(backend, shape, err);
}

/* Seconds for each byte that the weights would have in bf16: a cautious guess, and then the last load's. */
static double loading_pace = 0.5e-9;

static double plain_bytes(const SyntheticModel *model) {
    return (double)shard_weight_bytes(&model->model, model->plan.shards, DTYPE_BF16);
}

static void load(Rig *rig, SyntheticModel *model) {
    double start = clock_seconds();
    noted.create = rig->backend->cache_create;
    noted.count = 0;
    rig->backend->cache_create = create_and_note;
    synthetic_load(model, rig);
    rig->backend->cache_create = noted.create;
    loading_pace = (clock_seconds() - start) / plain_bytes(model);
    fill_caches(rig, noted.caches, noted.count, noted.shape.heads, noted.shape.head_size);
}

/* ---- Timing ---- */

typedef struct {
    Rig rig;
    SyntheticModel *model;
    TokenLogprob *results;
} Stepping;

static void run_step(void *context) {
    Stepping *work = context;
    MUST(forward_step(work->model->forward, &work->rig.batch, work->results, &failure));
    for (int i = 0; i < work->rig.batch.count.results; i++)
        if (work->results[i].token == TOKEN_NOT_FINITE)
            fail("a step gave logits that are not finite");
}

void time_steps(const Subject *subject, Dtype dtype, const StepShape *steps, int count, Timing *out) {
    SyntheticModel *model = subject_plan(subject);
    StepShape *admitted = must_allocate((size_t)count, sizeof *admitted);
    int *places = must_allocate((size_t)count, sizeof *places), admitted_count = 0;
    double loading_seconds = 2 * loading_pace * plain_bytes(model); /* codes take longer to pack */
    for (int i = 0; i < count; i++) {
        Workload work = workload_of(subject, model, dtype, steps[i]);
        if (stopwatch_admits(&work, memory_for(model, dtype, steps[i]), loading_seconds)) {
            cublas_seconds(model, steps[i]); /* which is remembered, while there is still room for it */
            places[admitted_count] = i;
            admitted[admitted_count++] = steps[i];
        }
    }
    if (admitted_count) {
        Stepping stepping = {rig_open_gpu(0, dtype, true), model, NULL};
        reserve_for_steps(&stepping.rig, admitted, admitted_count, model->model.vocabulary);
        stepping.results = must_allocate((size_t)stepping.rig.limits.batch.sequences, sizeof(TokenLogprob));
        load(&stepping.rig, model);
        for (int i = 0; i < admitted_count; i++) {
            Workload work = workload_of(subject, model, dtype, admitted[i]);
            describe_step(&stepping.rig, admitted[i]);
            Timing timing =
                stopwatch_report(&work, time_best(run_step, &stepping), cublas_seconds(model, admitted[i]));
            if (out)
                out[places[i]] = timing;
        }
        free(stepping.results);
        rig_close(&stepping.rig);
    }
    synthetic_free(model);
    free(admitted);
    free(places);
}
