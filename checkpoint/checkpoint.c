#include "checkpoint/checkpoint.h"

#include "checkpoint/adapter/adapter.h"
#include "checkpoint/containers/torch.h"
#include "checkpoint/encodings/claims.h"
#include "checkpoint/encodings/rounding.h"
#include "checkpoint/layouts/layout.h"
#include "common/file.h"
#include "common/random.h"
#include "common/tensor/half.h"
#include "gguf/find.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

struct Checkpoint {
    const Layout *layout;
    Model model;
    Index index;
    Adapter *adapter; /* or NULL */
    Path adapter_folder;
    uint64_t fingerprint;
};

static bool take_fingerprint(Checkpoint *checkpoint, Error *err) {
    enum { SAMPLE = 16 };
    const Model *model = &checkpoint->model;
    uint64_t hash = 0;
    for (int slot = 0; slot < model_tensor_slots(model); slot++) {
        TensorId tensor = model_slot_tensor(model, slot);
        if (!model_has(model, tensor) || tensor.expert > 0)
            continue;
        Rect whole = model_rect(model, tensor), corner = {{0, 1}, {0, MIN(whole.columns.count, SAMPLE)}};
        float values[SAMPLE];
        if (!checkpoint_read(checkpoint, tensor, corner, values, err))
            return false;
        hash = random_mix(random_mix(hash, tensor_key(tensor)), (uint64_t)whole.rows.count);
        for (int i = 0; i < corner.columns.count; i++)
            hash = random_mix(hash, float_bits(values[i]));
    }
    for (int pair = 0; pair < model->ropes[0].channels / 2; pair++)
        hash = random_mix(hash, float_bits(rope_frequency(&model->ropes[0], pair)));
    for (int layer = 0; layer < model->layer_count; layer++)
        hash = random_mix(hash, (uint64_t)model->layers[layer].window);
    checkpoint->fingerprint =
        random_mix(random_mix(hash, (uint64_t)model->layers[0].heads), float_bits(model->norm_epsilon));
    return true;
}

bool checkpoint_read_config(const char *folder, Model *out, Error *err) {
    const Layout *layout = layout_of(folder);
    return layout->read_config(folder, out, err) &&
           (layout != &LAYOUT_HUGGINGFACE || claims_apply(folder, out, err));
}

/* The weights' files are stamped as they are scanned, and checked again after every read. */
static bool stamp_configs(const char *folder, Stamps *stamps, Error *err) {
    static const char *const NAMES[] = {"config.json", "generation_config.json", "params.json"};
    Path path;
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        if (!path_join(&path, folder, NAMES[i], err) || !stamps_add(stamps, path.text, err))
            return false;
    return gguf_find(folder, &path, err) && (!path.text[0] || stamps_add(stamps, path.text, err));
}

static bool open_adapter(Checkpoint *checkpoint, const Path *folder, Error *err) {
    checkpoint->adapter_folder = *folder;
    checkpoint->adapter = adapter_open(folder->text, &checkpoint->model, err);
    return checkpoint->adapter;
}

/* `adapter` may be NULL. */
static Checkpoint *open_folders(const char *folder, const Path *adapter, Error *err) {
    Checkpoint *checkpoint = calloc(1, sizeof *checkpoint);
    if (!checkpoint) {
        error_no_memory(err);
        return NULL;
    }
    Model *model = &checkpoint->model;
    const Layout *layout = checkpoint->layout = layout_of(folder);
    Index *index = &checkpoint->index;
    bool ok = stamp_configs(folder, &index->store.stamps, err) && layout->read_config(folder, model, err) &&
              layout->index(folder, model, index, err) && index_check(index, model, err) &&
              (!adapter || open_adapter(checkpoint, adapter, err)) && take_fingerprint(checkpoint, err);
    /* A file that changed also explains what looked like damage. */
    if (stamps_check(&index->store.stamps, err) && ok)
        return checkpoint;
    checkpoint_close(checkpoint);
    return NULL;
}

Checkpoint *checkpoint_open(const char *folder, Error *err) {
    return open_folders(folder, NULL, err);
}

Checkpoint *checkpoint_open_adapted(const ModelPaths *paths, Error *err) {
    return open_folders(paths->base.text, paths->adapter.text[0] ? &paths->adapter : NULL, err);
}

bool checkpoint_check_dtype(const Checkpoint *checkpoint, Dtype dtype, Error *err) {
    return !checkpoint->adapter ||
           adapter_check_dtype(checkpoint->adapter_folder.text, &checkpoint->model, dtype, err);
}

void checkpoint_close(Checkpoint *checkpoint) {
    if (!checkpoint)
        return;
    adapter_close(checkpoint->adapter);
    index_free(&checkpoint->index);
    free(checkpoint);
}

const Model *checkpoint_model(const Checkpoint *checkpoint) {
    return &checkpoint->model;
}

const char *checkpoint_adapter(const Checkpoint *checkpoint) {
    return checkpoint->adapter ? checkpoint->adapter_folder.text : NULL;
}

StoredLayout checkpoint_layout(const Checkpoint *checkpoint) {
    const Index *index = &checkpoint->index;
    return (StoredLayout){checkpoint->layout->name, MAX(index->tp, 1), MAX(index->pp, 1),
                          (int)json_object_size(index->store.paths)};
}

bool checkpoint_next_passed_over(const Checkpoint *checkpoint, PassedOver *cursor) {
    static const Store NONE;
    const Store *base = &checkpoint->index.store;
    const Store *adapter = checkpoint->adapter ? adapter_store(checkpoint->adapter) : &NONE;
    while (cursor->next < base->count + adapter->count) {
        size_t at = cursor->next++;
        const StoredTensor *stored =
            at < base->count ? &base->tensors[at] : &adapter->tensors[at - base->count];
        if (!stored->taken) {
            cursor->name = stored_text(stored->name, strlen(stored->name));
            return true;
        }
    }
    return false;
}

static bool verify_torch(const Store *store, Error *err) {
    json_t *paths = store->paths;
    for (void *at = json_object_iter(paths); at; at = json_object_iter_next(paths, at))
        if (!torch_verify(json_object_iter_key(at), err))
            return false;
    return true;
}

bool checkpoint_verify_torch(const Checkpoint *checkpoint, Error *err) {
    return verify_torch(&checkpoint->index.store, err) &&
           (!checkpoint->adapter || verify_torch(adapter_store(checkpoint->adapter), err));
}

uint64_t checkpoint_fingerprint(const Checkpoint *checkpoint) {
    return checkpoint->fingerprint;
}

bool checkpoint_read(const Checkpoint *checkpoint, TensorId tensor, Rect rect, float *out, Error *err) {
    if (adapter_changes(checkpoint->adapter, tensor))
        return adapter_read(checkpoint->adapter, &checkpoint->index, tensor, rect, out, err);
    return index_read(&checkpoint->index, tensor, rect, out, err);
}

static bool check_fits_fp16(const StoredTensor *stored, const float *values, size_t count, Error *err) {
    float largest = rounding_largest_magnitude(values, count);
    if (isinf(fp16_to_float(fp16_from_float(largest))))
        return error_input(err,
                           "%s in %s holds a weight of %g, which is too large for fp16. Use --dtype bf16",
                           stored->name, stored->path, largest);
    return true;
}

static bool read_block(const void *context, TensorId tensor, Rect rect, const MatrixShape *shape,
                       WeightBlock *out, Error *err) {
    const Checkpoint *checkpoint = context;
    const Index *index = &checkpoint->index;
    bool as_stored = dtype_is_quantized(shape->dtype)
                         ? model_storage(&checkpoint->model, tensor).dtype == shape->dtype
                         : index_is_stored_as(index, tensor, shape->dtype);
    bool adapted = adapter_changes(checkpoint->adapter, tensor);
    if (tensor_is_matrix(tensor) && as_stored && !adapted)
        return index_copy(index, tensor, rect, shape, out, err);
    const StoredTensor *stored = adapted ? adapter_origin(checkpoint->adapter, index, tensor)
                                         : index_first_piece(index, tensor)->stored;
    if (!checkpoint_read(checkpoint, tensor, rect, out->scratch, err) ||
        (shape->dtype == DTYPE_FP16 && !check_fits_fp16(stored, out->scratch, (size_t)rect_area(rect), err)))
        return false;
    rounding_encode(out->scratch, shape, out);
    return true;
}

WeightSource checkpoint_source(const Checkpoint *checkpoint) {
    const Index *index = &checkpoint->index;
    const Piece *piece =
        index_first_piece(index, (TensorId){.part = layer_main_part(&checkpoint->model.layers[0])});
    const Table *codes = &piece->codes.values;
    bool transposed =
        codes->stored ? codes->column_stride > codes->row_stride : piece->column_stride > piece->row_stride;
    /* An adapter's factors are read again for each block, so they too want many rows at a time. */
    return (WeightSource){checkpoint, read_block, transposed || checkpoint->adapter};
}
