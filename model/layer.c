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
    BlockList list = {{layer->mixer}, 1};
    if (layer->mlp > 0)
        list.kinds[list.count++] = BLOCK_MLP;
    if (layer->experts > 0)
        list.kinds[list.count++] = BLOCK_EXPERTS;
    return list;
}

bool layer_has_block(const Layer *layer, BlockKind block) {
    BlockList list = layer_blocks(layer);
    for (int i = 0; i < list.count; i++)
        if (list.kinds[i] == block)
            return true;
    return block == BLOCK_LAYER;
}

Part layer_up_part(const Layer *layer) {
    return layer->mlp ? PART_UP : PART_EXPERT_UP;
}

bool layer_has_shape_of(const Layer *layer, const Layer *other) {
    return layer->mixer == other->mixer && layer->heads == other->heads &&
           layer->kv_heads == other->kv_heads && layer->head_size == other->head_size &&
           layer->mlp == other->mlp && layer->experts == other->experts &&
           layer->expert_mlp == other->expert_mlp;
}

float layer_alibi_slope(const Layer *layer, int head) {
    int power = 1;
    while (power * 2 <= layer->heads)
        power *= 2;
    double steps = head < power ? head + 1 : head - power + 0.5;
    return (float)exp2(-8 * steps / power);
}
