#include "checkpoint/layouts/layout.h"

#include "checkpoint/config.h"
#include "checkpoint/layouts/huggingface.h"
#include "checkpoint/layouts/slice.h"

#include <stdio.h>

typedef struct {
    char text[160];
} Name;

static Name tensor_name(const TensorNames *names, TensorId tensor, bool with_base) {
    char layer[48] = "";
    if (tensor.part >= PART_FIRST_OF_LAYER)
        snprintf(layer, sizeof layer, "%s%d.", names->layers, tensor.layer);
    Name name;
    snprintf(name.text, sizeof name.text, "%s%s%s.%s",
             with_base && tensor.part != PART_HEAD ? names->base : "", layer, names->parts[tensor.part],
             tensor.bias ? "bias" : "weight");
    return name;
}

static const StoredTensor *find_tensor(const Store *store, const Model *model, TensorId tensor) {
    const TensorNames *names = model->family->names;
    const StoredTensor *stored = store_find(store, tensor_name(names, tensor, true).text);
    return stored ? stored : store_find(store, tensor_name(names, tensor, false).text);
}

static bool add_tensor(Index *index, const Model *model, TensorId tensor, const StoredTensor *stored,
                       Error *err) {
    Slice slice = {.piece = {.rect = model_rect(model, tensor), .stored = stored},
                   .order = slice_family_order(model, tensor.part),
                   .transposed = model->family->transposed && tensor.part >= PART_FIRST_OF_LAYER,
                   .config = "config.json"};
    return slice_add(index, model, tensor, &slice, err);
}

/* Files may hold buffers and other things that nobody uses, but these would change the answer. */
static bool refuse_extra(const StoredTensor *stored, Error *err) {
    return !stored ||
           error_input(err, "%s holds %s, which config.json leaves no place for. Are they of one model?",
                       stored->path, stored->name);
}

bool huggingface_add_tensors(const char *folder, Model *model, Index *index, Error *err) {
    const Store *store = &index->store;
    const StoredTensor *head = find_tensor(store, model, (TensorId){.part = PART_HEAD});
    for (int slot = 0; slot < model_tensor_slots(model); slot++) {
        TensorId tensor = model_slot_tensor(slot);
        if (!model_has(model, tensor)) {
            bool has_weight = model_has(model, (TensorId){.part = tensor.part, .layer = tensor.layer});
            if (has_weight && !refuse_extra(find_tensor(store, model, tensor), err))
                return false;
            continue;
        }
        const StoredTensor *stored = find_tensor(store, model, tensor);
        if (!stored && model->tied && tensor.part == PART_EMBEDDING)
            stored = head; /* a writer may keep either name of a tied pair */
        if (!stored)
            return error_input(
                err, "the weights in %s lack %s, which config.json calls for. Are they of one model?", folder,
                tensor_name(model->family->names, tensor, true).text);
        if (!add_tensor(index, model, tensor, stored, err))
            return false;
    }
    return refuse_extra(find_tensor(store, model, (TensorId){.part = PART_UP, .layer = model->layers}),
                        err) &&
           (!model->tied || !head ||
            (add_tensor(index, model, (TensorId){.part = PART_HEAD}, head, err) &&
             index_untie_if_different(index, model, err)));
}

static bool index_folder(const char *folder, Model *model, Index *index, Error *err) {
    return huggingface_scan(folder, &index->store, err) && huggingface_add_tensors(folder, model, index, err);
}

const Layout LAYOUT_HUGGINGFACE = {"huggingface", huggingface_detect, config_read, index_folder};
