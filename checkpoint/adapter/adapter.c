#include "checkpoint/adapter/adapter.h"

#include "checkpoint/adapter/factors.h"
#include "checkpoint/layouts/folder.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BASE_MODEL "the base model"

static const TensorId EMBEDDING = {.part = PART_EMBEDDING}, HEAD = {.part = PART_HEAD};

struct Adapter {
    const Model *model;
    Index replacements; /* with the store, and pieces for only the tensors that are saved whole */
    Delta *deltas;      /* by model_tensor_slot */
    bool untied;        /* the base model's head is its embedding, and the adapter's is not */
};

/* ---- Reading ---- */

static const Delta *delta_of(const Adapter *adapter, TensorId tensor) {
    return &adapter->deltas[model_tensor_slot(adapter->model, tensor)];
}

static bool replaces(const Adapter *adapter, TensorId tensor) {
    return adapter->replacements.tensors && index_first_piece(&adapter->replacements, tensor);
}

static TensorId in_base(const Adapter *adapter, TensorId tensor) {
    return adapter->untied && tensor.part == PART_HEAD && !tensor.bias ? EMBEDDING : tensor;
}

bool adapter_changes(const Adapter *adapter, TensorId tensor) {
    return adapter && (delta_of(adapter, tensor)->rank || replaces(adapter, tensor) ||
                       in_base(adapter, tensor).part != tensor.part);
}

const StoredTensor *adapter_origin(const Adapter *adapter, const Index *base, TensorId tensor) {
    if (delta_of(adapter, tensor)->rank)
        return delta_of(adapter, tensor)->left.stored;
    return replaces(adapter, tensor) ? index_first_piece(&adapter->replacements, tensor)->stored
                                     : index_first_piece(base, in_base(adapter, tensor))->stored;
}

bool adapter_read(const Adapter *adapter, const Index *base, TensorId tensor, Rect rect, float *out,
                  Error *err) {
    const Delta *delta = delta_of(adapter, tensor);
    bool ok = replaces(adapter, tensor) ? index_read(&adapter->replacements, tensor, rect, out, err)
                                        : index_read(base, in_base(adapter, tensor), rect, out, err);
    return ok && (!delta->rank || delta_add(delta, rect, out, err));
}

/* ---- Opening ---- */

typedef struct {
    Adapter *adapter;
    Model *model;
    LoraConfig config;
    AdapterNames names;
    /* For each part, a module that has factors, from which the same module's name in any layer follows. */
    struct {
        ModuleName module;
        int layer;
    } examples[PART_COUNT];
    Error *err;
} Fitter;

static bool value_is_key(const Model *model, TensorId tensor) {
    return tensor.part == PART_VALUE && model->layers[tensor.layer].values_are_keys;
}

/* transformers 5 calls GPT-NeoX's head lm_head too, although its files do not. */
static const char *spellings_of(const Model *model, TensorId tensor) {
    if (tensor.part == PART_HEAD)
        return "lm_head embed_out";
    return model->family->names->parts[value_is_key(model, tensor) ? PART_KEY : tensor.part];
}

/* A tensor that the adapter holds whole. */
typedef struct {
    const StoredTensor *stored; /* NULL where absent */
    bool is_copy;               /* it was trained apart from the tensor that it is tied to */
} Whole;

/* PEFT may save one tensor under several of its wrappers' names. The first here is the one that it runs. */
static Whole find_whole(const Fitter *fitter, TensorId tensor, const char *spellings, const char *ending) {
    static const char *const WRAPPERS[] = {"", ".modules_to_save", ".base_layer", ".original_module"};
    ModuleName module;
    Whole whole = {0};
    for (int i = 0; !whole.stored && adapter_names_spell(&fitter->names, tensor, spellings, i, &module);
         i++) {
        for (size_t wrapper = 0; wrapper < COUNT_OF(WRAPPERS); wrapper++) {
            char suffix[32];
            snprintf(suffix, sizeof suffix, "%s%s", WRAPPERS[wrapper], ending);
            const StoredTensor *stored = adapter_names_take(&fitter->names, module.text, suffix);
            if (!stored || whole.stored)
                continue;
            whole.stored = stored;
            whole.is_copy = !part_is_in_layer(tensor.part) &&
                            lora_config_copies(&fitter->config, adapter_names_module(stored, suffix).text);
        }
    }
    return whole;
}

static Whole find_own_whole(const Fitter *fitter, TensorId tensor) {
    const char *ending = part_has_bare_name(tensor.part) ? "" : tensor.bias ? ".bias" : ".weight";
    return find_whole(fitter, tensor, spellings_of(fitter->model, tensor), ending);
}

static bool replace(const Fitter *fitter, TensorId tensor, const StoredTensor *stored, bool stacked) {
    const Model *model = fitter->model;
    const StackedNames *experts = &model->family->names->stacked;
    Slice slice = {.piece = {.rect = model_rect(model, tensor), .stored = stored},
                   .order = slice_family_order(model, tensor.part),
                   .transposed = model->family->transposed && part_is_in_layer(tensor.part),
                   .stacked = stacked,
                   .config = BASE_MODEL};
    if (stacked) {
        slice.order = tensor.part == PART_EXPERT_DOWN ? ROWS_PLAIN : slice_gate_up_order(experts->order);
        slice.transposed = experts->transposed;
    }
    return !stored || slice_add(&fitter->adapter->replacements, model, tensor, &slice, fitter->err);
}

static bool add_replacement(const Fitter *fitter, TensorId tensor) {
    Whole whole = find_own_whole(fitter, tensor);
    if (whole.stored || !part_is_per_expert(tensor.part))
        return replace(fitter, tensor, whole.stored, false);
    const StackedNames *experts = &fitter->model->family->names->stacked;
    const char *spellings = tensor.part == PART_EXPERT_DOWN ? experts->down : experts->gate_up;
    return replace(fitter, tensor, find_whole(fitter, tensor, spellings, tensor.bias ? "_bias" : "").stored,
                   true);
}

/* PEFT passes over the factors of a module that its config does not target. */
static bool add_delta(Fitter *fitter, TensorId tensor) {
    Factors factors;
    if (!factors_find(&fitter->config, &fitter->names, tensor, spellings_of(fitter->model, tensor), &factors,
                      fitter->err))
        return false;
    fitter->adapter->deltas[model_tensor_slot(fitter->model, tensor)] = factors.delta;
    if (!factors.module.text[0] || !part_is_in_layer(tensor.part) || part_is_per_expert(tensor.part) ||
        value_is_key(fitter->model, tensor))
        return true;
    fitter->examples[tensor.part].module = factors.module;
    fitter->examples[tensor.part].layer = tensor.layer;
    bool targeted;
    return lora_config_targets(&fitter->config, factors.module.text, tensor.layer, &targeted, fitter->err) &&
           (targeted ||
            error_input(fitter->err,
                        "%s holds factors for %s, which %s does not target. Are they of one adapter?",
                        factors.delta.left.stored->path, factors.module.text, LORA_CONFIG_FILE));
}

/* A fine-tune that adds tokens saves the embedding and the head with their new rows. */
static bool resize_vocabulary(const Fitter *fitter, const StoredTensor *table) {
    Model *model = fitter->model;
    if (!table || table->dimensions != 2 || table->shape[0] == model->vocabulary)
        return true;
    if (table->shape[0] < 1 || table->shape[0] > MODEL_MAX_VOCABULARY)
        return error_input(fitter->err, "%s in %s must have from 1 to %d rows", table->name, table->path,
                           MODEL_MAX_VOCABULARY);
    model->vocabulary = (int)table->shape[0];
    int kept = 0;
    for (int i = 0; i < model->eos_count; i++)
        if (model->eos[i] < model->vocabulary)
            model->eos[kept++] = model->eos[i];
    model->eos_count = kept;
    return true;
}

/* A tied embedding and head are one tensor, so what replaces either replaces both, unless it is a copy. A
 * delta belongs to one of them alone. */
static bool fit_ends(Fitter *fitter) {
    Model *model = fitter->model;
    Adapter *adapter = fitter->adapter;
    Whole embedding = find_own_whole(fitter, EMBEDDING), head = find_own_whole(fitter, HEAD);
    const StoredTensor *table = embedding.stored ? embedding.stored : head.stored;
    int base_vocabulary = model->vocabulary;
    if (model->tied && !head.stored && !embedding.is_copy)
        head.stored = embedding.stored;
    if (model->tied && !embedding.stored && !head.is_copy)
        embedding.stored = head.stored;
    if (!resize_vocabulary(fitter, table) || !replace(fitter, EMBEDDING, embedding.stored, false) ||
        !replace(fitter, HEAD, head.stored, false) || !add_delta(fitter, EMBEDDING) ||
        !add_delta(fitter, HEAD))
        return false;
    TensorId bias = {.part = PART_HEAD, .bias = true};
    bool has_all_rows =
        embedding.stored && head.stored && (!model_has(model, bias) || find_own_whole(fitter, bias).stored);
    if (table && model->vocabulary != base_vocabulary && !has_all_rows)
        return error_input(fitter->err,
                           "%s in %s has %d tokens, and " BASE_MODEL " has %d, but the adapter does not hold "
                           "both the embedding and the head. Are they of one model?",
                           table->name, table->path, model->vocabulary, base_vocabulary);
    adapter->untied = model->tied && (embedding.is_copy || head.is_copy ||
                                      delta_of(adapter, EMBEDDING)->rank || delta_of(adapter, HEAD)->rank);
    if (adapter->untied) {
        model->tied = false;
        model->storage[PART_HEAD] = model->storage[PART_EMBEDDING];
    }
    return true;
}

static bool fit_others(Fitter *fitter) {
    for (int slot = 0; slot < model_tensor_slots(fitter->model); slot++) {
        TensorId tensor = model_slot_tensor(fitter->model, slot);
        bool is_end = !tensor.bias && (tensor.part == PART_EMBEDDING || tensor.part == PART_HEAD);
        if (!model_has(fitter->model, tensor) || is_end)
            continue;
        if (!add_replacement(fitter, tensor) || (!tensor_is_vector(tensor) && !add_delta(fitter, tensor)))
            return false;
    }
    return true;
}

static ModuleName in_layer(const Fitter *fitter, TensorId tensor) {
    const char *layers = fitter->model->family->names->layers;
    const char *example = fitter->examples[tensor.part].module.text;
    char old[32];
    snprintf(old, sizeof old, "%s%d.", layers, fitter->examples[tensor.part].layer);
    const char *at = strstr(example, old);
    ModuleName name;
    snprintf(name.text, sizeof name.text, "%.*s%s%d.%s", (int)(at - example), example, layers, tensor.layer,
             at + strlen(old));
    return name;
}

/* An MLP has another name where it is a shared expert. */
static bool is_named_like_example(const Fitter *fitter, TensorId tensor) {
    const Layer *own = &fitter->model->layers[tensor.layer],
                *example = &fitter->model->layers[fitter->examples[tensor.part].layer];
    return fitter->examples[tensor.part].module.text[0] &&
           (PARTS[tensor.part].block != BLOCK_MLP || (own->experts > 0) == (example->experts > 0));
}

/* An adapter for a model with fewer layers of the same widths shows only in what it lacks. */
static bool check_complete(const Fitter *fitter, const char *path) {
    const Model *model = fitter->model;
    for (int slot = 0; slot < model_tensor_slots(model); slot++) {
        TensorId tensor = model_slot_tensor(model, slot);
        if (tensor.bias || !is_named_like_example(fitter, tensor) || !model_has(model, tensor) ||
            value_is_key(model, tensor) || adapter_changes(fitter->adapter, tensor))
            continue;
        ModuleName module = in_layer(fitter, tensor);
        bool targeted;
        if (!lora_config_targets(&fitter->config, module.text, tensor.layer, &targeted, fitter->err))
            return false;
        if (targeted)
            return error_input(
                fitter->err, "%s has no factors for %s, which %s targets. Is the adapter for another model?",
                path, module.text, LORA_CONFIG_FILE);
    }
    return true;
}

static bool check_all_used(const Store *store, const char *path, Error *err) {
    bool any_used = false;
    for (size_t i = 0; i < store->count; i++) {
        const StoredTensor *stored = &store->tensors[i];
        any_used |= stored->taken;
        if (!stored->taken && !adapter_names_is_tower(stored))
            return error_input(err,
                               "%s holds %s, which has no place in " BASE_MODEL " or in plain LoRA. Is the "
                               "adapter for another model?",
                               path, stored_text(stored->name, strlen(stored->name)).text);
    }
    return any_used ||
           error_input(err,
                       "%s holds nothing for the text model. Save the adapter again, or give --adapter off",
                       path);
}

static bool scan(const char *folder, Store *store, Path *path, Error *err) {
    if (folder_find(folder, "adapter_model.safetensors", path) ||
        folder_find(folder, "adapter_model.bin", path))
        return folder_scan_once(path->text, store, err);
    return error_input(err,
                       "%s has an " LORA_CONFIG_FILE
                       ", but no adapter_model.safetensors or adapter_model.bin. "
                       "Copy it from the adapter, or give --adapter off",
                       folder);
}

static bool fit(Fitter *fitter, const char *folder) {
    Store *store = &fitter->adapter->replacements.store;
    Error *err = fitter->err;
    Path path;
    return path_join(&path, folder, LORA_CONFIG_FILE, err) && stamps_add(&store->stamps, path.text, err) &&
           lora_config_read(folder, &fitter->config, err) && scan(folder, store, &path, err) &&
           adapter_names_open(store, fitter->model, &fitter->names, err) && fit_ends(fitter) &&
           fit_others(fitter) && check_all_used(store, path.text, err) && check_complete(fitter, path.text);
}

Adapter *adapter_open(const char *folder, Model *model, Error *err) {
    Adapter *adapter = calloc(1, sizeof *adapter);
    if (!adapter) {
        error_no_memory(err);
        return NULL;
    }
    *adapter = (Adapter){.model = model,
                         .deltas = calloc((size_t)model_tensor_slots(model), sizeof *adapter->deltas)};
    Fitter fitter = {.adapter = adapter, .model = model, .err = err};
    bool ok = (adapter->deltas || error_no_memory(err)) && fit(&fitter, folder);
    adapter_names_free(&fitter.names);
    lora_config_free(&fitter.config);
    /* A file that changed also explains what looked like damage. */
    if (stamps_check(&adapter->replacements.store.stamps, err) && ok)
        return adapter;
    adapter_close(adapter);
    return NULL;
}

void adapter_close(Adapter *adapter) {
    if (!adapter)
        return;
    index_free(&adapter->replacements);
    free(adapter->deltas);
    free(adapter);
}

const Store *adapter_store(const Adapter *adapter) {
    return &adapter->replacements.store;
}

bool adapter_check_dtype(const char *folder, const Model *model, Dtype dtype, Error *err) {
    bool has_codes = dtype_is_quantized(model_stored_dtype(model));
    for (Part part = 0; part < PART_COUNT; part++)
        has_codes |= dtype_is_quantized(model->storage[part].dtype);
    if (!has_codes || (dtype != DTYPE_AUTO && !dtype_is_quantized(dtype)))
        return true;
    return error_input(err,
                       "the adapter in %s cannot be merged into weights that are stored quantized. Give "
                       "--dtype bf16, fp16 or fp32, a base model in floats, or --adapter off",
                       folder);
}
