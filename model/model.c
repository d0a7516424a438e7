#include "model/model.h"

#include <string.h>

void model_set_layers(Model *model, int count, Layer layer) {
    model->layer_count = count;
    for (int number = 0; number < count; number++)
        model->layers[number] = layer;
}

void model_set_experts(Model *model, int layer, int experts, int width) {
    model->layers[layer].experts = experts;
    model->layers[layer].expert_mlp = width;
    model->most_experts = MAX(model->most_experts, experts);
}

bool model_extend_context(Model *model, int wanted) {
    if (wanted <= model->context || wanted > model->longest_context)
        return false;
    model->context = wanted;
    bool changed = false;
    for (Rope *rope = model->ropes; rope < model->ropes + MODEL_MAX_ROPES; rope++) {
        if (rope_follows_length(rope) && wanted > rope->original_context) {
            rope->length = wanted;
            changed = true;
        }
    }
    return changed;
}

bool model_shares_choice(const Model *model, int layer) {
    while (layer < model->layer_count && model->layers[layer].choice == CHOICE_ALL)
        layer++;
    return layer < model->layer_count && model->layers[layer].choice == CHOICE_SHARED;
}

Storage model_storage(const Model *model, TensorId tensor) {
    int exception = model->exceptions[tensor.layer][tensor.part];
    return exception ? model->other_storage[exception - 1] : model->storage[tensor.part];
}

bool storage_is_same(const Storage *a, const Storage *b) {
    for (int i = 0; i < LEVELS; i++)
        if (a->levels[i] != b->levels[i])
            return false;
    return a->dtype == b->dtype && a->scale_columns == b->scale_columns &&
           a->scattered_groups == b->scattered_groups && a->zero_points == b->zero_points &&
           a->fine.type == b->fine.type && a->fine.minimums == b->fine.minimums;
}

bool model_set_storage(Model *model, TensorId tensor, const Storage *storage) {
    if (tensor.layer == 0)
        model->storage[tensor.part] = *storage;
    model->exceptions[tensor.layer][tensor.part] = 0;
    if (storage_is_same(storage, &model->storage[tensor.part]))
        return true;
    for (int i = 0; i < MODEL_MAX_OTHER_STORAGE; i++) {
        Storage *other = &model->other_storage[i];
        if (other->dtype == DTYPE_AUTO || storage_is_same(storage, other)) {
            *other = *storage;
            model->exceptions[tensor.layer][tensor.part] = (uint8_t)(i + 1);
            return true;
        }
    }
    return false;
}

bool model_layers_alike(const Model *model, int layer, int other) {
    return layer_has_shape_of(&model->layers[layer], &model->layers[other]) &&
           memcmp(model->exceptions[layer], model->exceptions[other], sizeof *model->exceptions) == 0;
}

Dtype model_stored_dtype(const Model *model) {
    /* A GGUF file mixes types, and is named for its main one. llama.cpp gives that to the up matrices,
     * and more bits to some others, above all in the first layers and the last. */
    int middle = model->layer_count / 2;
    while (middle > 0 && !model->layers[middle].mlp && !model->layers[middle].experts)
        middle--;
    Storage up =
        model_storage(model, (TensorId){.part = layer_main_part(&model->layers[middle]), .layer = middle});
    if (up.fine.type)
        return up.dtype;
    for (int part = PART_COUNT - 1; part >= 0; part--)
        if (part_is_in_layer((Part)part) && dtype_is_quantized(model->storage[part].dtype))
            return model->storage[part].dtype;
    for (int i = 0; i < MODEL_MAX_OTHER_STORAGE; i++)
        if (dtype_is_quantized(model->other_storage[i].dtype))
            return model->other_storage[i].dtype;
    return model->storage[layer_main_part(&model->layers[0])].dtype;
}

static bool has_block_of(const Model *model, TensorId tensor) {
    if (!part_is_in_layer(tensor.part))
        return tensor.layer == 0 && tensor.expert == 0;
    const Layer *layer = &model->layers[tensor.layer];
    int copies = part_is_per_expert(tensor.part) ? layer->experts : 1;
    return layer_has_block(layer, PARTS[tensor.part].block) && !(layer->absent & PART_BIT(tensor.part)) &&
           tensor.expert < copies;
}

bool model_has(const Model *model, TensorId tensor) {
    Part part = tensor.part;
    if (!(model->parts & PART_BIT(part)) || !has_block_of(model, tensor))
        return false;
    if (!tensor.bias)
        return part != PART_HEAD || !model->tied;
    return (PARTS[part].role == ROLE_NORM && model->norm == NORM_LAYER) || (model->biases & PART_BIT(part));
}

static int axis_length(const Model *model, const Layer *layer, Axis axis) {
    int streams = model->streams.count, groups_pooled = 1 + layer->overlaps;
    switch (axis) {
    case AXIS_HIDDEN: return model->hidden;
    case AXIS_POSITIONS: return model->context;
    case AXIS_HEAD: return layer->head_size;
    case AXIS_EXPERTS: return layer->experts;
    case AXIS_CHOSEN: return model->routing.chosen;
    case AXIS_EXPERT_INPUT: return layer->expert_latent ? layer->expert_latent : model->hidden;
    case AXIS_TAPS: return layer->taps;
    case AXIS_QUERY_INPUT: return layer->query_rank ? layer->query_rank : model->hidden;
    case AXIS_LATENT: return layer->latent;
    case AXIS_ENTRY: return layer->latent + layer->rotary_key;
    case AXIS_BUNDLE_LATENTS: return layer->bundle * layer->latent;
    case AXIS_GROUP: return layer->group;
    case AXIS_POOLED: return groups_pooled * layer->latent;
    case AXIS_INDEX_HEADS: return model->indexer.heads;
    case AXIS_INDEX_HEAD: return model->indexer.head_size;
    case AXIS_INDEX_QUERIES: return model->indexer.heads * model->indexer.head_size;
    case AXIS_INDEX_KEY: return groups_pooled * model->indexer.head_size;
    case AXIS_STREAMS: return streams;
    case AXIS_STREAM_CHANNELS: return streams * model->hidden;
    case AXIS_STREAM_MIX: return (2 + streams) * streams;
    case AXIS_STREAM_SCALES: return 3;
    case AXIS_TOKENS:
    case AXIS_VOCABULARY: return model->vocabulary;
    case AXIS_HEADS: return layer->heads;
    case AXIS_QUERIES: return layer->heads * layer->head_size;
    case AXIS_KEYS: return layer->kv_heads * layer->head_size;
    case AXIS_MLP: return layer->mlp;
    case AXIS_EXPERT_MLP: return layer->expert_mlp;
    case AXIS_EXPERT_LATENT: return layer->expert_latent;
    case AXIS_RECURRENT_KEYS: return layer->kv_heads * layer->key_size;
    case AXIS_STILL_QUERIES: return layer->heads * (layer->head_size - layer->rotary_key);
    case AXIS_VALUES: return layer->heads / layer_bundle(layer) * layer->value_size;
    case AXIS_NONE: break;
    }
    return 1;
}

Range model_axis(const Model *model, int layer, Axis axis) {
    return (Range){0, axis_length(model, &model->layers[layer], axis)};
}

Rect model_rect(const Model *model, TensorId tensor) {
    return (Rect){model_axis(model, tensor.layer, PARTS[tensor.part].rows),
                  model_axis(model, tensor.layer, tensor_columns(tensor))};
}

/* A layer has a place for every part, and then the further experts' parts, one expert after another. Each
 * place has two slots: a weight's and a bias's. */
static int places_in_layer(const Model *model) {
    return PART_COUNT + MAX(model->most_experts - 1, 0) * EXPERT_PARTS.count;
}

int model_tensor_slots(const Model *model) {
    return model->layer_count * places_in_layer(model) * 2;
}

int model_tensor_slot(const Model *model, TensorId tensor) {
    int place = (int)tensor.part;
    if (tensor.expert > 0)
        place = PART_COUNT + (tensor.expert - 1) * EXPERT_PARTS.count + (place - EXPERT_PARTS.begin);
    return (tensor.layer * places_in_layer(model) + place) * 2 + tensor.bias;
}

TensorId model_slot_tensor(const Model *model, int slot) {
    int place = slot / 2 % places_in_layer(model);
    TensorId tensor = {.part = (Part)place, .layer = slot / 2 / places_in_layer(model), .bias = slot % 2};
    if (place >= PART_COUNT) {
        tensor.part = (Part)(EXPERT_PARTS.begin + (place - PART_COUNT) % EXPERT_PARTS.count);
        tensor.expert = 1 + (place - PART_COUNT) / EXPERT_PARTS.count;
    }
    return tensor;
}

static uint64_t count_parameters(const Model *model, int experts) {
    uint64_t count = 0;
    for (int slot = 0; slot < model_tensor_slots(model); slot++) {
        TensorId tensor = model_slot_tensor(model, slot);
        bool is_copy = tensor.part == PART_VALUE && model->layers[tensor.layer].values_are_keys;
        if (!model_has(model, tensor) || tensor.expert >= experts || is_copy ||
            tensor.part == PART_ROUTER_TABLE)
            continue;
        Rect whole = model_rect(model, tensor);
        count += (uint64_t)whole.rows.count * (uint64_t)whole.columns.count;
    }
    return count;
}

uint64_t model_parameters(const Model *model) {
    return count_parameters(model, MAX_EXPERTS);
}

uint64_t model_active_parameters(const Model *model) {
    return count_parameters(model, MAX(model->routing.chosen, 1));
}

bool model_is_eos(const Model *model, int32_t token) {
    for (int i = 0; i < model->eos_count; i++)
        if (model->eos[i] == token)
            return true;
    return false;
}

bool model_add_eos(Model *model, int64_t token) {
    if (token < 0 || token >= model->vocabulary || model_is_eos(model, (int32_t)token))
        return true;
    if (model->eos_count == MODEL_MAX_EOS)
        return false;
    model->eos[model->eos_count++] = (int32_t)token;
    return true;
}
