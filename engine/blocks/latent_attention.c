/* Latent attention, as in DeepSeek V3. A head's key is a matrix U times the position's latent, followed by a
 * rotary key that all heads share. Its value is another matrix V times the latent.
 *
 * Neither is ever made. Each query is multiplied by U instead, and then meets the cached latents themselves,
 * and V is applied to their weighted mean. For a prompt, making the keys would be less arithmetic. But the
 * two ways round differently, and an answer must not depend on which of its tokens came as a prompt. */
#include "engine/blocks/latents.h"

enum { ABSORBED = SHARED_BUFFERS }; /* [heads][latent + rotary_key]: the queries that meet the entries */

static BlockNeeds needs(const Model *model, const Layer *layer, LayerShare share) {
    BlockNeeds needs = latents_needs(model, layer, share);
    needs.buffers[ABSORBED] =
        (BufferNeed){BUFFER_ACTIVATION, share.heads.count * (layer->latent + layer->rotary_key)};
    needs.buffer_count = ABSORBED + 1;
    return needs;
}

static void absorb_queries(Pass *pass, const LayerBlock *block) {
    const Layer *layer = block->layer;
    Buffer *queries = block->buffers[QUERIES], *absorbed = block->buffers[ABSORBED];
    int entry = layer->latent + layer->rotary_key, still = layer->head_size - layer->rotary_key;

    PASS_RUN(pass, matmul_heads, HeadMatmulOp, .rows = pass->rows,
             .matrices = block->weights->of[PART_KEY_UP].group, .input = {queries, 0, layer->head_size},
             .output = {absorbed, 0, entry});
    pass_place(pass, (PlaceOp){.heads = block->share.heads.count,
                               .size = layer->rotary_key,
                               .input = {queries, still, layer->head_size},
                               .angles = pass->angles[layer->rope],
                               .pairing = pass->model->ropes[layer->rope].pairing,
                               .output = {absorbed, layer->latent, entry}});
}

/* Unlike the attention's, the indexer's heads rotate their first channels. */
static void run_indexer(Pass *pass, const LayerBlock *block) {
    const IndexerShape *indexer = &pass->model->indexer;
    const Weight *norm = &block->weights->of[PART_INDEX_NORM];

    pass_place(pass, (PlaceOp){.heads = 1,
                               .size = indexer->head_size,
                               .input = {block->buffers[INDEX_KEY]},
                               .normed = indexer->head_size,
                               .norm = indexer->norm,
                               .weight = norm->values,
                               .bias = norm->bias,
                               .angles = pass->angles[block->layer->rope],
                               .pairing = indexer->pairing,
                               .cache = block->entries[INDEX_KEYS]});
    latents_choose(pass, block, 0);
}

static void run(Pass *pass, const LayerBlock *block) {
    const Layer *layer = block->layer;

    latents_project(pass, block);
    pass_place(pass, latents_entry_placement(pass, block, block->entries[ENTRIES]));
    absorb_queries(pass, block);
    if (layer->choice == CHOICE_OWN)
        run_indexer(pass, block);
    PASS_RUN(pass, attend_entries, AttendEntriesOp, .heads = block->share.heads.count,
             .queries = block->buffers[ABSORBED], .scale = layer->attention_scale,
             .distant = block->entries[ENTRIES], .chosen = layer->choice == CHOICE_ALL ? NULL : pass->chosen,
             .value_size = layer->latent, .output = block->buffers[ATTENDED]);
    if (block->is_last_mixer)
        pass_keep_outputs(pass, block->buffers[ATTENDED]);
    latents_contribute(pass, block);
}

const BlockType LATENT_BLOCK = {
    .last_matrix = PART_LATENT_OUTPUT, .output_norm = NO_PART, .needs = needs, .run = run};
