#include "checkpoint/layouts/sharding.h"

#include "checkpoint/containers/torch.h"
#include "checkpoint/encodings/floats.h"
#include "checkpoint/surplus.h"
#include "common/file.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    const char *text;
    int length;
} Word;

static Word first_word(const char *list) {
    return (Word){list, (int)strcspn(list, " ")};
}

/* Its text is NULL after the last. */
static Word next_word(Word word) {
    return word.text[word.length] ? first_word(word.text + word.length + 1) : (Word){0};
}

static StoredText join(Word prefix, Word stem, Word suffix) {
    StoredText name;
    snprintf(name.text, sizeof name.text, "%.*s%.*s%.*s", prefix.length, prefix.text, stem.length, stem.text,
             suffix.length, suffix.text);
    return name;
}

static const StoredTensor *find_in_shard(const Store *store, const Spread *spread, int shard) {
    const StoredTensor *found = NULL;
    for (Word prefix = first_word(spread->prefixes.text); prefix.text; prefix = next_word(prefix))
        for (Word stem = first_word(spread->stems); stem.text; stem = next_word(stem))
            for (Word suffix = first_word(spread->suffixes); suffix.text && !found;
                 suffix = next_word(suffix))
                found = store_take(store, shard, join(prefix, stem, suffix).text);
    return found;
}

const StoredTensor *sharding_find(const Store *store, const Spread *spread) {
    const StoredTensor *found = NULL;
    for (int i = 0; spread->stems && i < spread->shards.count && !found; i++)
        found = find_in_shard(store, spread, spread->shards.begin + i);
    return found;
}

/* The file of `shard` that has the place which `sibling`'s file has in its own shard; or else its first. */
static const char *matching_file(const Store *store, int shard, const StoredTensor *sibling) {
    int place = 0;
    const char *path, *found = NULL;
    json_t *owner;
    json_object_foreach(store->paths, path, owner) {
        if (!sibling || path == sibling->path)
            break;
        place += json_integer_value(owner) == sibling->shard;
    }
    json_object_foreach(store->paths, path, owner) {
        if (json_integer_value(owner) == shard && (place-- == 0 || !found))
            found = path;
    }
    return found ? found : "the checkpoint";
}

/* One tensor on its way into the index. */
typedef struct {
    const Sharding *sharding;
    const Model *model;
    Index *index;
    TensorId tensor;
    Spread spread;
    Error *err;
} Placing;

static bool find_slice(const Placing *placing, int rank, Slice *out) {
    const Spread *spread = &placing->spread;
    const Store *store = &placing->index->store;
    const StoredTensor *stored = find_in_shard(store, spread, spread->shards.begin + rank);
    *out = (Slice){.piece = {.rect = model_rect(placing->model, placing->tensor), .stored = stored},
                   .order = spread->order,
                   .config = placing->sharding->config};
    if (stored)
        return true;
    const StoredTensor *sibling = sharding_find(store, spread);
    StoredText usual =
        join(first_word(spread->prefixes.text), first_word(spread->stems), first_word(spread->suffixes));
    return error_input(placing->err, "%s lacks %s, which %s calls for. Are they of one model?",
                       matching_file(store, spread->shards.begin + rank, sibling),
                       sibling ? sibling->name : usual.text, placing->sharding->config);
}

typedef struct {
    float values[256];
} Sample;

/* The top of the first column. */
static bool take_sample(const Slice *slice, Sample *out, Error *err) {
    Piece piece = {.rect = {{0, MIN(slice->piece.rect.rows.count, (int)COUNT_OF(out->values))}, {0, 1}},
                   .stored = slice->piece.stored,
                   .row_stride = slice->piece.stored->strides[0]};
    *out = (Sample){0};
    return floats_read(&piece, piece.rect, out->values, 1, err);
}

/* Copies that drifted apart still resemble each other; the biases of two training runs do not. */
static bool are_alike(const Sample *a, const Sample *b, bool drifts) {
    double apart = 0, size = 0;
    for (size_t i = 0; i < COUNT_OF(a->values); i++) {
        double x = a->values[i], y = b->values[i];
        apart += (x - y) * (x - y);
        size += x * x + y * y;
    }
    return apart <= (drifts ? 0.75 * size : 0);
}

static bool add_copies(const Placing *placing) {
    int count = placing->spread.shards.count;
    bool drifts = placing->sharding->drifts, mean = drifts && count > 1 && tensor_is_vector(placing->tensor);
    Error *err = placing->err;
    Slice first, slice;
    Sample expected, sample;
    if (!find_slice(placing, 0, &first))
        return false;
    for (int rank = 0; rank < count; rank++) {
        if (!find_slice(placing, rank, &slice) ||
            !slice_check(placing->model, placing->tensor, &slice, err) || !take_sample(&slice, &sample, err))
            return false;
        const StoredTensor *stored = slice.piece.stored;
        if (rank == 0)
            expected = sample;
        if (!are_alike(&expected, &sample, drifts))
            return error_input(err,
                               "%s and %s disagree on %s, so they are shards of different checkpoints. Copy "
                               "all the files from one",
                               first.piece.stored->path, stored->path, stored->name);
        slice.piece.row_stride = stored->strides[0];
        if (mean && !index_add_copy(placing->index, placing->model, placing->tensor, &slice.piece, err))
            return false;
    }
    return mean || slice_add(placing->index, placing->model, placing->tensor, &first, err);
}

typedef struct {
    bool by_columns;
    int slices; /* fewer than the shards if ranks share a KV head */
    int width;
} Cut;

static bool is_cut_by_columns(Part part) {
    return PARTS[part].columns == AXIS_QUERIES || PARTS[part].columns == AXIS_MLP;
}

static bool plan_cut(const Placing *placing, const StoredTensor *first, Cut *out) {
    const Model *model = placing->model;
    Part part = placing->tensor.part;
    const Layer *layer = &model->layers[placing->tensor.layer];
    Rect whole = model_rect(model, placing->tensor);
    int degree = placing->spread.shards.count;
    bool shared = PARTS[part].rows == AXIS_KEYS && placing->spread.order < ROWS_QKV_STACKED &&
                  degree % layer->kv_heads == 0;
    *out = (Cut){.by_columns = is_cut_by_columns(part) ||
                               (part == PART_EMBEDDING && degree > 1 &&
                                (uint64_t)first->shape[1] * (uint64_t)degree == (uint64_t)model->hidden),
                 .slices = shared ? layer->kv_heads : degree};
    int length = out->by_columns ? whole.columns.count : whole.rows.count;
    out->width = CEIL_DIV(length, out->slices);
    if (placing->sharding->padded && !out->by_columns && !part_is_in_layer(part)) {
        out->width = (int)MAX(out->width, MIN(first->shape[0], 2 * MODEL_MAX_VOCABULARY / degree));
        return true;
    }
    bool fused_query = part == PART_QUERY && placing->spread.order >= ROWS_QKV_STACKED;
    int units = fused_query                  ? layer->kv_heads
                : PARTS_QKV & PART_BIT(part) ? length / layer->head_size
                                             : length;
    return units % out->slices == 0 ||
           error_input(placing->err,
                       "%s in %s is one of %d shards, but %s gives sizes that cannot be cut into as many. "
                       "Are they of one model?",
                       first->name, first->path, degree, placing->sharding->config);
}

static bool add_slices(const Placing *placing) {
    const Sharding *sharding = placing->sharding;
    Slice slice;
    Cut cut;
    if (!find_slice(placing, 0, &slice) || !plan_cut(placing, slice.piece.stored, &cut))
        return false;
    const StoredTensor *first = slice.piece.stored;
    bool adjusts = sharding->adjust && part_is_in_layer(placing->tensor.part) && !placing->tensor.bias;
    for (int rank = 0; rank < placing->spread.shards.count; rank++) /* takes the copies of a KV head too */
        find_in_shard(&placing->index->store, &placing->spread, placing->spread.shards.begin + rank);
    for (int i = 0; i < cut.slices; i++) {
        if (!find_slice(placing, i * placing->spread.shards.count / cut.slices, &slice))
            return false;
        const StoredTensor *stored = slice.piece.stored;
        if (stored->dtype != first->dtype)
            return error_input(placing->err,
                               "%s is %s in %s, but %s in %s. Are they of different checkpoints?",
                               stored->name, stored->type_name, stored->path, first->type_name, first->path);
        *(cut.by_columns ? &slice.piece.rect.columns : &slice.piece.rect.rows) =
            (Range){i * cut.width, cut.width};
        if ((adjusts && !sharding->adjust(&placing->index->store, &slice, placing->err)) ||
            !slice_add(placing->index, placing->model, placing->tensor, &slice, placing->err))
            return false;
    }
    return true;
}

static bool is_copied(TensorId tensor) {
    return PARTS[tensor.part].role != ROLE_MATRIX || (tensor.bias && is_cut_by_columns(tensor.part));
}

static bool place(const Sharding *sharding, const Model *model, Index *index, TensorId tensor, Error *err) {
    Placing placing = {sharding, model, index, tensor, sharding->locate(sharding->context, tensor), err};
    if (tensor.layer < model->layer_count && model_has(model, tensor)) {
        if (!placing.spread.stems || placing.spread.shards.count == 0)
            return error_input(err, "%s holds no place for all that %s calls for. Are they of one model?",
                               matching_file(&index->store, 0, NULL), sharding->config);
        return is_copied(tensor) ? add_copies(&placing) : add_slices(&placing);
    }
    const StoredTensor *extra = sharding_find(&index->store, &placing.spread);
    if (extra && tensor.part == PART_HEAD && !tensor.bias)
        return add_slices(&placing);
    return !extra || surplus_refuse(extra, sharding->config, err);
}

static bool check_layer_for_surplus(const Sharding *sharding, const Store *store, int layer, Error *err) {
    Spread spread = sharding->locate(sharding->context, (TensorId){.part = PART_UP, .layer = layer});
    for (Word word = first_word(spread.prefixes.text); word.text; word = next_word(word)) {
        StoredText prefix = stored_text(word.text, (size_t)word.length);
        if (!surplus_check(store, (SurplusScope){.shards = spread.shards, .prefix = prefix.text},
                           sharding->config, err))
            return false;
    }
    return true;
}

bool sharding_index(const Sharding *sharding, Model *model, Index *index, Error *err) {
    for (int slot = 0; slot < model_tensor_slots(model); slot++) {
        TensorId tensor = model_slot_tensor(model, slot);
        if ((tensor.layer == 0 || part_is_in_layer(tensor.part)) &&
            !place(sharding, model, index, tensor, err))
            return false;
    }
    for (int layer = 0; layer < model->layer_count; layer++)
        if (!check_layer_for_surplus(sharding, &index->store, layer, err))
            return false;
    bool has_head = index->tensors[model_tensor_slot(model, (TensorId){.part = PART_HEAD})].count > 0;
    return place(sharding, model, index, (TensorId){.part = PART_UP, .layer = model->layer_count}, err) &&
           (!model->tied || !has_head || index_untie_if_different(index, model, err));
}

int sharding_degree(const StoredTensor *shard, int64_t whole) {
    int64_t rows = shard ? shard->shape[0] : 0;
    return rows > 0 && whole % rows == 0 && whole / rows <= SHARDING_MAX_DEGREE ? (int)MAX(whole / rows, 1)
                                                                                : 1;
}

/* Whether a file's name, less its extension, and `saved` differ in their digits alone. */
static bool is_renumbered(const char *name, const char *saved) {
    const char *extension = strrchr(name, '.');
    if (!extension || strlen(saved) != (size_t)(extension - name))
        return false;
    for (size_t i = 0; saved[i]; i++)
        if (saved[i] != name[i] && !(isdigit((unsigned char)saved[i]) && isdigit((unsigned char)name[i])))
            return false;
    return strncmp(name, saved, strlen(saved)) != 0;
}

bool sharding_scan(const char *path, int shard, Store *store, Error *err) {
    json_t *facts = json_object();
    bool ok = facts ? torch_scan(path, shard, store, facts, err) : error_no_memory(err);
    const char *saved = json_string_value(json_object_get(facts, TORCH_SAVED_AS));
    if (ok && saved && is_renumbered(basename(path), saved))
        ok = error_input(
            err, "%s was saved as %s, so it overlaps that shard and leaves a gap for its own. Copy it again",
            path, saved);
    json_decref(facts);
    return ok;
}

bool sharding_refuse_surplus(const char *path, int degree, Error *err) {
    return !file_exists(path) ||
           error_input(
               err,
               "%s overlaps the shards before it, which are cut for %d ranks. Is it of another checkpoint?",
               path, degree);
}
