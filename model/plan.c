#include "model/plan.h"

#include "model/precision.h"

#include <stdlib.h>
#include <string.h>

/* Share `index` of `total` things dealt as evenly as can be. The first shares are the larger. */
static Range deal(int total, int shares, int index) {
    int each = total / shares, extra = total % shares;
    return (Range){index * each + MIN(index, extra), each + (index < extra)};
}

/* The same with the last shares the larger, to offset `deal`. */
static Range deal_backwards(int total, int shares, int index) {
    Range mirrored = deal(total, shares, shares - 1 - index);
    return (Range){total - mirrored.begin - mirrored.count, mirrored.count};
}

/* The indices below `total` in a run of units. */
static Range units_to_indices(Range units, int unit, int total) {
    int begin = MIN(units.begin * unit, total), end = MIN((units.begin + units.count) * unit, total);
    return (Range){begin, end - begin};
}

static Shard cut(const Model *model, int width, int index) {
    Shard shard = {.heads = deal(model->heads, width, index)};
    if (shard.heads.count > 0) {
        int group = model->heads / model->kv_heads, first = shard.heads.begin / group;
        shard.kv_heads = (Range){first, CEIL_DIV(shard.heads.begin + shard.heads.count, group) - first};
    }
    Range mlp_units = deal_backwards(CEIL_DIV(model->mlp, MLP_UNIT), width, index);
    shard.mlp = units_to_indices(mlp_units, MLP_UNIT, model->mlp);
    Range panels = deal(CEIL_DIV(model->vocabulary, PANEL_ROWS), width, index);
    shard.vocabulary = units_to_indices(panels, PANEL_ROWS, model->vocabulary);
    return shard;
}

Shard shard_of_everything(const Model *model) {
    Shard shard = cut(model, 1, 0);
    shard.peers.count = 1;
    shard.layers.count = model->layers;
    shard.leader = shard.first = shard.last = true;
    return shard;
}

static int count_hosts(const PlanInput *input) {
    int hosts = 1;
    for (int rank = 1; rank < input->ranks; rank++)
        hosts += input->hosts[rank] != input->hosts[rank - 1];
    return hosts;
}

static bool count_stages(const Model *model, const PlanInput *input, int *stages, Error *err) {
    int ranks = input->ranks, tp = input->tp, pp = input->pp;
    if (tp > ranks || pp > ranks)
        return error_input(err,
                           "--%s %d needs at least that many ranks, but there are %d. Start more or lower it",
                           tp > ranks ? "tp" : "pp", tp > ranks ? tp : pp, ranks);
    if (tp && pp && tp != CEIL_DIV(ranks, pp))
        return error_input(err,
                           "--tp %d with --pp %d takes %lld ranks, but there are %d. Give only one of them",
                           tp, pp, (long long)tp * pp, ranks);
    int hosts = count_hosts(input);
    *stages = pp ? pp : tp ? CEIL_DIV(ranks, tp) : MIN(hosts, model->layers);
    if (*stages > model->layers)
        return error_input(err, "%d pipeline stages outnumber the model's %d layers. %s", *stages,
                           model->layers, pp ? "Lower --pp" : "Raise --tp");
    return true;
}

static void choose_peers(const PlanInput *input, Shard *stages, int count) {
    bool by_host = !input->tp && count == count_hosts(input);
    for (int stage = 0, begin = 0; stage < count; stage++) {
        int width = 1;
        if (by_host) {
            while (begin + width < input->ranks && input->hosts[begin + width] == input->hosts[begin])
                width++;
        } else if (input->tp && !input->pp) {
            width = MIN(input->tp, input->ranks - begin);
        } else {
            width = deal(input->ranks, count, stage).count;
        }
        stages[stage].peers = (Range){begin, width};
        begin += width;
    }
}

/* A stage's ranks hold equal shares, so the one with the least memory counts. */
static double stage_memory(const PlanInput *input, Range peers) {
    uint64_t least = input->memory ? UINT64_MAX : 1;
    for (int rank = peers.begin; input->memory && rank < peers.begin + peers.count; rank++)
        least = MIN(least, input->memory[rank]);
    return (double)MAX(least, 1) * peers.count;
}

/* Gives every stage one layer, then each further layer to the stage whose memory it leaves least full. */
static void choose_layers(const Model *model, const PlanInput *input, Shard *stages, int count) {
    Dtype dtype = input->dtype;
    Shard whole = cut(model, 1, 0);
    whole.layers.count = 1;
    double layer_bytes = (double)shard_weight_bytes(model, &whole, dtype);
    MatrixShape table = shard_shape(model, &whole, (TensorId){.part = PART_EMBEDDING}, dtype);
    double table_layers = (double)matrix_bytes(&table) / layer_bytes;

    for (int stage = 0; stage < count; stage++)
        stages[stage].layers.count = 1;
    for (int layer = count; layer < model->layers; layer++) {
        Shard *best = stages;
        double least = 0;
        for (Shard *stage = stages; stage < stages + count; stage++) {
            double burden = (stage->layers.count + 1 + (stage->first + stage->last) * table_layers) /
                            stage_memory(input, stage->peers);
            if (stage == stages || burden < least) {
                best = stage;
                least = burden;
            }
        }
        best->layers.count++;
    }
    for (int stage = 1; stage < count; stage++)
        stages[stage].layers.begin = stages[stage - 1].layers.begin + stages[stage - 1].layers.count;
}

bool plan_make(const Model *model, const PlanInput *input, Plan *out, Error *err) {
    *out = (Plan){.ranks = input->ranks};
    if (!count_stages(model, input, &out->pp, err))
        return false;
    Shard *stages = calloc((size_t)out->pp, sizeof *stages);
    out->shards = calloc((size_t)input->ranks, sizeof *out->shards);
    if (!stages || !out->shards) {
        free(stages);
        plan_free(out);
        return error_no_memory(err);
    }
    stages[0].first = stages[out->pp - 1].last = true;
    choose_peers(input, stages, out->pp);
    choose_layers(model, input, stages, out->pp);

    for (int number = 0; number < out->pp; number++) {
        const Shard *stage = &stages[number];
        out->tp = MAX(out->tp, stage->peers.count);
        for (int index = 0; index < stage->peers.count; index++) {
            Shard *shard = &out->shards[stage->peers.begin + index];
            *shard = cut(model, stage->peers.count, index);
            shard->stage = number;
            shard->peers = stage->peers;
            shard->leader = index == 0;
            shard->layers = stage->layers;
            shard->first = stage->first;
            shard->last = stage->last;
        }
    }
    free(stages);
    return true;
}

void plan_free(Plan *plan) {
    free(plan->shards);
    plan->shards = NULL;
}

static Range channels_of(const Model *model, Range heads) {
    return (Range){heads.begin * model->head_size, heads.count * model->head_size};
}

Range shard_axis(const Model *model, const Shard *shard, Axis axis) {
    switch (axis) {
    case AXIS_VOCABULARY: return shard->vocabulary;
    case AXIS_QUERIES: return channels_of(model, shard->heads);
    case AXIS_KEYS: return channels_of(model, shard->kv_heads);
    case AXIS_MLP: return shard->mlp;
    default: return model_axis(model, axis);
    }
}

Rect shard_rect(const Model *model, const Shard *shard, TensorId tensor) {
    return (Rect){shard_axis(model, shard, PARTS[tensor.part].rows),
                  shard_axis(model, shard, tensor_columns(tensor))};
}

int plan_unit(const Model *model, TensorId tensor) {
    switch (tensor_columns(tensor)) {
    case AXIS_QUERIES: return model->head_size;
    case AXIS_MLP: return MLP_UNIT;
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
                         .scattered_groups = form.scattered_groups};
    memcpy(shape.levels, form.levels, sizeof shape.levels);
    return shape;
}

bool shard_holds(const Model *model, const Shard *shard, TensorId tensor) {
    if (!model_has(model, tensor))
        return false;
    if (part_is_in_layer(tensor.part))
        return range_has(shard->layers, tensor.layer);
    if (PARTS[tensor.part].place == AFTER_LAYERS)
        return shard->last;
    bool serves_as_head = tensor.part == PART_EMBEDDING && model->tied;
    return shard->first || (shard->last && serves_as_head);
}

Rect plan_own_rect(const Model *model, const Plan *plan, int rank, TensorId tensor) {
    const Shard *shard = &plan->shards[rank];
    bool is_tied_copy = tensor.part == PART_EMBEDDING && !shard->first;
    if (!shard_holds(model, shard, tensor) || is_tied_copy)
        return (Rect){0};
    Rect rect = shard_rect(model, shard, tensor);
    if (plan_unit(model, tensor) > 0)
        return rect; /* no column is held twice */
    /* A stage deals rows in order, so only the nearest earlier rank that has any can reach into these. */
    Range earlier = {0};
    for (int other = rank - 1; other >= shard->peers.begin && earlier.count == 0; other--)
        earlier = shard_rect(model, &plan->shards[other], tensor).rows;
    int end = rect.rows.begin + rect.rows.count;
    int begin = earlier.count ? MAX(rect.rows.begin, earlier.begin + earlier.count) : rect.rows.begin;
    rect.rows = (Range){begin, MAX(end - begin, 0)};
    return rect;
}

static uint64_t held_bytes(const Model *model, const Shard *shard, TensorId tensor, Dtype dtype) {
    if (!shard_holds(model, shard, tensor))
        return 0;
    MatrixShape shape = shard_shape(model, shard, tensor, dtype);
    return matrix_bytes(&shape);
}

/* What a rank holds of the parts in one place. `layer` is 0 outside the layers. */
static uint64_t place_bytes(const Model *model, const Shard *shard, PartPlace place, int layer, Dtype dtype) {
    uint64_t bytes = 0;
    for (Part part = 0; part < PART_COUNT; part++) {
        TensorId weight = {part, layer, .bias = false}, bias = {part, layer, .bias = true};
        if (PARTS[part].place == place)
            bytes += held_bytes(model, shard, weight, dtype) + held_bytes(model, shard, bias, dtype);
    }
    return bytes;
}

uint64_t shard_weight_bytes(const Model *model, const Shard *shard, Dtype dtype) {
    uint64_t bytes = place_bytes(model, shard, BEFORE_LAYERS, 0, dtype) +
                     place_bytes(model, shard, AFTER_LAYERS, 0, dtype);
    uint64_t layer_bytes = 0;
    for (int layer = shard->layers.begin; range_has(shard->layers, layer); layer++) {
        if (layer == shard->layers.begin || !model_layers_alike(model, layer, layer - 1))
            layer_bytes = place_bytes(model, shard, IN_LAYER, layer, dtype);
        bytes += layer_bytes;
    }
    return bytes;
}

Dtype plan_kv_dtype(Dtype dtype) {
    return dtype == DTYPE_FP32 ? DTYPE_FP32 : DTYPE_FP16;
}

uint64_t shard_page_bytes(const Model *model, const Shard *shard, Dtype dtype) {
    int key_and_value = model->head_size + ROUND_UP(model->head_size, PANEL_ROWS);
    return (uint64_t)shard->layers.count * (uint64_t)shard->kv_heads.count * (uint64_t)key_and_value *
           PAGE_TOKENS * dtype_size(plan_kv_dtype(dtype));
}
