#include "checkpoint/layouts/layout.h"

#include "checkpoint/config.h"
#include "checkpoint/containers/safetensors.h"
#include "common/file.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static bool scan_listed(const char *folder, const char *list_path, json_t *map, Store *store, Error *err) {
    if (json_object_size(map) == 0)
        return error_input(err, "%s has no \"weight_map\". Copy it again", list_path);
    const char *tensor;
    json_t *value;
    json_object_foreach(map, tensor, value) {
        const char *name = json_string_value(value);
        if (!name || name[0] == '/' || strncmp(name, "../", 3) == 0 || strstr(name, "/../"))
            return error_input(err, "%s does not put %s in a file of this folder", list_path, tensor);
        Path path;
        if (!path_join(&path, folder, name, err))
            return false;
        if (!json_object_get(store->paths, path.text) && !safetensors_scan(path.text, store, err))
            return false;
        if (!store_find(store, tensor))
            return error_input(err, "%s lacks %s, which %s puts there. Are they of different checkpoints?",
                               path.text, tensor, list_path);
    }
    return true;
}

static bool scan_folder(const char *folder, Store *store, Error *err) {
    Path path;
    if (!path_join(&path, folder, "model.safetensors", err))
        return false;
    if (file_exists(path.text))
        return safetensors_scan(path.text, store, err);
    if (!path_join(&path, folder, "model.safetensors.index.json", err))
        return false;
    if (!file_exists(path.text))
        return error_input(
            err,
            "%s has neither model.safetensors nor model.safetensors.index.json. Other formats, "
            "such as pytorch_model.bin, are not read; copy the safetensors files",
            folder);
    json_t *list = json_read_object(path.text, SAFETENSORS_MAX_HEADER, err);
    bool ok = list && scan_listed(folder, path.text, json_member(list, "weight_map"), store, err);
    json_decref(list);
    return ok;
}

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

static Name shape_text(const int64_t *shape, int dimensions) {
    Name name = {""};
    for (int i = 0, used = 0; i < dimensions && (size_t)used < sizeof name.text; i++)
        used += snprintf(name.text + used, sizeof name.text - (size_t)used, "%s%" PRId64, i ? ", " : "",
                         shape[i]);
    return name;
}

static bool check_stored(const StoredTensor *stored, const int64_t *shape, int dimensions, Error *err) {
    if (stored->dtype == DTYPE_AUTO || stored->dtype == DTYPE_INT8)
        return error_input(err, "%s in %s has the type %s; only F32, F16 and BF16 are read", stored->name,
                           stored->path, stored->type_name);
    if (stored->dimensions != dimensions ||
        memcmp(stored->shape, shape, (size_t)dimensions * sizeof *shape) != 0)
        return error_input(
            err, "%s in %s has the shape [%s], but config.json makes it [%s]. Are they of one model?",
            stored->name, stored->path, shape_text(stored->shape, stored->dimensions).text,
            shape_text(shape, dimensions).text);
    return true;
}

/* A fused matrix is blocks of three runs of rows. Gives a run's length, and the tensor's place among three.
 */
static int fused_run(const Model *model, Part part, int *place) {
    QkvOrder order = model->family->qkv;
    *place = part == PART_QUERY ? 0 : (part == PART_KEY) == (order == QKV_FOUR_BLOCKS) ? 2 : 1;
    return order == QKV_PER_HEAD      ? model->head_size
           : order == QKV_FOUR_BLOCKS ? model->hidden / 4
                                      : model->hidden;
}

static bool add_tensor(Index *index, const Model *model, TensorId tensor, const StoredTensor *stored,
                       Error *err) {
    Rect whole = model_rect(model, tensor);
    bool fused = model->family->qkv != QKV_APART && PARTS_QKV & PART_BIT(tensor.part);
    bool vector = model_is_vector(tensor);
    bool transposed = model->family->transposed && !vector && tensor.part >= PART_FIRST_OF_LAYER;
    int64_t runs_a_block = fused ? 3 : 1, rows = whole.rows.count * runs_a_block,
            columns = whole.columns.count;
    int64_t shape[2] = {transposed ? columns : rows, transposed ? rows : columns};
    if (!check_stored(stored, shape, vector ? 1 : 2, err))
        return false;

    int place = 0, run = fused ? fused_run(model, tensor.part, &place) : whole.rows.count;
    Piece piece = {
        .stored = stored, .row_stride = transposed ? 1 : columns, .column_stride = transposed ? rows : 1};
    for (int row = 0; row < whole.rows.count; row += run) {
        piece.rect = (Rect){{row, run}, whole.columns};
        piece.first = (row * runs_a_block + (int64_t)place * run) * piece.row_stride;
        if (!index_add(index, model, tensor, &piece, err))
            return false;
    }
    return true;
}

/* Training an untied head moves all its rows, so a few of them tell. */
static bool untie_if_different(Index *index, Model *model, const StoredTensor *stored_head, Error *err) {
    enum { ROWS = 8, COLUMNS = 64 };
    TensorId head = {.part = PART_HEAD}, embedding = {.part = PART_EMBEDDING};
    if (!add_tensor(index, model, head, stored_head, err))
        return false;
    for (int i = 0; i < ROWS; i++) {
        Rect rect = {{(model->vocabulary - 1) * i / (ROWS - 1), 1}, {0, MIN(model->hidden, COLUMNS)}};
        float a[COLUMNS], b[COLUMNS];
        if (!index_read(index, head, rect, a, err) || !index_read(index, embedding, rect, b, err))
            return false;
        for (int column = 0; column < rect.columns.count; column++)
            model->tied = model->tied && a[column] == b[column];
    }
    return true;
}

/* Files may hold buffers and other things that nobody uses, but these would change the answer. */
static bool refuse_extra(const StoredTensor *stored, Error *err) {
    return !stored ||
           error_input(err, "%s holds %s, which config.json leaves no place for. Are they of one model?",
                       stored->path, stored->name);
}

/* Unties the model's head if the files hold one that differs from the embedding, as transformers does. */
static bool index_folder(const char *folder, Model *model, Index *index, Error *err) {
    const Store *store = &index->store;
    if (!scan_folder(folder, &index->store, err))
        return false;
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
           (!model->tied || !head || untie_if_different(index, model, head, err));
}

static bool detect(const char *folder) {
    Path path;
    Error ignored;
    return (path_join(&path, folder, "model.safetensors", &ignored) && file_exists(path.text)) ||
           (path_join(&path, folder, "model.safetensors.index.json", &ignored) && file_exists(path.text));
}

const Layout LAYOUT_HUGGINGFACE = {"huggingface", detect, config_read, index_folder};
