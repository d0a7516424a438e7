#include "checkpoint/layouts/layout.h"

#include "checkpoint/config.h"
#include "checkpoint/containers/gguf.h"
#include "checkpoint/layouts/gguf/config.h"
#include "checkpoint/layouts/gguf/names.h"
#include "checkpoint/layouts/gguf/rearranged.h"
#include "checkpoint/layouts/gguf/rope.h"
#include "checkpoint/surplus.h"
#include "gguf/find.h"

#include <stdio.h>
#include <string.h>

#define CONFIG "the model's header"

typedef struct {
    const char *path;
    const GgufArchitecture *architecture;
    const Model *model;
    Index *index;
    Error *err;
} Indexer;

/* The rows that a part would have in a tensor of its own. Queries include their gates. */
static int64_t rows_apart(const Indexer *indexer, TensorId tensor, Part part) {
    tensor.part = part;
    RowOrder order = gguf_part_name(indexer->architecture, part, 0).order;
    return slice_runs(indexer->model, tensor, order, model_rect(indexer->model, tensor).rows.count).stored;
}

/* No RowOrder is both stacked and in pairs or with gates, so such a tensor enters the store again as its
 * three parts. */
static bool split_fused(const Indexer *indexer, TensorId tensor) {
    Store *store = &indexer->index->store;
    if (!model_has(indexer->model, tensor))
        return true;
    const StoredTensor *fused = store_take(store, 0, gguf_tensor_name(tensor, "attn_qkv").text);
    if (!fused)
        return true;
    int64_t shape[] = {rows_apart(indexer, tensor, PART_QUERY) + 2 * rows_apart(indexer, tensor, PART_KEY),
                       model_rect(indexer->model, tensor).columns.count};
    if (!slice_check_shape(fused, shape, tensor.bias ? 1 : 2, CONFIG, indexer->err))
        return false;
    StoredTensor part = *fused;
    part.taken = false;
    for (; tensor.part <= PART_VALUE; tensor.part++) {
        StoredText name =
            gguf_tensor_name(tensor, gguf_part_name(indexer->architecture, tensor.part, 0).name);
        part.name = name.text;
        part.shape[0] = rows_apart(indexer, tensor, tensor.part);
        if (!store_add(store, &part, indexer->err))
            return false;
        part.offset += (uint64_t)(part.shape[0] * part.strides[0]) * part.element_size;
    }
    return true;
}

static bool split_all_fused(const Indexer *indexer) {
    if (!indexer->architecture->pairs_rows && !(indexer->model->parts & PART_BIT(PART_ATTENTION_GATE)))
        return true;
    for (int layer = 0; layer < indexer->model->layer_count; layer++)
        if (!split_fused(indexer, (TensorId){.part = PART_QUERY, .layer = layer}) ||
            !split_fused(indexer, (TensorId){.part = PART_QUERY, .layer = layer, .bias = true}))
            return false;
    return true;
}

static bool find_tensor(const Indexer *indexer, TensorId tensor, Slice *slice) {
    const GgufArchitecture *architecture = indexer->architecture;
    bool is_key = tensor.part == PART_VALUE && indexer->model->layers[tensor.layer].values_are_keys;
    Part part = is_key ? PART_KEY : tensor.part;
    GgufName name;
    for (int i = 0; (name = gguf_part_name(architecture, part, i)).name; i++) {
        if (name.order == ROWS_FUSED && slice_family_order(indexer->model, part) != ROWS_FUSED)
            continue;
        slice->piece.stored = store_take(&indexer->index->store, 0, gguf_tensor_name(tensor, name.name).text);
        bool in_pairs = architecture->pairs_rows && (part == PART_QUERY || part == PART_KEY);
        slice->order = in_pairs ? ROWS_ADJACENT_PAIRS : name.order;
        if (slice->piece.stored)
            return true;
    }
    if (slice->stacked) {
        slice->stacked = false;
        slice->order = ROWS_PLAIN;
        slice->piece.stored = store_take(&indexer->index->store, 0, gguf_single_expert_name(tensor).text);
        if (slice->piece.stored)
            return true;
    }
    return error_input(indexer->err, "%s lacks %s, which its header calls for. Convert or copy it again",
                       indexer->path,
                       gguf_tensor_name(tensor, gguf_part_name(architecture, part, 0).name).text);
}

static bool add_tensor(const Indexer *indexer, TensorId tensor) {
    Slice slice = {.piece = {.rect = model_rect(indexer->model, tensor)},
                   .stacked = part_is_per_expert(tensor.part),
                   .config = CONFIG};
    if (!find_tensor(indexer, tensor, &slice))
        return false;
    const StoredTensor *stored = slice.piece.stored;
    if (stored->blocks && tensor_is_vector(tensor))
        return error_input(indexer->err, "%s in %s has the type %s; a vector must be F32, F16 or BF16",
                           stored->name, stored->path, stored->type_name);
    slice.piece.has_one_added = indexer->architecture->norms_have_one && PARTS[tensor.part].role == ROLE_NORM;
    slice.piece.is_negated_exp = tensor.part == PART_LOG_RATES;
    return gguf_add_slice(indexer->index, indexer->model, indexer->architecture, tensor, &slice,
                          indexer->err);
}

/* A file holds the text model alone, so only the layers that predict further tokens may be left over. */
static bool check_for_surplus(const Indexer *indexer) {
    static const char LAYERS[] = "blk.";
    const Store *store = &indexer->index->store;
    const Model *model = indexer->model;
    if (model->position == POSITION_ROTARY) {
        store_take(store, 0, GGUF_ROPE_FACTORS);
        store_take(store, 0, GGUF_ROPE_SHORT_FACTORS);
        store_take(store, 0, GGUF_ROPE_LONG_FACTORS);
    }
    for (const StoredTensor *stored = store->tensors; stored < store->tensors + store->count; stored++)
        if (!stored->taken && strncmp(stored->name, LAYERS, strlen(LAYERS)) != 0)
            return surplus_refuse(stored, CONFIG, indexer->err);
    SurplusScope layers = {{0, 1}, LAYERS, {model->layer_count, model->prediction_layers}};
    return surplus_check(store, layers, CONFIG, indexer->err);
}

static bool index_files(const char *given, Model *model, Index *index, Error *err) {
    Path path;
    GgufFile file;
    if (!gguf_find(given, &path, err) || !gguf_scan(path.text, &index->store, &file, err))
        return false;
    Indexer indexer = {path.text, gguf_architecture(&file, err), model, index, err};
    gguf_close(&file);
    if (!indexer.architecture || !split_all_fused(&indexer))
        return false;
    for (int slot = 0; slot < model_tensor_slots(model); slot++) {
        TensorId tensor = model_slot_tensor(model, slot);
        if (model_has(model, tensor) && !add_tensor(&indexer, tensor))
            return false;
    }
    return check_for_surplus(&indexer);
}

static bool read_config(const char *given, Model *out, Error *err) {
    Path path;
    json_t *config = gguf_find(given, &path, err) ? gguf_config(path.text, err) : NULL;
    if (!config)
        return false;
    char source[sizeof path.text + 64];
    snprintf(source, sizeof source, "%s, read as a config.json", path.text);
    bool ok = config_parse(given, config, source, out, err);
    json_decref(config);
    return ok;
}

/* A folder of several models is this layout's to refuse. */
static bool detect(const char *given) {
    Path path;
    Error several;
    return !gguf_find(given, &path, &several) || path.text[0];
}

const Layout LAYOUT_GGUF = {"gguf", detect, read_config, index_files};
