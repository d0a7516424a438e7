#include "model/layer.h"

#include <math.h>

Layer layer_dense(int heads, int kv_heads, int head_size, int mlp) {
    return (Layer){.mixer = BLOCK_ATTENTION,
                   .heads = heads,
                   .kv_heads = kv_heads,
                   .head_size = head_size,
                   .attention_scale = (float)(1 / sqrt(head_size)),
                   .mlp = mlp};
}

BlockList layer_blocks(const Layer *layer) {
    BlockList list = {{layer->mixer}, layer->mixer != BLOCK_NONE};
    if (layer->mlp > 0)
        list.kinds[list.count++] = BLOCK_MLP;
    if (layer->experts > 0)
        list.kinds[list.count++] = BLOCK_EXPERTS;
    return list;
}

bool layer_has_block(const Layer *layer, BlockKind block) {
    switch (block) {
    case BLOCK_LAYER: return true;
    case BLOCK_MLP: return layer->mlp > 0;
    case BLOCK_EXPERTS: return layer->experts > 0;
    case BLOCK_LATENT: return layer->mixer == BLOCK_LATENT || layer->mixer == BLOCK_COMPRESSED;
    case BLOCK_COMPRESSOR: return layer->group > 0;
    case BLOCK_INDEXER: return layer->choice == CHOICE_OWN;
    default: return layer->mixer == block;
    }
}

Part layer_main_part(const Layer *layer) {
    if (layer->mlp || layer->experts)
        return layer->mlp ? PART_UP : PART_EXPERT_UP;
    return layer->mixer == BLOCK_RECURRENT   ? PART_RECURRENT_VALUE
           : layer->mixer == BLOCK_ATTENTION ? PART_QUERY
                                             : PART_QUERY_UP;
}

int layer_bundle(const Layer *layer) {
    return layer->mixer == BLOCK_RECURRENT ? layer->heads / layer->kv_heads : MAX(layer->bundle, 1);
}

static bool has_mixer_of(const Layer *layer, const Layer *other) {
    return layer->mixer == other->mixer && layer->heads == other->heads &&
           layer->kv_heads == other->kv_heads && layer->head_size == other->head_size &&
           layer->rule == other->rule && layer->key_size == other->key_size && layer->taps == other->taps &&
           layer->query_rank == other->query_rank && layer->latent == other->latent &&
           layer->rotary_key == other->rotary_key && layer->bundle == other->bundle &&
           layer->value_size == other->value_size && layer->choice == other->choice &&
           layer->group == other->group && layer->overlaps == other->overlaps;
}

bool layer_has_shape_of(const Layer *layer, const Layer *other) {
    return has_mixer_of(layer, other) && layer->absent == other->absent && layer->mlp == other->mlp &&
           layer->experts == other->experts && layer->expert_mlp == other->expert_mlp &&
           layer->expert_latent == other->expert_latent;
}

float layer_alibi_slope(const Layer *layer, int head) {
    int power = 1;
    while (power * 2 <= layer->heads)
        power *= 2;
    double steps = head < power ? head + 1 : head - power + 0.5;
    return (float)exp2(-8 * steps / power);
}
