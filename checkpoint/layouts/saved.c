/* Shards that `llm-cluster reshard` saved. Each array's name says where it belongs, so nothing here depends
 * on the plan that cut them. */
#include "checkpoint/layouts/layout.h"

#include "checkpoint/checksums.h"
#include "checkpoint/config.h"
#include "checkpoint/containers/safetensors.h"
#include "checkpoint/encodings/table.h"
#include "checkpoint/layouts/folder.h"
#include "checkpoint/saved/format.h"
#include "checkpoint/surplus.h"
#include "model/plan.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define MANIFEST_MAX_BYTES (16 * MIB)

static bool detect(const char *folder) {
    return folder_has(folder, SAVED_MANIFEST) || folder_has(folder, SAVED_UNFINISHED) ||
           folder_has(folder, saved_file_name(0).text);
}

static bool text_is(const json_t *object, const char *key, const char *expected) {
    const char *text = json_string_value(json_member(object, key));
    return text && strcmp(text, expected) == 0;
}

static json_int_t number_of(const json_t *object, const char *key) {
    return json_integer_value(json_member(object, key));
}

static bool check_manifest(json_t *manifest, const char *path, Error *err) {
    json_int_t version = number_of(manifest, "version"), tp = number_of(manifest, "tp"),
               pp = number_of(manifest, "pp");
    if (!text_is(manifest, "format", SAVED_FORMAT))
        return error_input(err, "%s is not a manifest of llm-cluster's shards", path);
    if (version > SAVED_VERSION)
        return error_input(err,
                           "%s is of format version %lld, and this release reads up to %d. Use a newer one",
                           path, (long long)version, SAVED_VERSION);
    SavedName checksum;
    if (!saved_manifest_checksum(manifest, &checksum, err))
        return false;
    if (!text_is(manifest, "checksum", checksum.text))
        return error_input(err, "%s fails its checksum: it is damaged, or was edited. Copy it again", path);
    if (version < 1 || tp < 1 || pp < 1 || tp > SAVED_MAX_FILES / pp ||
        json_array_size(json_member(manifest, "files")) != (size_t)(tp * pp))
        return error_input(err, "%s does not list a file for each shard. Copy it again", path);
    return true;
}

static json_t *read_manifest(const char *folder, Error *err) {
    Path path;
    if (!path_join(&path, folder, SAVED_MANIFEST, err))
        return NULL;
    if (!file_exists(path.text)) {
        if (folder_has(folder, SAVED_UNFINISHED))
            error_input(err,
                        "the shards in %s are unfinished. If `llm-cluster reshard` has ended, run it again",
                        folder);
        else
            error_input(err, "%s is missing. The copy is incomplete; copy it again", path.text);
        return NULL;
    }
    json_t *manifest = json_read_object(path.text, MANIFEST_MAX_BYTES, err);
    if (manifest && check_manifest(manifest, path.text, err))
        return manifest;
    json_decref(manifest);
    return NULL;
}

/* False where the manifest has none that can be read. */
static bool find_form(const json_t *manifest, TensorId tensor, MatrixShape *out) {
    *out = (MatrixShape){.dtype = DTYPE_FP32};
    if (!tensor_is_matrix(tensor))
        return true;
    const json_t *forms = json_member(manifest, "forms");
    const json_t *own = json_member(forms, saved_tensor_name(tensor).text);
    return saved_form_from_json(own ? own : json_member(forms, PARTS[tensor.part].name), out);
}

static bool read_config(const char *folder, Model *out, Error *err) {
    json_t *manifest = read_manifest(folder, err);
    bool ok = manifest && config_read(folder, out, err);
    for (int slot = 0; ok && slot < model_tensor_slots(out); slot++) {
        TensorId tensor = model_slot_tensor(out, slot);
        MatrixShape form;
        if (!model_has(out, tensor) || !tensor_is_matrix(tensor) || tensor.expert > 0 ||
            !find_form(manifest, tensor, &form))
            continue;
        Storage storage = {.dtype = form.dtype,
                           .scale_columns = form.scale_columns,
                           .scattered_groups = form.scattered_groups,
                           .zero_points = form.zero_points,
                           .fine = form.fine};
        memcpy(storage.levels, form.levels, sizeof storage.levels);
        ok = model_set_storage(out, tensor, &storage) ||
             error_input(err, SAVED_MANIFEST " in %s has more than %d different forms", folder,
                         MODEL_MAX_OTHER_STORAGE);
    }
    json_decref(manifest);
    return ok;
}

/* ---- Files ---- */

/* The header holds a checksum of the file's checksums, so this also ties the weights to the manifest. */
static bool check_header(const json_t *entry, const char *path, Error *err) {
    OpenFile file;
    if (!volume_open(path, &file, err))
        return false;
    uint64_t size = file.facts.stamp.size, length = (uint64_t)number_of(entry, "header_bytes");
    bool same = size == (uint64_t)number_of(entry, "bytes") && length <= MIN(size, SAFETENSORS_MAX_HEADER);
    char *header = malloc(same ? length + 1 : 1);
    bool ok = (header || error_no_memory(err)) && (!same || volume_read(&file, 0, length, header, err));
    if (ok && !(same && text_is(entry, "header_checksum", saved_hex(checksum_of(header, length, 0)).text)))
        ok = error_input(err,
                         "%s is not the file that " SAVED_MANIFEST
                         " lists: it is damaged, or of another checkpoint. Copy it again",
                         path);
    free(header);
    volume_close(&file);
    return ok;
}

static bool refuse_array(const StoredTensor *array, Error *err) {
    return error_input(
        err, "%s in %s does not agree with config.json and " SAVED_MANIFEST ". Are they of one model?",
        array->name, array->path);
}

/* 0 for an array that no piece could have. */
static uint64_t array_bytes(const StoredTensor *array) {
    return array->dimensions == 2
               ? (uint64_t)array->shape[0] * (uint64_t)array->shape[1] * array->element_size
               : 0;
}

/* The file's first array holds the checksums of the others, in their order. */
static bool attach_checksums(Store *store, size_t first, int number, const char *path, Error *err) {
    const StoredTensor *table = store_take(store, 0, saved_checksums_name(number).text);
    if (!table || table != &store->tensors[first] || table->element_size != sizeof(uint64_t))
        return error_input(err, "%s has no checksums. Copy it again", path);
    uint64_t blocks = 0;
    for (StoredTensor *array = &store->tensors[first + 1]; array < store->tensors + store->count; array++) {
        array->bytes = array_bytes(array);
        array->checksums = table->offset + blocks * sizeof(uint64_t);
        blocks += CEIL_DIV(array->bytes, CHECKSUM_BLOCK);
        if (array->bytes == 0 || blocks > array_bytes(table) / sizeof(uint64_t))
            return refuse_array(array, err);
    }
    return true;
}

static bool scan_files(const char *folder, const json_t *files, Store *store, Error *err) {
    for (size_t number = 0; number < json_array_size(files); number++) {
        size_t first = store->count;
        Path path;
        if (!path_join(&path, folder, saved_file_name((int)number).text, err) ||
            !safetensors_scan(path.text, store, err) ||
            !check_header(json_array_get(files, number), path.text, err) ||
            !attach_checksums(store, first, (int)number, path.text, err))
            return false;
    }
    return true;
}

/* ---- Pieces ---- */

/* Finds the arrays that a piece of this shape has. `id` names one of them. */
static bool find_arrays(const Store *store, ArrayId id, const MatrixShape *shape, const StoredTensor **out) {
    for (id.kind = 0; id.kind < ARRAY_KINDS; id.kind++) {
        ArrayShape expected = saved_array_shape(shape, id.kind);
        const StoredTensor *array = expected.type ? store_take(store, 0, saved_array_name(id).text) : NULL;
        if (expected.type && (!array || strcmp(array->type_name, expected.type) != 0 ||
                              array->shape[0] != expected.rows || array->shape[1] != expected.columns))
            return false;
        out[id.kind] = array;
    }
    return true;
}

static Codes describe_codes(const MatrixShape *shape, const StoredTensor *const *arrays) {
    int bits = dtype_bits(shape->dtype);
    bool counts_from_0 = dtype_has_levels(shape->dtype) || shape->fine.minimums;
    Codes codes = {.dtype = shape->dtype,
                   .values = counts_from_0 ? table_of(arrays[ARRAY_CODES])
                                           : table_of_signed(arrays[ARRAY_CODES], bits),
                   .grouping = shape->scattered_groups ? GROUPS_SCATTERED : GROUPS_OF_SEGMENTS,
                   .map = arrays[ARRAY_GROUPS],
                   .unit = shape->unit,
                   .scale_columns = shape->scale_columns,
                   .scattered_groups = shape->scattered_groups,
                   .fine = shape->fine};
    codes.values.bits = bits;
    if (arrays[ARRAY_SCALES])
        codes.scales = table_of(arrays[ARRAY_SCALES]);
    if (shape->fine.type)
        codes.fine_scales = table_of(arrays[ARRAY_FINE]);
    if (shape->zero_points)
        codes.zeros = table_of_signed(arrays[ARRAY_ZEROS], CHAR_BIT);
    memcpy(codes.levels, shape->levels, sizeof codes.levels);
    return codes;
}

/* `lead` is a piece's floats or its codes. */
static bool add_piece(const json_t *manifest, const Model *model, const StoredTensor *lead, ArrayId id,
                      Index *index, Error *err) {
    MatrixShape shape;
    if (id.tensor.layer >= model->layer_count || !model_has(model, id.tensor) ||
        !find_form(manifest, id.tensor, &shape))
        return refuse_array(lead, err);
    if (shape.unit != plan_unit(model, id.tensor) && dtype_is_quantized(shape.dtype) && !shape.fine.type)
        return refuse_array(lead, err);
    shape.rows = id.rect.rows.count;
    shape.columns = id.rect.columns.count;
    shape.first_column = id.rect.columns.begin;
    const StoredTensor *arrays[ARRAY_KINDS];
    if (!find_arrays(&index->store, id, &shape, arrays) || arrays[id.kind] != lead)
        return refuse_array(lead, err);
    Piece piece = {.rect = id.rect, .stored = lead, .row_stride = shape.columns, .column_stride = 1};
    if (id.kind == ARRAY_CODES)
        piece.codes = describe_codes(&shape, arrays);
    return index_add(index, model, id.tensor, &piece, err);
}

/* The files are known to be whole by now, so a tensor that is short is the config's fault. */
static bool check_against_config(const char *folder, const Model *model, const Index *index, Error *err) {
    for (int slot = 0; slot < model_tensor_slots(model); slot++) {
        TensorId tensor = model_slot_tensor(model, slot);
        Rect whole = model_rect(model, tensor);
        int64_t held = 0;
        for (size_t i = 0; index->tensors && i < index->tensors[slot].count; i++)
            held += rect_area(index->tensors[slot].pieces[i].rect);
        if (model_has(model, tensor) && held != rect_area(whole))
            return error_input(err,
                               "config.json in %s needs %s, which the shards do not hold in that shape. Are "
                               "they of one model?",
                               folder, saved_array_name((ArrayId){tensor, ARRAY_FLOATS, whole}).text);
    }
    return true;
}

static bool index_folder(const char *folder, Model *model, Index *index, Error *err) {
    json_t *manifest = read_manifest(folder, err);
    const Store *store = &index->store;
    bool ok = manifest && scan_files(folder, json_member(manifest, "files"), &index->store, err);
    for (size_t i = 0; ok && i < store->count; i++) {
        const StoredTensor *array = &store->tensors[i];
        ArrayId id;
        if (!array->checksums)
            continue;
        if (!saved_parse_array_name(array->name, &id))
            ok = refuse_array(array, err);
        else if (id.kind == ARRAY_FLOATS || id.kind == ARRAY_CODES)
            ok = add_piece(manifest, model, array, id, index, err);
    }
    index->tp = (int)number_of(manifest, "tp");
    index->pp = (int)number_of(manifest, "pp");
    json_decref(manifest);
    return ok && check_against_config(folder, model, index, err) &&
           surplus_check(store, (SurplusScope){.shards = {0, 1}, .prefix = ""}, SAVED_MANIFEST, err);
}

const Layout LAYOUT_SAVED = {"llm-cluster", detect, read_config, index_folder};
