#include "engine/forward.h"

#include "engine/footprint.h"
#include "engine/layer_pass.h"
#include "engine/padding.h"
#include "engine/step.h"
#include "engine/streams.h"
#include "model/precision.h"

#include <stdlib.h>

struct Forward {
    Pass pass;
    const Shard *shard;
    const WeightSet *ends;
    Collectives *collectives;
    Padding *padding; /* NULL unless the backend replays steps */
    Handover received, sent;
    Buffer *logits;     /* [footprint_head_rows][footprint_logits] */
    Buffer *peaks;      /* as in ShortlistOp; NULL unless the rank makes shortlists */
    LayerPass layers[]; /* the shard's, from 0 */
};

/* ---- A step ---- */

/* Each rank looks up the tokens of its own share of the vocabulary, and gives zero for the others. */
static void embed(Forward *forward) {
    Pass *pass = &forward->pass;
    const Weight *weights = forward->ends->of;
    PASS_RUN(pass, embed, EmbedOp, .table = weights[PART_EMBEDDING].matrix,
             .first_token = forward->shard->vocabulary.begin, .output = pass->partial);
    pass_add_partials(pass, (AddOp){.residual = pass->residual,
                                    .overwrite = true,
                                    .multiplier = pass->model->embedding_multiplier,
                                    .positions = weights[PART_POSITIONS].values});
    if (weights[PART_EMBEDDING_NORM].values)
        pass_normalize(pass, pass->residual, &weights[PART_EMBEDDING_NORM], pass->residual);
    streams_begin(pass);
}

static void make_angles(Forward *forward) {
    Pass *pass = &forward->pass;
    for (int i = 0; i < MODEL_MAX_ROPES; i++)
        if (pass->angles[i])
            PASS_RUN(pass, angles, AnglesOp, .frequencies = pass->frequencies[i], .angles = pass->angles[i],
                     .magnitude = pass->model->ropes[i].magnitude);
}

static void scale_logits(Pass *pass, Buffer logits, int rows, int columns) {
    const Model *model = pass->model;
    logits.columns = columns;
    if (multiplier_or_one(model->logit_multiplier) != 1 || model->logit_cap != 0)
        PASS_RUN(pass, scale, ScaleOp, .rows = rows, .values = &logits, .multiplier = model->logit_multiplier,
                 .cap = model->logit_cap);
}

static void sample_whole_rows(Forward *forward, Buffer *logits, Range outputs) {
    Pass *pass = &forward->pass;
    Collectives *collectives = pass->collectives;
    if (forward->shard->peers.count > 1)
        pass->ok = pass->ok && collectives->gather_logits(collectives, logits, outputs.count, pass->err);
    if (!forward->shard->leader)
        return;
    scale_logits(pass, *logits, outputs.count, pass->model->vocabulary);
    PASS_RUN(pass, sample, SampleOp, .outputs = outputs, .logits = logits);
}

static void sample_shortlists(Forward *forward, Buffer *logits, Range outputs) {
    Pass *pass = &forward->pass;
    Backend *backend = pass->backend;
    Collectives *collectives = pass->collectives;
    const Shard *shard = forward->shard;
    ShortlistOp op = {.outputs = outputs,
                      .rank = shard->place,
                      .ranks = shard->peers.count,
                      .tokens = shard->vocabulary,
                      .vocabulary = pass->model->vocabulary,
                      .logits = logits,
                      .peaks = forward->peaks};
    size_t bytes = 0;
    scale_logits(pass, *logits, outputs.count, shard->vocabulary.count);
    pass->ok = pass->ok && backend->find_peaks(backend, &op, pass->err);
    pass->ok = pass->ok && collectives->all_reduce(collectives, op.peaks, outputs.count, pass->err);
    pass->ok = pass->ok && backend->shortlist(backend, &op, &bytes, pass->err);
    pass->ok = pass->ok && collectives->gather_shortlists(collectives, op.logits, bytes, pass->err);
    if (shard->leader)
        pass->ok = pass->ok && backend->sample_shortlists(backend, &op, pass->err);
}

/* The logits of `outputs` are in the buffer's top rows. */
static void sample_in_turns(Forward *forward, Range outputs) {
    for (int done = 0; done < outputs.count; done += LOGIT_ROWS) {
        Buffer rest = *forward->logits;
        rest.data = (float *)rest.data + (size_t)done * (size_t)rest.stride;
        rest.rows -= done;
        Range turn = {outputs.begin + done, MIN(LOGIT_ROWS, outputs.count - done)};
        (forward->peaks ? sample_shortlists : sample_whole_rows)(forward, &rest, turn);
    }
}

static void choose_tokens(Forward *forward) {
    Pass *pass = &forward->pass;
    const Weight *head = &forward->ends->of[PART_HEAD];
    pass_keep_outputs(pass, pass->streams); /* unless the last layer's mixer has done it */
    streams_merge(pass, forward->ends, PART_FINAL_STREAMS);
    pass_normalize(pass, pass->residual, &forward->ends->of[PART_FINAL_NORM], pass->normed);
    for (int first = 0; first < pass->rows; first += forward->logits->rows) {
        int rows = MIN(forward->logits->rows, pass->rows - first);
        PASS_RUN(pass, matmul, MatmulOp, .first_row = first, .rows = rows, .matrix = head->matrix,
                 .input = pass->normed, .bias = head->bias, .output = forward->logits);
        sample_in_turns(forward, (Range){first, rows});
    }
}

bool forward_step(Forward *forward, const Batch *batch, TokenLogprob *results, Error *err) {
    Pass *pass = &forward->pass;
    Collectives *collectives = forward->collectives;
    const Shard *shard = forward->shard;
    if (forward->padding)
        batch = padding_apply(forward->padding, batch);
    /* A rehearsal needs the other ranks only if it makes a graph that is kept. */
    pass->collectives = batch->is_rehearsal && !batch_suits_graph(batch) ? collectives_alone() : collectives;
    pass->batch = batch;
    pass->rows = batch->count.rows;
    pass->err = err;

    pass->ok = pass->backend->begin_step(pass->backend, batch, err);
    if (!shard->first && !batch->is_rehearsal)
        pass->ok = pass->ok && collectives->receive_residual(collectives, forward->received, pass->rows, err);
    make_angles(forward);
    if (shard->first)
        embed(forward);
    for (int index = 0; index < shard->layers.count; index++)
        layer_pass_run(pass, &forward->layers[index]);
    if (shard->last)
        choose_tokens(forward);
    else if (!batch->is_rehearsal)
        pass->ok = pass->ok && collectives->send_residual(collectives, forward->sent, pass->rows, err);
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

static bool gathers_whole_rows(const Backend *backend) {
    return !backend->shortlist;
}

static bool create_logits(const Builder *builder) {
    Forward *forward = builder->forward;
    const Shard *shard = forward->shard;
    bool on_gpu = gathers_whole_rows(forward->pass.backend);
    int rows = footprint_head_rows(builder->limits, on_gpu);
    return create_buffer(builder, BUFFER_FLOAT, rows, footprint_logits(forward->pass.model, shard, on_gpu),
                         &forward->logits) &&
           (!footprint_makes_shortlists(shard, on_gpu) ||
            create_buffer(builder, BUFFER_PARTIAL, rows, shard->peers.count * SHORTLIST_PEAKS,
                          &forward->peaks));
}

/* A model that was made in bf16 may have outputs that fp16 cannot hold, even if its activations fit. */
static BufferKind partial_kind(const Pass *pass, Dtype dtype) {
    Dtype native = precision_native(pass->model);
    bool has_range = native == DTYPE_FP16 || precision_activations(dtype, native) == DTYPE_BF16;
    return pass->collectives->sums_activations && has_range ? BUFFER_ACTIVATION : BUFFER_PARTIAL;
}

static bool create_shared_buffers(const Builder *builder) {
    Forward *forward = builder->forward;
    Pass *pass = &forward->pass;
    int rows = builder->limits->max_batch_tokens, hidden = pass->model->hidden,
        branches = footprint_branches(pass->model);
    BufferKind partial = partial_kind(pass, builder->placement->dtype);
    return (branches < 1 || create_buffer(builder, BUFFER_FLOAT, rows, hidden, &pass->branch)) &&
           (branches < 2 || create_buffer(builder, BUFFER_FLOAT, rows, hidden, &pass->side_branch)) &&
           create_buffer(builder, BUFFER_FLOAT, rows, hidden, &pass->residual) &&
           create_buffer(builder, BUFFER_ACTIVATION, rows, hidden, &pass->normed) &&
           create_buffer(builder, partial, rows, hidden, &pass->partial) && create_logits(builder);
}

static bool create_streams_and_choice(const Builder *builder) {
    Pass *pass = &builder->forward->pass;
    const Model *model = pass->model;
    int rows = builder->limits->max_batch_tokens, chosen = model->indexer.chosen;
    if (chosen && !create_buffer(builder, BUFFER_FLOAT, rows, chosen, &pass->chosen))
        return false;
    int channels = model_axis(model, 0, AXIS_STREAM_CHANNELS).count,
        mix = model_axis(model, 0, AXIS_STREAM_MIX).count;
    return model->streams.count == 0 ||
           (create_buffer(builder, BUFFER_FLOAT, rows, channels, &pass->streams) &&
            create_buffer(builder, BUFFER_FLOAT, rows, mix, &pass->stream_mix) &&
            create_buffer(builder, BUFFER_FLOAT, rows, model->streams.count, &pass->final_mix));
}

/* What a stage that begins with this layer gets from the one before. */
static Handover handover_to(const Pass *pass, int layer) {
    return (Handover){{pass->streams ? pass->streams : pass->residual, pass->chosen},
                      1 + model_shares_choice(pass->model, layer)};
}

static bool create_rope(const Builder *builder, int number) {
    Pass *pass = &builder->forward->pass;
    const Rope *rope = &pass->model->ropes[number];
    if (rope->channels == 0)
        return true;
    float frequencies[ROPE_MAX_PAIRS];
    for (int pair = 0; pair < rope->channels / 2; pair++)
        frequencies[pair] = rope_frequency(rope, pair);
    pass->frequencies[number] = pass_constants(pass, frequencies, rope->channels / 2, builder->err);
    return pass->frequencies[number] &&
           create_buffer(builder, BUFFER_FLOAT, builder->limits->max_batch_tokens, rope->channels,
                         &pass->angles[number]);
}

static bool create_work_buffers(const Builder *builder, int layer, int place, const BlockNeeds *needs) {
    const Shard *shard = builder->placement->shard;
    LayerPass *all = builder->forward->layers;
    Buffer **own = all[layer - shard->layers.begin].blocks[place].buffers;
    for (int i = 0; i < needs->buffer_count; i++) {
        BlockPlace owner = footprint_owner(builder->placement->model, shard, (BlockPlace){layer, place}, i);
        if (owner.layer < layer)
            own[i] = all[owner.layer - shard->layers.begin].blocks[owner.place].buffers[i];
        else if (!create_buffer(builder, needs->buffers[i].kind, builder->limits->max_batch_tokens,
                                needs->buffers[i].columns, &own[i]))
            return false;
    }
    return true;
}

/* Without a pool of their own, windows go by the full page tables. */
static StateKind page_tables_of(const Builder *builder, StateKind kind) {
    return builder->limits->window_pages ? kind : STATE_PAGED;
}

static int pages_to_create(const Builder *builder, StateKind kind) {
    return footprint_pages(builder->limits, kind) + (builder->forward->padding ? SPARE_PAGES : 0);
}

static bool create_entry_cache(const Builder *builder, const EntryNeed *need, EntryCache *out) {
    if (need->channels == 0)
        return true;
    *out = (EntryCache){.kind = page_tables_of(builder, need->kind), .group = need->group};
    BufferKind kind = plan_kv_dtype(builder->placement->dtype) == DTYPE_FP32 ? BUFFER_FLOAT : BUFFER_HALF;
    int rows = pages_to_create(builder, need->kind) * entries_in_page(need->group);
    return create_buffer(builder, kind, rows, need->channels, &out->rows);
}

static bool create_state(const Builder *builder, LayerBlock *block, const BlockNeeds *needs) {
    const Limits *limits = builder->limits;
    if (needs->has_cache) {
        Backend *backend = builder->placement->backend;
        KvShape shape = {.dtype = plan_kv_dtype(builder->placement->dtype),
                         .pages = pages_to_create(builder, needs->state),
                         .heads = needs->kv_heads,
                         .head_size = needs->head_size,
                         .kind = page_tables_of(builder, needs->state)};
        block->cache = backend->cache_create(backend, &shape, builder->err);
        if (!block->cache)
            return false;
    }
    for (int i = 0; i < BLOCK_ENTRY_CACHES; i++)
        if (!create_entry_cache(builder, &needs->entries[i], &block->entries[i]))
            return false;
    return !needs->is_recurrent ||
           (create_buffer(builder, BUFFER_FLOAT, limits->state_slots, needs->recent_floats, &block->recent) &&
            create_buffer(builder, BUFFER_FLOAT, limits->state_slots, needs->state_floats, &block->states));
}

static bool create_layer(const Builder *builder, int number, const WeightSet *weights) {
    const Model *model = builder->placement->model;
    const Shard *shard = builder->placement->shard;
    const Layer *layer = &model->layers[number];
    BlockList list = layer_blocks(layer);
    LayerNeeds needs = footprint_of_layer(model, shard, number);
    int total_units = 0, mixers = layer->mixer != BLOCK_NONE;
    for (int i = 0; i < list.count; i++)
        total_units += needs.blocks[i].units;

    LayerPass *own = &builder->forward->layers[number - shard->layers.begin];
    *own =
        (LayerPass){.weights = weights, .mixer = {0, mixers}, .feed_forward = {mixers, list.count - mixers}};
    for (int i = 0; i < list.count; i++) {
        LayerBlock *block = &own->blocks[i];
        *block = (LayerBlock){.type = block_type(list.kinds[i]),
                              .layer = layer,
                              .share = shard_share(shard, layer),
                              .weights = weights,
                              .total_units = total_units,
                              .is_last_mixer = i < mixers && number == model->layer_count - 1};
        if (!create_work_buffers(builder, number, i, &needs.blocks[i]) ||
            !create_state(builder, block, &needs.blocks[i]) ||
            (block->type->prepare && !block->type->prepare(&builder->forward->pass, block, builder->err)))
            return false;
    }
    layer_pass_link(own, model);
    return true;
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
    forward->collectives = collectives;
    forward->shard = shard;
    forward->ends = &weights->ends;

    Builder builder = {forward, placement, limits, err};
    if (backend->replays_steps)
        forward->padding = padding_create(limits, err);
    bool ok = (forward->padding || !backend->replays_steps) && create_shared_buffers(&builder) &&
              create_streams_and_choice(&builder);
    forward->received = handover_to(&forward->pass, shard->layers.begin);
    forward->sent = handover_to(&forward->pass, shard->layers.begin + shard->layers.count);
    for (int i = 0; ok && i < MODEL_MAX_ROPES; i++)
        ok = create_rope(&builder, i);
    for (int index = 0; ok && index < shard->layers.count; index++)
        ok = create_layer(&builder, shard->layers.begin + index, &weights->layers[index]);
    StepLimits most = {
        forward->padding ? padding_capacity(limits) : step_capacity(limits), limits->max_context,
        footprint_sampled_tokens(placement->model, shard, gathers_whole_rows(backend)),
        footprint_experts(placement->model, shard), footprint_widest_entry(placement->model, shard)};
    if (ok && backend->prepare(backend, &most, err))
        return forward;
    forward_free(forward);
    return NULL;
}

void forward_free(Forward *forward) {
    if (forward)
        padding_free(forward->padding);
    free(forward);
}
