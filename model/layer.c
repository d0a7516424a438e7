#include "model/layer.h"

#include <math.h>

Layer layer_dense(int heads, int kv_heads, int head_size, int mlp) {
    return (Layer){.mixer = BLOCK_ATTENTION,
                   .feed_forward = BLOCK_MLP,
                   .heads = heads,
                   .kv_heads = kv_heads,
                   .head_size = head_size,
                   .attention_scale = (float)(1 / sqrt(head_size)),
                   .mlp = mlp};
}

bool layer_has_shape_of(const Layer *layer, const Layer *other) {
    return layer->mixer == other->mixer && layer->feed_forward == other->feed_forward &&
           layer->heads == other->heads && layer->kv_heads == other->kv_heads &&
           layer->head_size == other->head_size && layer->mlp == other->mlp;
}

float layer_alibi_slope(const Layer *layer, int head) {
    int power = 1;
    while (power * 2 <= layer->heads)
        power *= 2;
    double steps = head < power ? head + 1 : head - power + 0.5;
    return (float)exp2(-8 * steps / power);
}
