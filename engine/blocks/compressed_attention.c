/* Compressed attention, as in DeepSeek V4. A position's latent is both its key and its value. A query sees
 * those in a short window, and one pooled entry for each finished group of positions, or those of them that
 * an indexer chooses. The values carry a rotation, which is undone by the query's own position.
 *
 * What the positions of an unfinished group will give to its entry is cached too, as a tail in the windowed
 * pages. So the prefix cache, preemption and chunking need to know nothing of groups. */
#include "engine/blocks/latents.h"

enum {
    POOLED_INPUT = SHARED_BUFFERS, /* what the position gives to the entries: values, and then gates */
    POOLED,                        /* the entry of the group that the position ends */
    POOLED_INDEX_KEY,              /* the indexer's key for it */
    GROUP_ANGLES,                  /* of that group's first position */
    BUFFER_COUNT,
};

enum { WINDOW = SHARED_CACHES, TAIL, INDEX_TAIL };

static BlockNeeds needs(const Model *model, const Layer *layer, LayerShare share) {
    int groups_pooled = 1 + layer->overlaps, pooled = layer->group ? layer->latent : 0;
    int index_size = layer->choice == CHOICE_OWN ? model->indexer.head_size : 0;
    BlockNeeds needs = latents_needs(model, layer, share);
    needs.buffers[POOLED_INPUT] = (BufferNeed){BUFFER_ACTIVATION, 2 * groups_pooled * pooled};
    needs.buffers[POOLED] = (BufferNeed){BUFFER_FLOAT, pooled};
    needs.buffers[POOLED_INDEX_KEY] = (BufferNeed){BUFFER_FLOAT, index_size};
    needs.buffers[GROUP_ANGLES] = (BufferNeed){BUFFER_FLOAT, model->ropes[layer->rope].channels};
    needs.buffer_count = BUFFER_COUNT;
    needs.entries[ENTRIES].channels = pooled;
    needs.entries[WINDOW] = (EntryNeed){STATE_WINDOWED, layer->latent, 1};
    needs.entries[TAIL] = (EntryNeed){STATE_WINDOWED, 2 * groups_pooled * pooled, 1};
    needs.entries[INDEX_TAIL] = (EntryNeed){STATE_WINDOWED, 2 * groups_pooled * index_size, 1};
    needs.window = MAX(layer->window, groups_pooled * layer->group);
    return needs;
}

/* The attention's entries and the indexer's keys are made in the same way. */
typedef struct {
    int input, pooled; /* buffers */
    int tail, entries; /* caches */
    Part positions, norm;
} Compressor;

static const Compressor OF_ENTRIES = {POOLED_INPUT,          POOLED,          TAIL, ENTRIES,
                                      PART_POOLED_POSITIONS, PART_POOLED_NORM};
static const Compressor OF_INDEX_KEYS = {INDEX_KEY,  POOLED_INDEX_KEY,     INDEX_TAIL,
                                         INDEX_KEYS, PART_INDEX_POSITIONS, PART_INDEX_NORM};

static void compress(Pass *pass, const LayerBlock *block, const Compressor *own) {
    const Layer *layer = block->layer;
    const Rope *rope = &pass->model->ropes[layer->rope];
    const Weight *weights = block->weights->of;
    EntryCache tail = block->entries[own->tail];
    Buffer *pooled = block->buffers[own->pooled];

    pass_place(pass, (PlaceOp){.heads = 1,
                               .size = tail.rows->columns,
                               .input = {block->buffers[own->input]},
                               .cache = tail});
    PASS_RUN(pass, compress, CompressOp, .tail = tail, .group = layer->group, .overlaps = layer->overlaps,
             .biases = weights[own->positions].values, .output = pooled);
    pass_place(pass, (PlaceOp){.heads = 1,
                               .size = pooled->columns,
                               .input = {pooled},
                               .normed = pooled->columns,
                               .weight = weights[own->norm].values,
                               .angles = block->buffers[GROUP_ANGLES],
                               .first_rotated = pooled->columns - rope->channels,
                               .pairing = rope->pairing,
                               .cache = block->entries[own->entries]});
}

static void compress_and_choose(Pass *pass, const LayerBlock *block) {
    const Layer *layer = block->layer;
    const Rope *rope = &pass->model->ropes[layer->rope];

    PASS_RUN(pass, angles, AnglesOp, .frequencies = pass->frequencies[layer->rope],
             .angles = block->buffers[GROUP_ANGLES], .magnitude = rope->magnitude, .group = layer->group);
    pass_multiply(pass, block->weights, PART_POOLED_VALUE,
                  (MatmulOp){.input = pass->normed, .output = block->buffers[POOLED_INPUT]});
    compress(pass, block, &OF_ENTRIES);
    if (layer->choice == CHOICE_OWN) {
        compress(pass, block, &OF_INDEX_KEYS);
        latents_choose(pass, block, pass->model->indexer.head_size - rope->channels);
    }
}

/* An op that rotates the last channels of each head in one of the block's buffers. */
static PlaceOp rotation_of(const Pass *pass, const LayerBlock *block, int buffer) {
    const Layer *layer = block->layer;
    const Rope *rope = &pass->model->ropes[layer->rope];
    return (PlaceOp){.heads = block->share.heads.count,
                     .size = layer->latent,
                     .input = {block->buffers[buffer], 0, layer->latent},
                     .angles = pass->angles[layer->rope],
                     .first_rotated = layer->latent - rope->channels,
                     .pairing = rope->pairing};
}

static void run(Pass *pass, const LayerBlock *block) {
    const Layer *layer = block->layer;
    PlaceOp of_queries = rotation_of(pass, block, QUERIES), of_outputs = rotation_of(pass, block, ATTENDED);
    of_queries.normed = layer->latent;
    of_outputs.backwards = true;

    latents_project(pass, block);
    pass_place(pass, latents_entry_placement(pass, block, block->entries[WINDOW]));
    pass_place(pass, of_queries);
    if (layer->group)
        compress_and_choose(pass, block);
    PASS_RUN(pass, attend_entries, AttendEntriesOp, .heads = block->share.heads.count,
             .queries = block->buffers[QUERIES], .scale = layer->attention_scale,
             .sinks = block->weights->of[PART_LATENT_SINKS].values, .recent = block->entries[WINDOW],
             .window = layer->window, .distant = block->entries[ENTRIES],
             .chosen = layer->choice == CHOICE_ALL ? NULL : pass->chosen, .value_size = layer->latent,
             .output = block->buffers[ATTENDED]);
    pass_place(pass, of_outputs);
    latents_contribute(pass, block);
}

const BlockType COMPRESSED_BLOCK = {
    .last_matrix = PART_LATENT_OUTPUT, .output_norm = NO_PART, .needs = needs, .run = run};
