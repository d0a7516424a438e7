/* PEFT keeps A as [rank][inputs] and B as [outputs][rank], also where the base model's matrix is transposed.
 * For all of a layer's experts at once, A is [expert][rank][inputs] and B is [outputs][rank][expert]. */
#include "checkpoint/adapter/factors.h"

#include <stdio.h>
#include <string.h>

typedef struct {
    const char *a, *b;
} Suffixes;

static const Suffixes LINEAR = {".lora_A.weight", ".lora_B.weight"};
static const Suffixes LOOKUP = {".lora_embedding_A", ".lora_embedding_B"};
/* Each targeted parameter wraps its module once more, so this is the first of two. */
static const Suffixes INNER = {".base_layer.lora_A.weight", ".base_layer.lora_B.weight"};

typedef struct {
    const StoredTensor *a, *b; /* NULL where absent */
    ModuleName name;           /* that the config's patterns see */
    RowOrder order;
    int experts;    /* that share the two tensors, or 1 */
    bool exchanged; /* A has the outputs, and B the inputs */
} Pair;

static bool take_pair(const AdapterNames *names, const char *module, Suffixes suffixes, Pair *pair,
                      Error *err) {
    pair->a = adapter_names_take(names, module, suffixes.a);
    pair->b = adapter_names_take(names, module, suffixes.b);
    const StoredTensor *found = pair->a ? pair->a : pair->b;
    if (!found)
        return true;
    if (!pair->a || !pair->b)
        return error_input(err, "%s holds %s without its other factor. Copy the adapter again", found->path,
                           found->name);
    pair->name = adapter_names_module(pair->a, suffixes.a);
    return true;
}

static ModuleName parameter_of(const ModuleName *module, const char *parameter) {
    ModuleName name;
    snprintf(name.text, sizeof name.text, "%.127s.%.31s", module->text, parameter);
    return name;
}

static bool find_own(const LoraConfig *config, const AdapterNames *names, TensorId tensor,
                     const char *spellings, Pair *pair, ModuleName *peft_module, Error *err) {
    const Model *model = names->model;
    bool is_lookup = tensor.part == PART_EMBEDDING || tensor.part == PART_POSITIONS;
    *pair = (Pair){.order = slice_family_order(model, tensor.part), .experts = 1, .exchanged = is_lookup};
    ModuleName module;
    for (int i = 0; !pair->a && adapter_names_spell(names, tensor, spellings, i, &module); i++)
        if (!take_pair(names, module.text, is_lookup ? LOOKUP : LINEAR, pair, err))
            return false;
    ModuleName weight = parameter_of(&pair->name, "weight");
    if (pair->a && !is_lookup && lora_config_targets_parameter(config, weight.text)) {
        pair->name = weight;
        pair->exchanged = model->family->transposed && part_is_in_layer(tensor.part);
    } else {
        *peft_module = pair->name;
    }
    return true;
}

/* Where the experts' inputs and outputs are as many, only the version tells which A has. */
static bool is_exchanged(const LoraConfig *config, const Model *model, TensorId tensor, const Pair *pair) {
    if (model->family->names->stacked.transposed || pair->a->dimensions != 2)
        return false;
    Rect rect = model_rect(model, tensor);
    int64_t outputs = slice_runs(model, tensor, pair->order, rect.rows.count).stored;
    return outputs == rect.columns.count ? config->predates_expert_swap : pair->a->shape[1] == outputs;
}

/* Gate and up come before down in their module. Which of them the outer factors belong to is the config's to
 * say, and inner ones are always the gate's and up's. */
static bool find_stacked(const LoraConfig *config, const AdapterNames *names, TensorId tensor, Pair *pair,
                         Error *err) {
    const Model *model = names->model;
    const StackedNames *stacked = &model->family->names->stacked;
    bool is_down = tensor.part == PART_EXPERT_DOWN;
    *pair = (Pair){.order = is_down ? ROWS_PLAIN : slice_gate_up_order(stacked->order),
                   .experts = model->layers[tensor.layer].experts};
    ModuleName module;
    const char *spellings = is_down ? stacked->down : stacked->gate_up;
    for (int i = 0; !pair->a && adapter_names_spell(names, tensor, spellings, i, &module); i++) {
        char *parameter = strrchr(module.text, '.');
        *parameter++ = '\0';
        Suffixes suffixes = !is_down && adapter_names_find(names, module.text, INNER.a) ? INNER : LINEAR;
        const StoredTensor *a = adapter_names_find(names, module.text, suffixes.a);
        if (!a)
            continue;
        ModuleName peft_module = adapter_names_module(a, suffixes.a),
                   name = parameter_of(&peft_module, parameter);
        if (lora_config_targets_parameter(config, name.text) &&
            !take_pair(names, module.text, suffixes, pair, err))
            return false;
        pair->name = name;
    }
    pair->exchanged = pair->a && is_exchanged(config, model, tensor, pair);
    return true;
}

static bool check_factor(const StoredTensor *stored, int64_t rows, int64_t columns, Error *err) {
    if (stored->dtype != DTYPE_FP32 && stored->dtype != DTYPE_FP16 && stored->dtype != DTYPE_BF16)
        return error_input(err, "%s in %s has the type %s; only F32, F16 and BF16 are read", stored->name,
                           stored->path, stored->type_name);
    return slice_check_shape(stored, (const int64_t[]){rows, columns}, 2,
                             "the base model, at the rank in " LORA_CONFIG_FILE ",", err);
}

static ThinMatrix transposed(ThinMatrix matrix) {
    return (ThinMatrix){matrix.stored, matrix.first, matrix.column_stride, matrix.row_stride};
}

static bool describe(const Model *model, TensorId tensor, const Pair *pair, LoraSize size, Delta *out,
                     Error *err) {
    Rect rect = model_rect(model, tensor);
    RowRuns rows = slice_runs(model, tensor, pair->order, rect.rows.count);
    int64_t all_terms = (int64_t)size.rank * pair->experts, expert = pair->experts > 1 ? tensor.expert : 0;
    if (!check_factor(pair->a, all_terms, pair->exchanged ? rows.stored : rect.columns.count, err) ||
        !check_factor(pair->b, pair->exchanged ? rect.columns.count : rows.stored, all_terms, err))
        return false;
    const int64_t *of_a = pair->a->strides, *of_b = pair->b->strides;
    ThinMatrix a = {pair->a, expert * size.rank * of_a[0], of_a[0], of_a[1]};
    ThinMatrix b = {pair->b, expert * of_b[1], of_b[0], pair->experts * of_b[1]};
    *out = (Delta){.left = pair->exchanged ? transposed(a) : b,
                   .right = pair->exchanged ? transposed(b) : a,
                   .rows = rows,
                   .rank = size.rank,
                   .scale = size.scale};
    return true;
}

bool factors_find(const LoraConfig *config, const AdapterNames *names, TensorId tensor, const char *spellings,
                  Factors *out, Error *err) {
    *out = (Factors){0};
    Pair pair;
    if (!find_own(config, names, tensor, spellings, &pair, &out->module, err) ||
        (!pair.a && part_is_per_expert(tensor.part) && !find_stacked(config, names, tensor, &pair, err)))
        return false;
    if (pair.a && tensor_columns(tensor) == AXIS_TAPS)
        return error_input(err, "%s holds %s, but LoRA on a convolution is not supported", pair.a->path,
                           pair.a->name);
    LoraSize size;
    return !pair.a || (lora_config_size(config, pair.name.text, &size, err) &&
                       describe(names->model, tensor, &pair, size, &out->delta, err));
}
