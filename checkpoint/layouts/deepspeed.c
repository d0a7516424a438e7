#include "checkpoint/layouts/layout.h"

#include "checkpoint/config.h"
#include "checkpoint/encodings/floats.h"
#include "checkpoint/encodings/rounding.h"
#include "checkpoint/encodings/table.h"
#include "checkpoint/layouts/folder.h"
#include "checkpoint/layouts/huggingface.h"
#include "checkpoint/layouts/sharding.h"
#include "json/reader.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#define MANIFEST_PATTERN "*inference_config.json"

enum { MAX_FILES = 1 << 16 };

typedef struct {
    Path path;
    json_t *root;
    const json_t *whole, *cut; /* lists of files. In the flat form they are one list */
    size_t whole_count, cut_first;
    int degree; /* 0 if the files are Hugging Face's */
    bool int8;
} Manifest;

static void parse_manifest(ConfigReader *reader, Manifest *out) {
    const json_t *files = key_find(reader, "checkpoints");
    bool flat = json_is_array(files);
    out->whole = flat ? files : key_find(&(ConfigReader){.object = files}, "non_tp non-tp");
    out->cut = flat ? files : json_member(files, "tp");
    out->whole_count = json_array_size(out->whole);
    size_t count = json_array_size(out->cut);
    if (out->whole_count == 0 || count == 0 || count > MAX_FILES)
        key_fail(reader,
                 "\"checkpoints\" must list from 1 to %d files, or hold the lists \"non_tp\" and \"tp\"",
                 MAX_FILES);
    out->int8 = strcasecmp(key_text(reader, "dtype", ""), "int8") == 0;
    if (!reader->ok || (flat && strcasecmp(key_text(reader, "parallelization", "pp"), "tp") != 0))
        return;
    if (flat) { /* the file that is not cut comes first, once for each rank */
        out->whole_count = 1;
        while (json_equal(json_array_get(files, out->cut_first), json_array_get(files, 0)))
            out->cut_first++;
        count -= out->cut_first;
    }
    out->degree =
        key_integer(reader, "mp_size tp_size", (int)MIN(count, SHARDING_MAX_DEGREE), 1, SHARDING_MAX_DEGREE);
    if (count == 0 || count % (size_t)out->degree)
        key_fail(reader, "it lists %zu shard files for %d ranks, which leaves a gap. Copy it again", count,
                 out->degree);
}

/* Release `out->root` after a failure too. */
static bool read_manifest(const char *folder, Manifest *out, Error *err) {
    *out = (Manifest){0};
    if (folder_find(folder, MANIFEST_PATTERN, &out->path) != 1 &&
        !folder_find(folder, "ds_inference_config.json", &out->path))
        return error_input(err, "%s must have one file named %s. Keep the one that lists its shards", folder,
                           MANIFEST_PATTERN);
    out->root = json_read_object(out->path.text, CONFIG_MAX_BYTES, err);
    if (!out->root)
        return false;
    ConfigReader reader = {.object = out->root, .err = err, .ok = true};
    parse_manifest(&reader, out);
    return reader.ok || error_context(err, "%s", out->path.text);
}

/* "base_dir", and any folder in an absolute name, are the writer's: the files are beside the manifest. */
static bool scan_entry(const char *folder, const Manifest *manifest, const json_t *entry, int shard,
                       Store *store, Error *err) {
    const char *name = json_string_value(entry);
    name = name && name[0] == '/' ? basename(name) : name;
    if (!folder_keeps_inside(name))
        return error_input(err, "%s lists something that is no file of this folder", manifest->path.text);
    Path path;
    if (!path_join(&path, folder, name, err))
        return false;
    if (manifest->degree == 0)
        return folder_scan_once(path.text, store, err);
    const json_t *owner = json_object_get(store->paths, path.text);
    if (!owner)
        return sharding_scan(path.text, shard, store, err);
    return shard == manifest->degree ||
           error_input(err, "%s lists %s twice, so the shards overlap. Copy it again", manifest->path.text,
                       name);
}

/* Rank r's files are shard r of the store, and those that are not cut are the shard after the last rank's. */
static bool scan_files(const char *folder, const Manifest *manifest, Store *store, Error *err) {
    for (size_t i = 0; i < manifest->whole_count; i++)
        if (!scan_entry(folder, manifest, json_array_get(manifest->whole, i), manifest->degree, store, err))
            return false;
    for (size_t i = manifest->cut_first; manifest->degree && i < json_array_size(manifest->cut); i++)
        if (!scan_entry(folder, manifest, json_array_get(manifest->cut, i),
                        (int)(i - manifest->cut_first) % manifest->degree, store, err))
            return false;
    return true;
}

static Spread locate(const void *context, TensorId tensor) {
    static const char *const STEMS[PART_COUNT] = {
        [PART_EMBEDDING] = "word_embeddings.",
        [PART_EMBEDDING_NORM] = "word_embeddings_layernorm.",
        [PART_FINAL_NORM] = "ln_f.",
        [PART_HEAD] = "lm_head.",
        [PART_ATTENTION_NORM] = "norm_",
        [PART_QUERY] = "attention.attn_qkv",
        [PART_KEY] = "attention.attn_qkv",
        [PART_VALUE] = "attention.attn_qkv",
        [PART_OUTPUT] = "attention.attn_o",
        [PART_MLP_NORM] = "mlp.attn_n",
        [PART_UP] = "mlp.inter_",
        [PART_DOWN] = "mlp.output_",
    };
    int degree = ((const Manifest *)context)->degree;
    if (!part_is_in_layer(tensor.part))
        return (Spread){
            {degree, 1}, {"transformer. "}, STEMS[tensor.part], tensor.bias ? "bias" : "weight", ROWS_PLAIN};
    /* From DeepSpeed 0.7.3 a matrix is a list of itself and its scales. */
    Spread spread = {.shards = {0, degree},
                     .stems = STEMS[tensor.part],
                     .suffixes = tensor.bias ? "b" : "w w.0",
                     .order = PARTS_QKV & PART_BIT(tensor.part) ? ROWS_QKV_GROUPED : ROWS_PLAIN};
    snprintf(spread.prefixes.text, sizeof spread.prefixes.text, "transformer.h.%d. h.%d.", tensor.layer,
             tensor.layer);
    return spread;
}

/* DeepSpeed 0.7.3, given a model that was already in memory, saved nothing but zeros. */
static bool refuse_zeros(const StoredTensor *codes, const StoredTensor *scales, Error *err) {
    float values[1024];
    Piece run = {.rect = {{0, 1}, {0, (int)MIN(scales->shape[0], (int64_t)COUNT_OF(values))}},
                 .stored = scales,
                 .column_stride = 1};
    return floats_read(&run, run.rect, values, 0, err) &&
           (rounding_largest_magnitude(values, (size_t)run.rect.columns.count) > 0 ||
            error_input(err,
                        "the scales of %s in %s are all zero, so it holds no weights. Save it again from "
                        "tensor-parallel shards",
                        codes->name, codes->path));
}

/* A matrix is saved as the pair NAME.0 and NAME.1. The second holds its scales, or for floats nothing of use.
 */
static const StoredTensor *take_second_of_pair(const Store *store, const StoredTensor *matrix) {
    StoredText name = stored_text(matrix->name, strlen(matrix->name));
    name.text[strlen(name.text) - 1] = '1';
    return store_take(store, matrix->shard, name.text);
}

/* The scales have the shape [groups, 3], but lie as three runs. Only the first belongs to the codes. */
static bool attach_scales(const StoredTensor *scales, Piece *piece, Error *err) {
    const StoredTensor *codes = piece->stored;
    int64_t groups = scales ? scales->shape[0] : 0, count;
    if (groups == 0 || groups > INT_MAX || scales->dtype != DTYPE_FP32 || scales->dimensions != 2 ||
        !stored_is_contiguous(scales) || __builtin_mul_overflow(codes->shape[0], codes->shape[1], &count) ||
        count == 0 || count % groups)
        return error_input(err, "%s in %s is int8, but has no scales that fit it. Copy it again", codes->name,
                           codes->path);
    if (scales->shape[1] != 3)
        return error_input(err,
                           "%s in %s lost its true scales when DeepSpeed split it for more ranks. Use the "
                           "shards from before that",
                           codes->name, codes->path);
    piece->codes = (Codes){.dtype = DTYPE_INT8,
                           .values = table_of_signed(codes, 8),
                           .scales = {.stored = scales, .column_stride = 1},
                           .grouping = GROUPS_OF_RUNS,
                           .group = count / groups,
                           .scale_columns = (int)greatest_divisor(count / groups, piece->rect.columns.count)};
    return codes->shard > 0 || !strstr(codes->name, "h.0.attention.attn_qkv") ||
           refuse_zeros(codes, scales, err);
}

static bool adjust(const Store *store, Slice *slice, Error *err) {
    slice->transposed = slice->piece.stored->dtype != DTYPE_INT8;
    const StoredTensor *scales = take_second_of_pair(store, slice->piece.stored);
    return slice->transposed || attach_scales(scales, &slice->piece, err);
}

static bool index_folder(const char *folder, Model *model, Index *index, Error *err) {
    Manifest manifest;
    Sharding sharding = {.context = &manifest, .locate = locate, .adjust = adjust, .config = "config.json"};
    bool ok = read_manifest(folder, &manifest, err) && scan_files(folder, &manifest, &index->store, err) &&
              (manifest.degree ? sharding_index(&sharding, model, index, err)
                               : huggingface_add_tensors(folder, model, index, err));
    index->tp = manifest.degree;
    json_decref(manifest.root);
    return ok;
}

/* Without the weights, takes the scales to be for whole rows of a shard, as they are in real models. */
static bool read_config(const char *folder, Model *out, Error *err) {
    Manifest manifest;
    bool ok = read_manifest(folder, &manifest, err) && config_read(folder, out, err);
    json_decref(manifest.root);
    if (!ok || manifest.degree == 0)
        return ok;
    if (out->family != &FAMILY_BLOOM)
        return error_input(
            err, "%s: DeepSpeed's shards are read only for bloom, not for %s. Use the Hugging Face files",
            manifest.path.text, out->family->model_type);
    for (Part part = 0; manifest.int8 && part < PART_COUNT; part++) {
        int columns = part == PART_OUTPUT ? out->hidden : part == PART_DOWN ? out->layers[0].mlp : 0;
        if (part_is_in_layer(part) && PARTS[part].role == ROLE_MATRIX)
            out->storage[part] = (Storage){.dtype = DTYPE_INT8, .scale_columns = columns / manifest.degree};
    }
    return true;
}

static bool detect(const char *folder) {
    return folder_has(folder, MANIFEST_PATTERN) &&
           (folder_has(folder, "*tp[_.]*pt") || !huggingface_detect(folder));
}

const Layout LAYOUT_DEEPSPEED = {"deepspeed", detect, read_config, index_folder};
