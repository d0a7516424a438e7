#include "checkpoint/checkpoint.h"

#include "checkpoint/containers/torch.h"
#include "checkpoint/encodings/rounding.h"
#include "checkpoint/layouts/layout.h"
#include "common/file.h"
#include "common/random.h"
#include "common/tensor/half.h"
#include "gguf/find.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Where a folder holds several, the first counts. */
static const Layout *const LAYOUTS[] = {&LAYOUT_SAVED,       &LAYOUT_GGUF, &LAYOUT_DEEPSPEED,
                                        &LAYOUT_HUGGINGFACE, &LAYOUT_META, &LAYOUT_MEGATRON_DEEPSPEED,
                                        &LAYOUT_MEGATRON};

struct Checkpoint {
    const Layout *layout;
    Model model;
    Index index;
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
        if (!index_read(&checkpoint->index, tensor, corner, values, err))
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

/* A folder with no weights is taken for Hugging Face's, whose config.json it may have. */
static const Layout *find_layout(const char *folder) {
    for (size_t i = 0; i < COUNT_OF(LAYOUTS); i++)
        if (LAYOUTS[i]->detect(folder))
            return LAYOUTS[i];
    return &LAYOUT_HUGGINGFACE;
}

bool checkpoint_read_config(const char *folder, Model *out, Error *err) {
    return find_layout(folder)->read_config(folder, out, err);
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

Checkpoint *checkpoint_open(const char *folder, Error *err) {
    Checkpoint *checkpoint = calloc(1, sizeof *checkpoint);
    if (!checkpoint) {
        error_no_memory(err);
        return NULL;
    }
    Model *model = &checkpoint->model;
    const Layout *layout = checkpoint->layout = find_layout(folder);
    Index *index = &checkpoint->index;
    bool ok = stamp_configs(folder, &index->store.stamps, err) && layout->read_config(folder, model, err) &&
              layout->index(folder, model, index, err) && index_check(index, model, err) &&
              take_fingerprint(checkpoint, err);
    /* A file that changed also explains what looked like damage. */
    if (stamps_check(&index->store.stamps, err) && ok)
        return checkpoint;
    checkpoint_close(checkpoint);
    return NULL;
}

void checkpoint_close(Checkpoint *checkpoint) {
    if (checkpoint)
        index_free(&checkpoint->index);
    free(checkpoint);
}

const Model *checkpoint_model(const Checkpoint *checkpoint) {
    return &checkpoint->model;
}

StoredLayout checkpoint_layout(const Checkpoint *checkpoint) {
    const Index *index = &checkpoint->index;
    return (StoredLayout){checkpoint->layout->name, MAX(index->tp, 1), MAX(index->pp, 1),
                          (int)json_object_size(index->store.paths)};
}

bool checkpoint_next_passed_over(const Checkpoint *checkpoint, PassedOver *cursor) {
    const Store *store = &checkpoint->index.store;
    while (cursor->next < store->count) {
        const StoredTensor *stored = &store->tensors[cursor->next++];
        if (!stored->taken) {
            cursor->name = stored_text(stored->name, strlen(stored->name));
            return true;
        }
    }
    return false;
}

bool checkpoint_verify_torch(const Checkpoint *checkpoint, Error *err) {
    json_t *paths = checkpoint->index.store.paths;
    for (void *at = json_object_iter(paths); at; at = json_object_iter_next(paths, at))
        if (!torch_verify(json_object_iter_key(at), err))
            return false;
    return true;
}

uint64_t checkpoint_fingerprint(const Checkpoint *checkpoint) {
    return checkpoint->fingerprint;
}

bool checkpoint_read(const Checkpoint *checkpoint, TensorId tensor, Rect rect, float *out, Error *err) {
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
    if (tensor_is_matrix(tensor) && as_stored)
        return index_copy(index, tensor, rect, shape, out, err);
    const StoredTensor *stored = index_first_piece(index, tensor)->stored;
    if (!index_read(index, tensor, rect, out->scratch, err) ||
        (shape->dtype == DTYPE_FP16 && !check_fits_fp16(stored, out->scratch, (size_t)rect_area(rect), err)))
        return false;
    rounding_encode(out->scratch, shape, out);
    return true;
}

WeightSource checkpoint_source(const Checkpoint *checkpoint) {
    const Index *index = &checkpoint->index;
    const Piece *piece =
        index_first_piece(index, (TensorId){.part = layer_up_part(&checkpoint->model.layers[0])});
    const Table *codes = &piece->codes.values;
    bool transposed =
        codes->stored ? codes->column_stride > codes->row_stride : piece->column_stride > piece->row_stride;
    return (WeightSource){checkpoint, read_block, transposed};
}
