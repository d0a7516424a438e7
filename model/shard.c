#include "model/shard.h"

#include "model/precision.h"

#include <string.h>

Range range_deal(int total, int shares, int index) {
    int each = total / shares, extra = total % shares;
    return (Range){index * each + MIN(index, extra), each + (index < extra)};
}

/* The same with the last shares the larger, to offset range_deal. */
static Range deal_backwards(int total, int shares, int index) {
    Range mirrored = range_deal(total, shares, shares - 1 - index);
    return (Range){total - mirrored.begin - mirrored.count, mirrored.count};
}

/* The indices below `total` in a run of units. */
static Range units_to_indices(Range units, int unit, int total) {
    int begin = MIN(units.begin * unit, total), end = MIN((units.begin + units.count) * unit, total);
    return (Range){begin, end - begin};
}

static Range times(Range range, int factor) {
    return (Range){range.begin * factor, range.count * factor};
}

static Range deal_columns(const Shard *shard, int columns) {
    Range units = deal_backwards(CEIL_DIV(columns, MLP_UNIT), shard->peers.count, shard->place);
    return units_to_indices(units, MLP_UNIT, columns);
}

LayerShare shard_share(const Shard *shard, const Layer *layer) {
    int width = shard->peers.count, bundle = layer_bundle(layer);
    LayerShare share = {.bundles = range_deal(layer->heads / bundle, width, shard->place),
                        .mlp = deal_columns(shard, layer->mlp),
                        .expert_latent = deal_columns(shard, layer->expert_latent)};
    share.heads = times(share.bundles, bundle);
    if (share.heads.count > 0) {
        int group = layer->heads / layer->kv_heads, first = share.heads.begin / group;
        share.kv_heads = (Range){first, CEIL_DIV(share.heads.begin + share.heads.count, group) - first};
        share.copies_first_kv_head = share.heads.begin % group != 0;
    }
    int expert_units = CEIL_DIV(CEIL_DIV(layer->expert_mlp, MLP_UNIT), width);
    share.widest_expert = MIN(expert_units * MLP_UNIT, layer->expert_mlp);
    return share;
}

/* Each expert is cut as evenly as can be, so the ranks have about the same work whichever a token chooses.
 * The units that are left over go round the ranks, on from where the last expert's ended. */
Range shard_expert_columns(const Shard *shard, const Layer *layer, int expert) {
    int width = shard->peers.count, units = CEIL_DIV(layer->expert_mlp, MLP_UNIT);
    int first_rank = expert * (units % width) % width;
    Range own = range_deal(units, width, (shard->place - first_rank + width) % width);
    return units_to_indices(own, MLP_UNIT, layer->expert_mlp);
}

Range shard_heads(const Model *model, const Shard *shard) {
    int layer = shard->layers.begin;
    while (model->layers[layer].mixer == BLOCK_NONE && range_has(shard->layers, layer + 1))
        layer++;
    return shard_share(shard, &model->layers[layer]).heads;
}

Shard shard_in_stage(const Model *model, Shard stage, int place) {
    Range panels = range_deal(CEIL_DIV(model->vocabulary, PANEL_ROWS), stage.peers.count, place);
    stage.vocabulary = units_to_indices(panels, PANEL_ROWS, model->vocabulary);
    stage.place = place;
    stage.leader = place == 0;
    return stage;
}

Shard shard_of_everything(const Model *model) {
    Shard stage = {.peers = {0, 1}, .layers = {0, model->layer_count}, .first = true, .last = true};
    return shard_in_stage(model, stage, 0);
}

static Range shard_axis(const Model *model, const Shard *shard, TensorId tensor, Axis axis) {
    const Layer *sizes = &model->layers[tensor.layer];
    switch (axis) {
    case AXIS_VOCABULARY: return shard->vocabulary;
    case AXIS_HEADS: return shard_share(shard, sizes).heads;
    case AXIS_QUERIES: return times(shard_share(shard, sizes).heads, sizes->head_size);
    case AXIS_KEYS: return times(shard_share(shard, sizes).kv_heads, sizes->head_size);
    case AXIS_RECURRENT_KEYS: return times(shard_share(shard, sizes).kv_heads, sizes->key_size);
    case AXIS_STILL_QUERIES:
        return times(shard_share(shard, sizes).heads, sizes->head_size - sizes->rotary_key);
    case AXIS_VALUES: return times(shard_share(shard, sizes).bundles, sizes->value_size);
    case AXIS_EXPERT_LATENT: return shard_share(shard, sizes).expert_latent;
    case AXIS_MLP: return shard_share(shard, sizes).mlp;
    case AXIS_EXPERT_MLP: return shard_expert_columns(shard, sizes, tensor.expert);
    default: return model_axis(model, tensor.layer, axis);
    }
}

Rect shard_rect(const Model *model, const Shard *shard, TensorId tensor) {
    return (Rect){shard_axis(model, shard, tensor, PARTS[tensor.part].rows),
                  shard_axis(model, shard, tensor, tensor_columns(tensor))};
}

int plan_unit(const Model *model, TensorId tensor) {
    switch (tensor_columns(tensor)) {
    case AXIS_QUERIES: return model->layers[tensor.layer].head_size;
    case AXIS_VALUES: return model->layers[tensor.layer].value_size;
    case AXIS_MLP:
    case AXIS_EXPERT_LATENT:
    case AXIS_EXPERT_MLP: return MLP_UNIT;
    default: return 0;
    }
}

MatrixShape shard_shape(const Model *model, const Shard *shard, TensorId tensor, Dtype dtype) {
    Rect rect = shard_rect(model, shard, tensor);
    if (!tensor_is_matrix(tensor))
        return (MatrixShape){.dtype = DTYPE_FP32, .rows = rect.rows.count, .columns = rect.columns.count};
    Storage form = dtype == DTYPE_AUTO ? model_storage(model, tensor) : precision_form(model, tensor, dtype);
    MatrixShape shape = {.dtype = form.dtype,
                         .rows = rect.rows.count,
                         .columns = rect.columns.count,
                         .unit = plan_unit(model, tensor),
                         .first_column = rect.columns.begin,
                         .scale_columns = form.scale_columns,
                         .zero_points = form.zero_points,
                         .scattered_groups = form.scattered_groups,
                         .fine = form.fine};
    memcpy(shape.levels, form.levels, sizeof shape.levels);
    return shape;
}

bool shard_holds(const Model *model, const Shard *shard, TensorId tensor) {
    if (!model_has(model, tensor))
        return false;
    if (part_is_in_layer(tensor.part))
        return range_has(shard->layers, tensor.layer);
    if (PARTS[tensor.part].block == BLOCK_EXIT)
        return shard->last;
    bool serves_as_head = tensor.part == PART_EMBEDDING && model->tied;
    return shard->first || (shard->last && serves_as_head);
}

static uint64_t held_bytes(const Model *model, const Shard *shard, TensorId tensor, Dtype dtype) {
    if (!shard_holds(model, shard, tensor))
        return 0;
    MatrixShape shape = shard_shape(model, shard, tensor, dtype);
    return matrix_bytes(&shape);
}

static uint64_t part_bytes(const Model *model, const Shard *shard, TensorId tensor, Dtype dtype) {
    TensorId bias = tensor;
    bias.bias = true;
    return held_bytes(model, shard, tensor, dtype) + held_bytes(model, shard, bias, dtype);
}

/* The dealing of the experts repeats after as many of them as the stage has ranks. */
static uint64_t experts_bytes(const Model *model, const Shard *shard, TensorId tensor, Dtype dtype) {
    int experts = model->layers[tensor.layer].experts, period = shard->peers.count;
    uint64_t bytes = 0;
    for (tensor.expert = 0; tensor.expert < MIN(experts, period); tensor.expert++)
        bytes +=
            part_bytes(model, shard, tensor, dtype) * (uint64_t)CEIL_DIV(experts - tensor.expert, period);
    return bytes;
}

/* Of the parts that are in a layer, or else of those at the two ends. */
static uint64_t parts_bytes(const Model *model, const Shard *shard, bool in_layer, int layer, Dtype dtype) {
    uint64_t bytes = 0;
    for (TensorId tensor = {.layer = layer}; tensor.part < PART_COUNT; tensor.part++)
        if (part_is_in_layer(tensor.part) == in_layer)
            bytes +=
                (part_is_per_expert(tensor.part) ? experts_bytes : part_bytes)(model, shard, tensor, dtype);
    return bytes;
}

uint64_t shard_weight_bytes(const Model *model, const Shard *shard, Dtype dtype) {
    uint64_t bytes = parts_bytes(model, shard, false, 0, dtype), layer_bytes = 0;
    for (int layer = shard->layers.begin; range_has(shard->layers, layer); layer++) {
        if (layer == shard->layers.begin || !model_layers_alike(model, layer, layer - 1))
            layer_bytes = parts_bytes(model, shard, true, layer, dtype);
        bytes += layer_bytes;
    }
    return bytes;
}

Dtype plan_kv_dtype(Dtype dtype) {
    return dtype == DTYPE_FP32 ? DTYPE_FP32 : DTYPE_FP16;
}
