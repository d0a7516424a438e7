/* Causal attention, with grouped queries. A rank computes whole heads, and each head is a unit of the sum. */
#include "engine/blocks/block.h"

static BlockNeeds needs(const Model *model, const Layer *layer, LayerShare share) {
    (void)model;
    int queries = share.heads.count * layer->head_size, keys = share.kv_heads.count * layer->head_size;
    return (BlockNeeds){.widths = {queries + 2 * keys, queries},
                        .has_cache = true,
                        .kv_heads = share.kv_heads.count,
                        .head_size = layer->head_size,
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

static void run(Pass *pass, const LayerBlock *block) {
    const Layer *layer = block->layer;
    const Weight *weights = block->weights->of;
    Buffer *qkv = block->buffers[0];      /* [rows][the rank's queries, then its keys, then its values] */
    Buffer *attended = block->buffers[1]; /* [rows][the rank's heads][head_size] */
    Range heads = block->share.heads;
    int group = layer->heads / layer->kv_heads;

    pass_normalize(pass, &weights[PART_ATTENTION_NORM], pass->normed);
    pass_multiply(pass, block->weights, PART_QUERY, (MatmulOp){.input = pass->normed, .output = qkv});
    PASS_RUN(pass, store, StoreOp, .qkv = qkv, .heads = heads.count,
             .query_norm = weights[PART_QUERY_NORM].values, .key_norm = weights[PART_KEY_NORM].values,
             .epsilon = pass->model->norm_epsilon, .angles = pass->angles,
             .pairing = pass->model->rope.pairing, .cache = block->cache);
    PASS_RUN(pass, attend, AttendOp, .qkv = qkv, .heads = heads.count, .group = group,
             .group_offset = heads.begin % group, .cache = block->cache, .scale = layer->attention_scale,
             .window = layer->window, .slopes = block->constants, .output = attended);
    if (block->is_last_mixer)
        pass_keep_outputs(pass, attended);
    block_contribute(pass, block);
}

const BlockType ATTENTION_BLOCK = {
    .last_matrix = PART_OUTPUT, .needs = needs, .prepare = prepare, .run = run};
