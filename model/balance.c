#include "model/balance.h"

#include <math.h>

/* A stage's ranks hold equal shares, so the one with the least memory counts. */
static double stage_memory(const uint64_t *memory, Range peers) {
    uint64_t least = memory ? UINT64_MAX : 1;
    for (int rank = peers.begin; memory && rank < peers.begin + peers.count; rank++)
        least = MIN(least, memory[rank]);
    return (double)MAX(least, 1) * peers.count;
}

/* What the layers and the two ends weigh, whole, in bytes. */
typedef struct {
    double before_layer[MODEL_MAX_LAYERS + 1]; /* all the layers before this one */
    double entry, exit;
} Loads;

static double bytes_of(const Model *model, Dtype dtype, Range layers, bool first, bool last) {
    Shard shard = shard_of_everything(model);
    shard.layers = layers;
    shard.first = first;
    shard.last = last;
    return (double)shard_weight_bytes(model, &shard, dtype);
}

static void weigh(const Model *model, Dtype dtype, Loads *out) {
    out->entry = bytes_of(model, dtype, (Range){0, 0}, true, false);
    out->exit = bytes_of(model, dtype, (Range){0, 0}, false, true);
    out->before_layer[0] = 0;
    double bytes = 0;
    for (int layer = 0; layer < model->layer_count; layer++) {
        if (layer == 0 || !model_layers_alike(model, layer, layer - 1))
            bytes = bytes_of(model, dtype, (Range){layer, 1}, false, false);
        out->before_layer[layer + 1] = out->before_layer[layer] + bytes;
    }
}

/* The share of a stage's memory that it would fill with layers of that many bytes. */
static double fullness(const uint64_t *memory, const Loads *loads, const Shard *stage, double layer_bytes) {
    return (layer_bytes + stage->first * loads->entry + stage->last * loads->exit) /
           stage_memory(memory, stage->peers);
}

/* As if all layers weighed the same, gives every stage one, and then each further one to the stage that it
 * leaves least full. */
static void deal_layers(const uint64_t *memory, const Loads *loads, int layers, Shard *stages, int count) {
    double mean_bytes = loads->before_layer[layers] / layers;
    for (int stage = 0; stage < count; stage++)
        stages[stage].layers.count = 1;
    for (int layer = count; layer < layers; layer++) {
        Shard *best = stages;
        double least = INFINITY;
        for (Shard *stage = stages; stage < stages + count; stage++) {
            double after = fullness(memory, loads, stage, (stage->layers.count + 1) * mean_bytes);
            if (after < least) {
                best = stage;
                least = after;
            }
        }
        best->layers.count++;
    }
    for (int stage = 1; stage < count; stage++)
        stages[stage].layers.begin = stages[stage - 1].layers.begin + stages[stage - 1].layers.count;
}

/* How full the fuller of two adjacent stages would be if the second began at the layer `border`. */
static double fuller_of(const uint64_t *memory, const Loads *loads, const Shard pair[2], int border) {
    const double *before = loads->before_layer;
    int begin = pair[0].layers.begin, end = pair[1].layers.begin + pair[1].layers.count;
    return fmax(fullness(memory, loads, &pair[0], before[border] - before[begin]),
                fullness(memory, loads, &pair[1], before[end] - before[border]));
}

/* Moves the border between two adjacent stages to where the fuller is least full. False if it is there. */
static bool move_border(const uint64_t *memory, const Loads *loads, Shard pair[2]) {
    int begin = pair[0].layers.begin, end = pair[1].layers.begin + pair[1].layers.count;
    int old = pair[1].layers.begin, best = old;
    for (int border = begin + 1; border < end; border++)
        if (fuller_of(memory, loads, pair, border) < fuller_of(memory, loads, pair, best))
            best = border;
    pair[0].layers = (Range){begin, best - begin};
    pair[1].layers = (Range){best, end - best};
    return best != old;
}

/* Every move lowers the fuller stage of a pair, so the moves come to an end. */
void balance_layers(const Model *model, Dtype dtype, const uint64_t *memory, Shard *stages, int count) {
    Loads loads;
    weigh(model, dtype, &loads);
    deal_layers(memory, &loads, model->layer_count, stages, count);
    for (bool moved = true; moved;) {
        moved = false;
        for (int stage = 0; stage + 1 < count; stage++)
            moved |= move_border(memory, &loads, &stages[stage]);
    }
}
