#include "checkpoint/layouts/layout.h"

#include "checkpoint/config.h"
#include "checkpoint/encodings/method.h"
#include "checkpoint/layouts/huggingface.h"
#include "checkpoint/layouts/slice.h"
#include "checkpoint/surplus.h"

#include <stdio.h>
#include <string.h>

typedef struct {
    Model *model;
    Index *index;
    Quantization quantization;
    Error *err;
} Indexer;

typedef struct {
    const StoredTensor *stored; /* NULL where absent */
    bool quantized;             /* `stored` is then just one of the module's tensors */
    bool stacked;               /* it holds all of a layer's experts */
    const char *names;          /* the family's, which were tried */
    ModuleName module;          /* the one that was found */
} Found;

/* What follows a module's name. */
static const char *suffix_of(TensorId tensor, bool stacked) {
    if (stacked)
        return tensor.bias ? "_bias" : "";
    return part_has_bare_name(tensor.part) ? "" : tensor.bias ? ".bias" : ".weight";
}

static Module module_of(const Indexer *indexer, TensorId tensor, const Found *found) {
    return (Module){.store = &indexer->index->store,
                    .name = found->module.text,
                    .experts = found->stacked ? indexer->model->layers[tensor.layer].experts : 0,
                    .expert = found->stacked ? tensor.expert : 0};
}

static Found find_named(const Indexer *indexer, TensorId tensor, const char *names, bool stacked) {
    Found found = {.stacked = stacked, .names = names};
    for (int i = 0; !found.stored && huggingface_spell(indexer->model, tensor, names, i, &found.module);
         i++) {
        Module module = module_of(indexer, tensor, &found);
        if (!tensor_is_vector(tensor))
            found.stored = quantization_find(&indexer->quantization, &module);
        found.quantized = found.stored;
        char name[sizeof found.module.text + sizeof ".weight"];
        snprintf(name, sizeof name, "%s%s", found.module.text, suffix_of(tensor, stacked));
        if (!found.stored)
            found.stored = store_take(module.store, 0, name);
    }
    return found;
}

static Found find_tensor(const Indexer *indexer, TensorId tensor) {
    const TensorNames *names = indexer->model->family->names;
    bool is_key = tensor.part == PART_VALUE && indexer->model->layers[tensor.layer].values_are_keys;
    const char *own_names = names->parts[is_key ? PART_KEY : tensor.part];
    Found alone = find_named(indexer, tensor, own_names, false);
    if (alone.stored || !part_is_per_expert(tensor.part))
        return alone;
    const char *stacked_names =
        tensor.part == PART_EXPERT_DOWN ? names->stacked.down : names->stacked.gate_up;
    Found stacked = find_named(indexer, tensor, stacked_names, true);
    return stacked.stored || !own_names ? stacked : alone;
}

/* AutoAWQ divides an ungated MLP's activations by scales, which is to divide the next matrix's columns. */
static bool find_divisors(const Indexer *indexer, TensorId tensor, Piece *piece) {
    const Model *model = indexer->model;
    if (tensor.part != PART_DOWN || tensor.bias)
        return true;
    int width = model->layers[tensor.layer].mlp;
    ModuleName name;
    for (int i = 0; huggingface_spell(model, tensor, model->family->names->activation, i, &name); i++) {
        Module module = {.store = &indexer->index->store, .name = name.text};
        if (!module_find(&module, "scales"))
            continue;
        const StoredTensor *scales =
            module_need(&module, (Expected){"scales", FLOAT_TYPES, 1, {width}}, indexer->err);
        bool all_ones;
        if (!scales || !module_is_constant(scales, width, 1, &all_ones, indexer->err))
            return false;
        piece->divisors = all_ones ? NULL : scales;
        break;
    }
    return true;
}

static int stored_rows(const Model *model, TensorId tensor) {
    RowOrder order = slice_family_order(model, tensor.part);
    return (int)slice_runs(model, tensor, order, model_rect(model, tensor).rows.count).stored;
}

static bool add_tensor(const Indexer *indexer, TensorId tensor, const Found *found) {
    const Model *model = indexer->model;
    Slice slice = {.piece = {.rect = model_rect(model, tensor), .stored = found->stored},
                   .order = slice_family_order(model, tensor.part),
                   .transposed = model->family->transposed && part_is_in_layer(tensor.part),
                   .config = "config.json"};
    if (found->stacked) {
        const StackedNames *stacked = &model->family->names->stacked;
        slice.order = tensor.part == PART_EXPERT_DOWN ? ROWS_PLAIN : slice_gate_up_order(stacked->order);
        slice.transposed = stacked->transposed;
        slice.stacked = true;
    }
    if (!find_divisors(indexer, tensor, &slice.piece))
        return false;
    if (!found->quantized)
        return slice_add(indexer->index, model, tensor, &slice, indexer->err);
    Module module = module_of(indexer, tensor, found);
    RowRuns runs = slice_runs(model, tensor, slice.order, slice.piece.rect.rows.count);
    module.rows = (int)runs.stored;
    module.columns = slice.piece.rect.columns.count;
    module.transposed = slice.stacked && slice.transposed;
    module.has_halves = slice.stacked && slice.order == ROWS_GATE_UP;
    module.first_row = module.has_halves ? (int)runs.first : 0;
    const Quantization *quantization = &indexer->quantization;
    if (!quantization->method->describe(quantization, &module, &slice.piece.codes, indexer->err))
        return false;
    slice.piece.stored = slice.piece.codes.values.stored;
    return slice_place(indexer->index, model, tensor, &slice, indexer->err);
}

/* DeepSeek V4 names its router's correction as a bias would be named. */
static bool could_have_bias(const Model *model, TensorId tensor) {
    tensor.bias = false;
    TensorId correction = {.part = PART_ROUTER_CORRECTION, .layer = tensor.layer};
    return model_has(model, tensor) && !part_has_bare_name(tensor.part) &&
           !(tensor.part == PART_ROUTER && model_has(model, correction));
}

/* For a bias that the model does not have. AutoGPTQ saves one of zeros all the same. */
static bool refuse_bias(const Indexer *indexer, TensorId tensor) {
    Found found = find_tensor(indexer, tensor);
    const StoredTensor *stored = found.stored;
    bool harmless = !stored;
    if (stored && indexer->quantization.method == &METHOD_GPTQ) {
        Module module = module_of(indexer, tensor, &found);
        int rows = stored_rows(indexer->model, tensor);
        if (!module_need(&module, (Expected){"bias", FLOAT_TYPES, 1, {rows}}, indexer->err) ||
            !module_is_constant(stored, rows, 0, &harmless, indexer->err))
            return false;
    }
    return harmless || surplus_refuse(stored, "config.json", indexer->err);
}

/* `module` spells the start of some tensors' names, after the base. Files may leave the base out. */
static bool check_for_surplus_under(const Indexer *indexer, const char *module, const char *separator) {
    const Model *model = indexer->model;
    Range predicting = {model->layer_count,
                        model->family->names->predicts_apart ? 0 : model->prediction_layers};
    ModuleName start;
    for (int i = 0; huggingface_spell(model, (TensorId){.part = PART_EMBEDDING}, module, i, &start); i++) {
        char prefix[sizeof start.text + sizeof "."];
        snprintf(prefix, sizeof prefix, "%s%s", start.text, separator);
        SurplusScope scope = {{0, 1}, prefix, predicting};
        if (!surplus_check(&indexer->index->store, scope, "config.json", indexer->err))
            return false;
    }
    return true;
}

/* The text model is the layers, and the modules at its two ends. */
static bool check_for_surplus(const Indexer *indexer) {
    const TensorNames *names = indexer->model->family->names;
    for (Part part = 0; part < PART_COUNT; part++)
        if (names->parts[part] && !part_is_in_layer(part) &&
            !check_for_surplus_under(indexer, names->parts[part], "."))
            return false;
    /* PEFT puts this before the name of each module that an adapter changes. */
    return check_for_surplus_under(indexer, "base_model.model", ".") &&
           check_for_surplus_under(indexer, names->layers, "") &&
           (!indexer->model->wrapper || check_for_surplus_under(indexer, RENAMED_LAYERS, ""));
}

bool huggingface_add_tensors(const char *folder, Model *model, Index *index, Error *err) {
    Indexer indexer = {.model = model, .index = index, .err = err};
    if (!quantization_read(folder, &indexer.quantization, NULL, err))
        return false;
    Found head = find_tensor(&indexer, (TensorId){.part = PART_HEAD});
    for (int slot = 0; slot < model_tensor_slots(model); slot++) {
        TensorId tensor = model_slot_tensor(model, slot);
        if (!model_has(model, tensor)) {
            if (could_have_bias(model, tensor) && !refuse_bias(&indexer, tensor))
                return false;
            continue;
        }
        Found found = find_tensor(&indexer, tensor);
        if (!found.stored && model->tied && tensor.part == PART_EMBEDDING && head.stored)
            found = head; /* a writer may keep either name of a tied pair */
        if (!found.stored)
            return error_input(
                err, "the weights in %s lack %s%s, which config.json calls for. Are they of one model?",
                folder, huggingface_missing(model, tensor, found.names, &index->store).text,
                suffix_of(tensor, found.stacked));
        if (!add_tensor(&indexer, tensor, &found))
            return false;
    }
    return (!model->tied || !head.stored ||
            (add_tensor(&indexer, (TensorId){.part = PART_HEAD}, &head) &&
             index_untie_if_different(index, model, err))) &&
           check_for_surplus(&indexer);
}

static bool read_config(const char *folder, Model *out, Error *err) {
    Quantization quantization;
    return config_read(folder, out, err) && quantization_read(folder, &quantization, NULL, err);
}

static bool index_folder(const char *folder, Model *model, Index *index, Error *err) {
    return huggingface_scan(folder, &index->store, err) && huggingface_add_tensors(folder, model, index, err);
}

const Layout LAYOUT_HUGGINGFACE = {"huggingface", huggingface_detect, read_config, index_folder};
