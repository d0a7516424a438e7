/* Causal attention, with grouped queries. A rank computes whole heads, and each head is a unit of the sum. */
#include "engine/blocks/block.h"

enum { QKV, ATTENDED, SQUARES, GATES };

static BlockNeeds needs(const Model *model, const Layer *layer, LayerShare share) {
    bool has_wide_norms = model->parts & PART_BIT(PART_WIDE_QUERY_NORM);
    bool has_gate = model->parts & PART_BIT(PART_ATTENTION_GATE);
    int queries = share.heads.count * layer->head_size, keys = share.kv_heads.count * layer->head_size;
    return (BlockNeeds){
        .buffers = {[QKV] = {BUFFER_ACTIVATION, queries + 2 * keys},
                    [ATTENDED] = {BUFFER_ACTIVATION, queries},
                    [SQUARES] = {BUFFER_PARTIAL, has_wide_norms ? layer->heads + layer->kv_heads : 0},
                    [GATES] = {BUFFER_ACTIVATION, has_gate ? queries : 0}},
        .buffer_count = 4,
        .widest_input = queries,
        .has_cache = true,
        .kv_heads = share.kv_heads.count,
        .head_size = layer->head_size,
        .state = layer->window ? STATE_WINDOWED : STATE_PAGED,
        .window = layer->window,
        .units = layer->heads};
}

/* The constants are ALiBi's slopes, where the model has them. */
static bool prepare(const Pass *pass, LayerBlock *block, Error *err) {
    if (pass->model->position != POSITION_ALIBI)
        return true;
    Range heads = block->share.heads;
    float slopes[MODEL_MAX_HEADS];
    for (int i = 0; i < heads.count; i++)
        slopes[i] = layer_alibi_slope(block->layer, heads.begin + i);
    block->constants = pass_constants(pass, slopes, heads.count, err);
    return block->constants;
}

static void normalize_across_heads(Pass *pass, const LayerBlock *block) {
    const Weight *weights = block->weights->of;
    WideNormOp op = {.qkv = block->buffers[QKV],
                     .head_size = block->layer->head_size,
                     .heads = block->share.heads,
                     .kv_heads = block->share.kv_heads,
                     .all_heads = block->layer->heads,
                     .all_kv_heads = block->layer->kv_heads,
                     .copies_first_kv_head = block->share.copies_first_kv_head,
                     .squares = block->buffers[SQUARES],
                     .query_norm = weights[PART_WIDE_QUERY_NORM].values,
                     .key_norm = weights[PART_WIDE_KEY_NORM].values,
                     .epsilon = pass->model->norm_epsilon};
    pass->ok = pass->ok && pass->backend->square_heads(pass->backend, &op, pass->err);
    pass_sum_over_ranks(pass, op.squares);
    pass->ok = pass->ok && pass->backend->norm_heads(pass->backend, &op, pass->err);
}

static void store_and_attend(Pass *pass, const LayerBlock *block) {
    const Layer *layer = block->layer;
    const Weight *weights = block->weights->of;
    Backend *backend = pass->backend;
    Range heads = block->share.heads;
    int group = layer->heads / layer->kv_heads;
    StoreOp store = {.qkv = block->buffers[QKV],
                     .heads = heads.count,
                     .query_norm = weights[PART_QUERY_NORM].values,
                     .key_norm = weights[PART_KEY_NORM].values,
                     .epsilon = pass->model->norm_epsilon,
                     .norms_values = pass->model->norms_values,
                     .angles = pass->angles[layer->rope],
                     .pairing = pass->model->ropes[layer->rope].pairing,
                     .cache = block->cache};
    AttendOp attend = {.qkv = store.qkv,
                       .heads = heads.count,
                       .group = group,
                       .group_offset = heads.begin % group,
                       .cache = block->cache,
                       .scale = layer->attention_scale,
                       .window = layer->window,
                       .slopes = block->constants,
                       .sinks = weights[PART_SINKS].values,
                       .output = block->buffers[ATTENDED]};
    if (backend->store_and_attend)
        pass->ok = pass->ok && backend->store_and_attend(backend, &store, &attend, pass->err);
    else
        pass->ok = pass->ok && backend->store(backend, &store, pass->err) &&
                   backend->attend(backend, &attend, pass->err);
}

static void run(Pass *pass, const LayerBlock *block) {
    const Weight *weights = block->weights->of;
    Buffer *qkv = block->buffers[QKV]; /* [rows][the rank's queries, then its keys, then its values] */
    Buffer *attended = block->buffers[ATTENDED]; /* [rows][the rank's heads][head_size] */

    pass_multiply(pass, block->weights, PART_QUERY, (MatmulOp){.input = pass->normed, .output = qkv});
    if (weights[PART_WIDE_QUERY_NORM].values)
        normalize_across_heads(pass, block);
    store_and_attend(pass, block);
    if (weights[PART_ATTENTION_GATE].matrix)
        pass_gate(pass, block->weights, PART_ATTENTION_GATE, block->buffers[GATES], attended);
    if (block->is_last_mixer)
        pass_keep_outputs(pass, attended);
    block_contribute(pass, block, attended);
}

const BlockType ATTENTION_BLOCK = {
    .last_matrix = PART_OUTPUT, .output_norm = NO_PART, .needs = needs, .prepare = prepare, .run = run};
