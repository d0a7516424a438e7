#include "engine/forward.h"

#include "engine/step.h"

#include <stdlib.h>

struct Forward {
    const Model *model;
    const Shard *shard;
    const Weights *weights;
    Backend *backend;
    Collectives *collectives;
    Watcher watcher;

    Buffer *residual, *normed, *partial; /* [rows][hidden] */
    Buffer *qkv, *attended;              /* [rows][the rank's heads] */
    Buffer *expanded, *activated;        /* [rows][the rank's MLP columns] */
    Buffer *logits;
    Buffer *frequencies, *angles, *slopes; /* NULL where the model has none */

    /* The step in hand: */
    const Batch *batch;
    int rows; /* still of use */
    Error *err;

    KvCache *caches[]; /* for each of the shard's layers */
};

/* Calls the backend with an operation whose fields follow. */
#define RUN(function, Op, ...) forward->backend->function(forward->backend, &(Op){__VA_ARGS__}, forward->err)

static bool is_gated(const Model *model) {
    return model_has(model, (TensorId){.part = PART_GATE});
}

static bool normalize(Forward *forward, const Weight *norm, Buffer *output) {
    return RUN(norm, NormOp, .rows = forward->rows, .kind = forward->model->family->norm,
               .epsilon = forward->model->norm_epsilon, .input = forward->residual, .weight = norm->values,
               .bias = norm->bias, .output = output);
}

void forward_watch(Forward *forward, Watcher watcher) {
    forward->watcher = watcher;
}

static void show(const Forward *forward, Part part, const Buffer *input) {
    if (forward->watcher.see)
        forward->watcher.see(forward->watcher.context, part, input, forward->rows);
}

/* With a matrix that is cut by rows. */
static bool project(Forward *forward, const Weight *weights, Part part, Buffer *output) {
    show(forward, part, forward->normed);
    return RUN(matmul, MatmulOp, .rows = forward->rows, .matrix = weights[part].matrix,
               .input = forward->normed, .bias = weights[part].bias, .output = output);
}

/* With a matrix that is cut by columns. Its bias waits for add_to_residual. */
static bool contribute(Forward *forward, const Weight *weights, Part part, const Buffer *input,
                       bool accumulate) {
    show(forward, part, input);
    int units = forward->model->heads + CEIL_DIV(forward->model->mlp, MLP_UNIT);
    return RUN(matmul, MatmulOp, .rows = forward->rows, .matrix = weights[part].matrix, .input = input,
               .output = forward->partial, .accumulate = accumulate, .total_units = units);
}

static bool add_to_residual(Forward *forward, AddOp op) {
    op.rows = forward->rows;
    op.residual = forward->residual;
    op.partial = forward->partial;
    return forward->collectives->all_reduce(forward->collectives, forward->partial, forward->rows,
                                            forward->err) &&
           forward->backend->add(forward->backend, &op, forward->err);
}

static bool embed(Forward *forward) {
    const Weight *weights = forward->weights->ends.of;
    return RUN(embed, EmbedOp, .table = weights[PART_EMBEDDING].matrix,
               .first_token = forward->shard->vocabulary.begin, .output = forward->partial) &&
           add_to_residual(forward,
                           (AddOp){.overwrite = true, .positions = weights[PART_POSITIONS].values}) &&
           (!weights[PART_EMBEDDING_NORM].values ||
            normalize(forward, &weights[PART_EMBEDDING_NORM], forward->residual));
}

static bool attention(Forward *forward, const Weight *weights, int index) {
    const Model *model = forward->model;
    Range heads = forward->shard->heads;
    int layer = forward->shard->layers.begin + index, group = model->heads / model->kv_heads;
    return normalize(forward, &weights[PART_ATTENTION_NORM], forward->normed) &&
           project(forward, weights, PART_QUERY, forward->qkv) &&
           RUN(store, StoreOp, .qkv = forward->qkv, .heads = heads.count,
               .query_norm = weights[PART_QUERY_NORM].values, .key_norm = weights[PART_KEY_NORM].values,
               .epsilon = model->norm_epsilon, .angles = forward->angles, .pairing = model->family->pairing,
               .cache = forward->caches[index]) &&
           RUN(attend, AttendOp, .qkv = forward->qkv, .heads = heads.count, .group = group,
               .group_offset = heads.begin % group, .cache = forward->caches[index],
               .scale = model_attention_scale(model, layer), .window = model->windows[layer],
               .slopes = forward->slopes, .output = forward->attended);
}

/* A layer with no second norm feeds the MLP from its first. */
static bool mlp(Forward *forward, const Weight *weights, bool accumulate) {
    return (!weights[PART_MLP_NORM].values || normalize(forward, &weights[PART_MLP_NORM], forward->normed)) &&
           project(forward, weights, PART_UP, forward->expanded) &&
           RUN(activate, ActivateOp, .rows = forward->rows, .function = forward->model->activation,
               .gated = is_gated(forward->model), .input = forward->expanded, .output = forward->activated) &&
           contribute(forward, weights, PART_DOWN, forward->activated, accumulate);
}

/* After the model's last attention, only the rows that give a token matter. */
static bool drop_other_rows(Forward *forward) {
    Backend *backend = forward->backend;
    if (forward->rows == forward->batch->count.outputs)
        return true;
    forward->rows = forward->batch->count.outputs;
    return backend->keep_outputs(backend, forward->residual, forward->err) &&
           backend->keep_outputs(backend, forward->normed, forward->err) &&
           backend->keep_outputs(backend, forward->attended, forward->err);
}

static bool run_layer(Forward *forward, int index) {
    const Weight *weights = forward->weights->layers[index].of;
    bool final = forward->shard->layers.begin + index == forward->model->layers - 1;
    if (!attention(forward, weights, index) || (final && !drop_other_rows(forward)) ||
        !contribute(forward, weights, PART_OUTPUT, forward->attended, false))
        return false;
    if (forward->model->parallel_residual)
        return mlp(forward, weights, true) &&
               add_to_residual(forward,
                               (AddOp){.biases = {weights[PART_OUTPUT].bias, weights[PART_DOWN].bias}});
    return add_to_residual(forward, (AddOp){.biases = {weights[PART_OUTPUT].bias}}) &&
           mlp(forward, weights, false) &&
           add_to_residual(forward, (AddOp){.biases = {weights[PART_DOWN].bias}});
}

static bool choose_tokens(Forward *forward) {
    const Weight *weights = forward->weights->ends.of, *head = &weights[PART_HEAD];
    Collectives *collectives = forward->collectives;
    bool ok = normalize(forward, &weights[PART_FINAL_NORM], forward->normed);
    for (int first = 0; ok && first < forward->rows; first += LOGIT_ROWS) {
        int rows = MIN(LOGIT_ROWS, forward->rows - first);
        ok = RUN(matmul, MatmulOp, .first_row = first, .rows = rows, .matrix = head->matrix,
                 .input = forward->normed, .bias = head->bias, .output = forward->logits) &&
             collectives->gather_logits(collectives, forward->logits, rows, forward->err) &&
             (!forward->shard->leader ||
              RUN(sample, SampleOp, .outputs = {first, rows}, .logits = forward->logits));
    }
    return ok;
}

bool forward_step(Forward *forward, const Batch *batch, TokenLogprob *results, Error *err) {
    Backend *backend = forward->backend;
    Collectives *collectives = forward->collectives;
    const Shard *shard = forward->shard;
    forward->batch = batch;
    forward->rows = batch->count.rows;
    forward->err = err;

    bool ok =
        backend->begin_step(backend, batch, err) &&
        (shard->first || collectives->receive_residual(collectives, forward->residual, forward->rows, err)) &&
        (!forward->angles ||
         RUN(angles, AnglesOp, .frequencies = forward->frequencies, .angles = forward->angles)) &&
        (!shard->first || embed(forward));
    for (int index = 0; ok && index < shard->layers.count; index++)
        ok = run_layer(forward, index);
    return ok &&
           (shard->last ? choose_tokens(forward)
                        : collectives->send_residual(collectives, forward->residual, forward->rows, err)) &&
           backend->end_step(backend, results, err);
}

typedef struct {
    size_t field; /* in Forward */
    BufferKind kind;
    int rows, columns;
} BufferSize;

typedef struct {
    BufferSize of[8];
} BufferSizes;

static BufferSizes buffer_sizes(const Model *model, const Shard *shard, int rows) {
    int queries = shard->heads.count * model->head_size, keys = shard->kv_heads.count * model->head_size;
    int logits = !shard->last ? 0 : shard->leader ? model->vocabulary : shard->vocabulary.count;
    return (BufferSizes){{
        {offsetof(Forward, residual), BUFFER_FLOAT, rows, model->hidden},
        {offsetof(Forward, normed), BUFFER_ACTIVATION, rows, model->hidden},
        {offsetof(Forward, partial), BUFFER_PARTIAL, rows, model->hidden},
        {offsetof(Forward, qkv), BUFFER_ACTIVATION, rows, queries + 2 * keys},
        {offsetof(Forward, attended), BUFFER_ACTIVATION, rows, queries},
        {offsetof(Forward, expanded), BUFFER_ACTIVATION, rows, shard->mlp.count * (1 + is_gated(model))},
        {offsetof(Forward, activated), BUFFER_ACTIVATION, rows, shard->mlp.count},
        {offsetof(Forward, logits), BUFFER_FLOAT, MIN(rows, LOGIT_ROWS), logits},
    }};
}

uint64_t forward_work_bytes(const Model *model, const Shard *shard, const Limits *limits, int threads) {
    BufferSizes sizes = buffer_sizes(model, shard, limits->max_batch_tokens);
    uint64_t bytes = 0;
    for (const BufferSize *size = sizes.of; size < sizes.of + COUNT_OF(sizes.of); size++)
        bytes += (uint64_t)size->rows * (uint64_t)size->columns *
                 (size->kind == BUFFER_PARTIAL ? sizeof(double) : sizeof(float));
    /* A backend's own: a matmul's quantized input, and for each thread a panel, attention's scores and a
     * sampler. */
    bytes += (uint64_t)limits->max_batch_tokens * (uint64_t)MAX(model->hidden, shard->mlp.count) * 3;
    uint64_t sampler = shard->last && shard->leader ? (uint64_t)model->vocabulary * 20 : 0;
    uint64_t panel = (uint64_t)MAX(model->hidden, shard->mlp.count) * PANEL_ROWS * sizeof(float);
    return bytes + (uint64_t)threads * (panel + (uint64_t)limits->max_context * 24 + sampler);
}

/* A one-row buffer of `value(model, index)` for a range of indices. */
static Buffer *tabulate(Forward *forward, Range indices, float (*value)(const Model *, int), Error *err) {
    float values[MAX(MODEL_MAX_HEADS, MODEL_MAX_HEAD_SIZE / 2)];
    for (int i = 0; i < indices.count; i++)
        values[i] = value(forward->model, indices.begin + i);
    Backend *backend = forward->backend;
    Buffer *buffer = backend->buffer_create(backend, BUFFER_FLOAT, 1, indices.count, err);
    return buffer && backend->buffer_write(backend, buffer, 0, (Range){0, indices.count}, values, err)
               ? buffer
               : NULL;
}

static bool create_buffers(Forward *forward, int rows, Error *err) {
    const Model *model = forward->model;
    Backend *backend = forward->backend;
    BufferSizes sizes = buffer_sizes(model, forward->shard, rows);
    for (const BufferSize *size = sizes.of; size < sizes.of + COUNT_OF(sizes.of); size++) {
        Buffer **buffer = (Buffer **)((char *)forward + size->field);
        *buffer = backend->buffer_create(backend, size->kind, size->rows, size->columns, err);
        if (!*buffer)
            return false;
    }
    if (model->family->position == POSITION_ALIBI) {
        forward->slopes = tabulate(forward, forward->shard->heads, model_alibi_slope, err);
        return forward->slopes;
    }
    if (model->rope.channels == 0)
        return true;
    forward->frequencies =
        tabulate(forward, (Range){0, model->rope.channels / 2}, model_rotary_frequency, err);
    if (forward->frequencies)
        forward->angles = backend->buffer_create(backend, BUFFER_FLOAT, rows, model->rope.channels, err);
    return forward->angles;
}

Forward *forward_create(const Placement *placement, const Weights *weights, const Limits *limits,
                        Collectives *collectives, Error *err) {
    const Model *model = placement->model;
    const Shard *shard = placement->shard;
    Backend *backend = placement->backend;
    Forward *forward = calloc(1, sizeof *forward + (size_t)shard->layers.count * sizeof(KvCache *));
    if (!forward) {
        error_no_memory(err);
        return NULL;
    }
    *forward = (Forward){
        .model = model, .shard = shard, .weights = weights, .backend = backend, .collectives = collectives};

    bool ok = create_buffers(forward, limits->max_batch_tokens, err);
    KvShape kv = {plan_kv_dtype(placement->dtype), limits->kv_pages, shard->kv_heads.count, model->head_size};
    for (int index = 0; ok && index < shard->layers.count; index++) {
        forward->caches[index] = backend->cache_create(backend, &kv, err);
        ok = forward->caches[index];
    }
    StepLimits most = {step_capacity(limits), limits->max_context,
                       shard->last && shard->leader ? model->vocabulary : 0};
    if (ok && backend->prepare(backend, &most, err))
        return forward;
    free(forward);
    return NULL;
}

void forward_free(Forward *forward) {
    free(forward);
}
