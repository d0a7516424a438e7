#include "model/model.h"

#include <math.h>
#include <string.h>

void model_set_layers(Model *model, int count, Layer layer) {
    model->layer_count = count;
    for (int number = 0; number < count; number++)
        model->layers[number] = layer;
}

Storage model_storage(const Model *model, TensorId tensor) {
    int exception = model->exceptions[tensor.layer][tensor.part];
    return exception ? model->other_storage[exception - 1] : model->storage[tensor.part];
}

static bool is_same_storage(const Storage *a, const Storage *b) {
    for (int i = 0; i < LEVELS; i++)
        if (a->levels[i] != b->levels[i])
            return false;
    return a->dtype == b->dtype && a->scale_columns == b->scale_columns &&
           a->scattered_groups == b->scattered_groups && a->zero_points == b->zero_points;
}

bool model_set_storage(Model *model, TensorId tensor, const Storage *storage) {
    if (tensor.layer == 0)
        model->storage[tensor.part] = *storage;
    model->exceptions[tensor.layer][tensor.part] = 0;
    if (is_same_storage(storage, &model->storage[tensor.part]))
        return true;
    for (int i = 0; i < MODEL_MAX_OTHER_STORAGE; i++) {
        Storage *other = &model->other_storage[i];
        if (other->dtype == DTYPE_AUTO || is_same_storage(storage, other)) {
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
    for (int part = PART_COUNT - 1; part >= 0; part--)
        if (part_is_in_layer((Part)part) && dtype_is_quantized(model->storage[part].dtype))
            return model->storage[part].dtype;
    for (int i = 0; i < MODEL_MAX_OTHER_STORAGE; i++)
        if (dtype_is_quantized(model->other_storage[i].dtype))
            return model->other_storage[i].dtype;
    return model->storage[PART_UP].dtype;
}

static bool has_block_of(const Model *model, TensorId tensor) {
    if (!part_is_in_layer(tensor.part))
        return tensor.layer == 0;
    const Layer *layer = &model->layers[tensor.layer];
    return PARTS[tensor.part].block == layer->mixer || PARTS[tensor.part].block == layer->feed_forward;
}

bool model_has(const Model *model, TensorId tensor) {
    Part part = tensor.part;
    if (!(model->parts & PART_BIT(part)) || !has_block_of(model, tensor))
        return false;
    if (!tensor.bias)
        return part != PART_HEAD || !model->tied;
    return PARTS[part].role == ROLE_NORM ? model->norm == NORM_LAYER : model->biases & PART_BIT(part);
}

Range model_axis(const Model *model, int layer, Axis axis) {
    const Layer *sizes = &model->layers[layer];
    switch (axis) {
    case AXIS_HIDDEN: return (Range){0, model->hidden};
    case AXIS_POSITIONS: return (Range){0, model->context};
    case AXIS_HEAD: return (Range){0, sizes->head_size};
    case AXIS_VOCABULARY: return (Range){0, model->vocabulary};
    case AXIS_QUERIES: return (Range){0, sizes->heads * sizes->head_size};
    case AXIS_KEYS: return (Range){0, sizes->kv_heads * sizes->head_size};
    case AXIS_MLP: return (Range){0, sizes->mlp};
    case AXIS_NONE: break;
    }
    return (Range){0, 1};
}

Rect model_rect(const Model *model, TensorId tensor) {
    return (Rect){model_axis(model, tensor.layer, PARTS[tensor.part].rows),
                  model_axis(model, tensor.layer, tensor_columns(tensor))};
}

int model_tensor_slots(const Model *model) {
    return model->layer_count * PART_COUNT * 2;
}

int model_tensor_slot(TensorId tensor) {
    return (tensor.layer * PART_COUNT + (int)tensor.part) * 2 + tensor.bias;
}

TensorId model_slot_tensor(int slot) {
    return (TensorId){
        .part = (Part)(slot / 2 % PART_COUNT), .layer = slot / 2 / PART_COUNT, .bias = slot % 2};
}

uint64_t model_parameters(const Model *model) {
    uint64_t count = 0;
    for (int slot = 0; slot < model_tensor_slots(model); slot++) {
        TensorId tensor = model_slot_tensor(slot);
        Rect whole = model_rect(model, tensor);
        count += model_has(model, tensor) ? (uint64_t)whole.rows.count * (uint64_t)whole.columns.count : 0;
    }
    return count;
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

/* Llama 3 slows the long waves by `factor`, keeps the short ones, and blends those between. */
static double llama3_frequency(const Rope *rope, double frequency) {
    double turns = rope->original_context * frequency / (2 * M_PI);
    double kept = (turns - rope->low_factor) / (rope->high_factor - rope->low_factor);
    kept = fmin(fmax(kept, 0), 1);
    return frequency * (kept + (1 - kept) / rope->factor);
}

float model_rotary_frequency(const Model *model, int pair) {
    const Rope *rope = &model->rope;
    /* Rounded where the models' training code rounds: at long contexts an ulp of frequency shows. */
    float exponent = (float)(2 * pair) / (float)rope->channels;
    float frequency = 1 / (float)pow(rope->theta, exponent);
    if (rope->scaling == ROPE_LLAMA3)
        return (float)llama3_frequency(rope, frequency);
    return rope->scaling == ROPE_LINEAR ? (float)(frequency / rope->factor) : frequency;
}
