#include "engine/blocks/latents.h"

BlockNeeds latents_needs(const Model *model, const Layer *layer, LayerShare share) {
    int heads = share.heads.count, entry = layer->latent + layer->rotary_key;
    int values = share.bundles.count * layer->value_size, group = MAX(layer->group, 1);
    IndexerShape indexer = layer->choice == CHOICE_OWN ? model->indexer : (IndexerShape){0};
    int key_and_gates = layer->group ? 2 * (1 + layer->overlaps) * indexer.head_size : indexer.head_size;
    return (BlockNeeds){
        .buffers = {[DOWNS] = {BUFFER_ACTIVATION, layer->query_rank + entry},
                    [QUERY_INPUT] = {BUFFER_ACTIVATION, layer->query_rank},
                    [QUERIES] = {BUFFER_ACTIVATION, heads * layer->head_size},
                    [ATTENDED] = {BUFFER_ACTIVATION, heads * layer->latent},
                    [VALUES] = {BUFFER_ACTIVATION, values},
                    [INDEX_QUERIES] = {BUFFER_ACTIVATION, indexer.heads * indexer.head_size},
                    [INDEX_KEY] = {BUFFER_ACTIVATION, key_and_gates + indexer.heads}},
        .widest_input = MAX(MAX(values, layer->query_rank), layer->bundle * layer->latent),
        .entries =
            {[ENTRIES] = {STATE_PAGED, entry, group}, [INDEX_KEYS] = {STATE_PAGED, indexer.head_size, group}},
        .widest_entry = MAX(entry, indexer.head_size),
        .units = layer->heads / layer->bundle};
}

void latents_project(Pass *pass, const LayerBlock *block) {
    const WeightSet *weights = block->weights;
    Buffer *const *buffers = block->buffers;
    int rank = block->layer->query_rank;
    Buffer *query_input = rank ? buffers[QUERY_INPUT] : pass->normed;

    pass_multiply(pass, weights, PART_LATENT_DOWN,
                  (MatmulOp){.input = pass->normed, .output = buffers[DOWNS]});
    if (rank)
        pass_place(pass, (PlaceOp){.heads = 1,
                                   .size = rank,
                                   .input = {buffers[DOWNS]},
                                   .normed = rank,
                                   .weight = weights->of[PART_QUERY_DOWN_NORM].values,
                                   .output = {query_input}});
    pass_multiply(pass, weights, PART_QUERY_UP, (MatmulOp){.input = query_input, .output = buffers[QUERIES]});
    if (block->layer->choice != CHOICE_OWN)
        return;
    pass_multiply(pass, weights, PART_INDEX_QUERY,
                  (MatmulOp){.input = query_input, .output = buffers[INDEX_QUERIES]});
    pass_multiply(pass, weights, PART_INDEX_KEY,
                  (MatmulOp){.input = pass->normed, .output = buffers[INDEX_KEY]});
}

PlaceOp latents_entry_placement(const Pass *pass, const LayerBlock *block, EntryCache cache) {
    const Layer *layer = block->layer;
    const Rope *rope = &pass->model->ropes[layer->rope];
    int size = layer->latent + layer->rotary_key;
    return (PlaceOp){.heads = 1,
                     .size = size,
                     .input = {block->buffers[DOWNS], layer->query_rank},
                     .normed = layer->latent,
                     .weight = block->weights->of[PART_LATENT_NORM].values,
                     .angles = pass->angles[layer->rope],
                     .first_rotated = size - rope->channels,
                     .pairing = rope->pairing,
                     .cache = cache};
}

void latents_choose(Pass *pass, const LayerBlock *block, int first_rotated) {
    const IndexerShape *indexer = &pass->model->indexer;
    Buffer *queries = block->buffers[INDEX_QUERIES], *key = block->buffers[INDEX_KEY];

    pass_place(pass, (PlaceOp){.heads = indexer->heads,
                               .size = indexer->head_size,
                               .input = {queries, 0, indexer->head_size},
                               .angles = pass->angles[block->layer->rope],
                               .first_rotated = first_rotated,
                               .pairing = indexer->pairing});
    PASS_RUN(pass, choose, ChooseOp, .heads = indexer->heads, .queries = queries,
             .weights = {key, key->columns - indexer->heads, 1}, .keys = block->entries[INDEX_KEYS],
             .chosen = pass->chosen);
}

void latents_contribute(Pass *pass, const LayerBlock *block) {
    const Layer *layer = block->layer;
    PASS_RUN(pass, matmul_heads, HeadMatmulOp, .rows = pass->rows,
             .matrices = block->weights->of[PART_VALUE_UP].group,
             .input = {block->buffers[ATTENDED], 0, layer->bundle * layer->latent},
             .output = {block->buffers[VALUES], 0, layer->value_size});
    block_contribute(pass, block, block->buffers[VALUES]);
}
