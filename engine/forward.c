#include "engine/forward.h"

#include "engine/footprint.h"
#include "engine/step.h"

#include <stdlib.h>

typedef struct {
    LayerBlock mixer, feed_forward;
} LayerBlocks;

struct Forward {
    Pass pass;
    const Shard *shard;
    const WeightSet *ends;
    Buffer *frequencies;  /* RoPE's; NULL where the model has none */
    Buffer *logits;       /* [up to LOGIT_ROWS][footprint_logits] */
    LayerBlocks layers[]; /* the shard's, from 0 */
};

/* ---- A step ---- */

/* Each rank looks up the tokens of its own share of the vocabulary, and gives zero for the others. */
static void embed(Forward *forward) {
    Pass *pass = &forward->pass;
    const Weight *weights = forward->ends->of;
    PASS_RUN(pass, embed, EmbedOp, .table = weights[PART_EMBEDDING].matrix,
             .first_token = forward->shard->vocabulary.begin, .output = pass->partial);
    pass_add_partials(pass, (AddOp){.overwrite = true, .positions = weights[PART_POSITIONS].values});
    if (weights[PART_EMBEDDING_NORM].values)
        pass_normalize(pass, &weights[PART_EMBEDDING_NORM], pass->residual);
}

static const Buffer *last_bias(const LayerBlock *block) {
    return block->weights->of[block->type->last_matrix].bias;
}

static void run_layer(Pass *pass, const LayerBlocks *layer) {
    const LayerBlock *mixer = &layer->mixer, *feed_forward = &layer->feed_forward;
    mixer->type->run(pass, mixer);
    if (pass->model->parallel_residual) {
        feed_forward->type->run(pass, feed_forward);
        pass_add_partials(pass, (AddOp){.biases = {last_bias(mixer), last_bias(feed_forward)}});
    } else {
        pass_add_partials(pass, (AddOp){.biases = {last_bias(mixer)}});
        feed_forward->type->run(pass, feed_forward);
        pass_add_partials(pass, (AddOp){.biases = {last_bias(feed_forward)}});
    }
}

static void choose_tokens(Forward *forward) {
    Pass *pass = &forward->pass;
    const Weight *head = &forward->ends->of[PART_HEAD];
    pass_normalize(pass, &forward->ends->of[PART_FINAL_NORM], pass->normed);
    for (int first = 0; first < pass->rows; first += LOGIT_ROWS) {
        int rows = MIN(LOGIT_ROWS, pass->rows - first);
        PASS_RUN(pass, matmul, MatmulOp, .first_row = first, .rows = rows, .matrix = head->matrix,
                 .input = pass->normed, .bias = head->bias, .output = forward->logits);
        pass->ok =
            pass->ok && pass->collectives->gather_logits(pass->collectives, forward->logits, rows, pass->err);
        if (forward->shard->leader)
            PASS_RUN(pass, sample, SampleOp, .outputs = {first, rows}, .logits = forward->logits);
    }
}

bool forward_step(Forward *forward, const Batch *batch, TokenLogprob *results, Error *err) {
    Pass *pass = &forward->pass;
    Collectives *collectives = pass->collectives;
    const Shard *shard = forward->shard;
    pass->batch = batch;
    pass->rows = batch->count.rows;
    pass->err = err;

    pass->ok = pass->backend->begin_step(pass->backend, batch, err);
    if (!shard->first)
        pass->ok = pass->ok && collectives->receive_residual(collectives, pass->residual, pass->rows, err);
    if (pass->angles)
        PASS_RUN(pass, angles, AnglesOp, .frequencies = forward->frequencies, .angles = pass->angles);
    if (shard->first)
        embed(forward);
    for (int index = 0; index < shard->layers.count; index++)
        run_layer(pass, &forward->layers[index]);
    if (shard->last)
        choose_tokens(forward);
    else
        pass->ok = pass->ok && collectives->send_residual(collectives, pass->residual, pass->rows, err);
    return pass->ok && pass->backend->end_step(pass->backend, results, err);
}

void forward_watch(Forward *forward, Watcher watcher) {
    forward->pass.watcher = watcher;
}

/* ---- Creating ---- */

typedef struct {
    Forward *forward;
    const Placement *placement;
    const Limits *limits;
    Error *err;
} Builder;

static bool create_buffer(const Builder *builder, BufferKind kind, int rows, int columns, Buffer **out) {
    Backend *backend = builder->placement->backend;
    *out = backend->buffer_create(backend, kind, rows, columns, builder->err);
    return *out;
}

static bool create_shared_buffers(const Builder *builder) {
    Forward *forward = builder->forward;
    Pass *pass = &forward->pass;
    int rows = builder->limits->max_batch_tokens, hidden = pass->model->hidden;
    return create_buffer(builder, BUFFER_FLOAT, rows, hidden, &pass->residual) &&
           create_buffer(builder, BUFFER_ACTIVATION, rows, hidden, &pass->normed) &&
           create_buffer(builder, BUFFER_PARTIAL, rows, hidden, &pass->partial) &&
           create_buffer(builder, BUFFER_FLOAT, MIN(rows, LOGIT_ROWS),
                         footprint_logits(pass->model, forward->shard), &forward->logits);
}

static bool create_rope(const Builder *builder) {
    Forward *forward = builder->forward;
    Pass *pass = &forward->pass;
    int channels = pass->model->rope.channels;
    if (channels == 0)
        return true;
    float frequencies[MODEL_MAX_HEAD_SIZE / 2];
    for (int pair = 0; pair < channels / 2; pair++)
        frequencies[pair] = model_rotary_frequency(pass->model, pair);
    forward->frequencies = pass_constants(pass, frequencies, channels / 2, builder->err);
    return forward->frequencies &&
           create_buffer(builder, BUFFER_FLOAT, builder->limits->max_batch_tokens, channels, &pass->angles);
}

/* Gives a block what it needs. It uses the buffers of `twin`, unless that is NULL. */
static bool equip(const Builder *builder, LayerBlock *block, const BlockNeeds *needs,
                  const LayerBlock *twin) {
    for (int i = 0; i < BLOCK_BUFFERS; i++) {
        if (twin)
            block->buffers[i] = twin->buffers[i];
        else if (!create_buffer(builder, BUFFER_ACTIVATION, builder->limits->max_batch_tokens,
                                needs->widths[i], &block->buffers[i]))
            return false;
    }
    if (needs->has_cache) {
        Backend *backend = builder->placement->backend;
        KvShape shape = {plan_kv_dtype(builder->placement->dtype), builder->limits->kv_pages, needs->kv_heads,
                         needs->head_size};
        block->cache = backend->cache_create(backend, &shape, builder->err);
        if (!block->cache)
            return false;
    }
    return !block->type->prepare || block->type->prepare(&builder->forward->pass, block, builder->err);
}

static bool create_layer(const Builder *builder, int number, const WeightSet *weights) {
    const Model *model = builder->placement->model;
    const Shard *shard = builder->placement->shard;
    const Layer *layer = &model->layers[number];
    LayerNeeds needs = footprint_of_layer(model, shard, number);
    LayerBlocks *all = builder->forward->layers, *own = &all[number - shard->layers.begin];
    own->mixer = own->feed_forward =
        (LayerBlock){.layer = layer,
                     .share = shard_share(shard, layer),
                     .weights = weights,
                     .total_units = needs.mixer.units + needs.feed_forward.units};
    own->mixer.type = block_type(layer->mixer);
    own->mixer.is_last_mixer = number == model->layer_count - 1;
    own->feed_forward.type = block_type(layer->feed_forward);
    own->feed_forward.accumulates = model->parallel_residual;

    int twin_number = footprint_twin(model, shard, number);
    const LayerBlocks *twin = twin_number >= 0 ? &all[twin_number - shard->layers.begin] : NULL;
    return equip(builder, &own->mixer, &needs.mixer, twin ? &twin->mixer : NULL) &&
           equip(builder, &own->feed_forward, &needs.feed_forward, twin ? &twin->feed_forward : NULL);
}

Forward *forward_create(const Placement *placement, const Weights *weights, const Limits *limits,
                        Collectives *collectives, Error *err) {
    const Shard *shard = placement->shard;
    Backend *backend = placement->backend;
    Forward *forward = calloc(1, sizeof *forward + (size_t)shard->layers.count * sizeof *forward->layers);
    if (!forward) {
        error_no_memory(err);
        return NULL;
    }
    forward->pass = (Pass){.model = placement->model, .backend = backend, .collectives = collectives};
    forward->shard = shard;
    forward->ends = &weights->ends;

    Builder builder = {forward, placement, limits, err};
    bool ok = create_shared_buffers(&builder) && create_rope(&builder);
    for (int index = 0; ok && index < shard->layers.count; index++)
        ok = create_layer(&builder, shard->layers.begin + index, &weights->layers[index]);
    StepLimits most = {step_capacity(limits), limits->max_context,
                       shard->last && shard->leader ? placement->model->vocabulary : 0};
    if (ok && backend->prepare(backend, &most, err))
        return forward;
    free(forward);
    return NULL;
}

void forward_free(Forward *forward) {
    free(forward);
}
