#include "checkpoint/checkpoint.h"

#include "checkpoint/config.h"
#include "checkpoint/encodings/floats.h"
#include "checkpoint/layouts/huggingface.h"
#include "common/half.h"
#include "common/random.h"

#include <math.h>
#include <stdlib.h>

struct Checkpoint {
    Model model;
    Index index;
    uint64_t fingerprint;
};

static bool take_fingerprint(Checkpoint *checkpoint, Error *err) {
    enum { SAMPLE = 16 };
    const Model *model = &checkpoint->model;
    uint64_t hash = 0;
    for (int slot = 0; slot < model_tensor_slots(model); slot++) {
        TensorId tensor = model_slot_tensor(slot);
        if (!model_has(model, tensor) || (tensor.layer > 0 && tensor.layer < model->layers - 1))
            continue;
        Rect whole = model_rect(model, tensor), corner = {{0, 1}, {0, MIN(whole.columns.count, SAMPLE)}};
        float values[SAMPLE];
        if (!index_read(&checkpoint->index, tensor, corner, values, err))
            return false;
        hash = random_mix(random_mix(hash, (uint64_t)slot), (uint64_t)whole.rows.count);
        for (int i = 0; i < corner.columns.count; i++)
            hash = random_mix(hash, float_bits(values[i]));
    }
    for (int pair = 0; pair < model->rope.channels / 2; pair++)
        hash = random_mix(hash, float_bits(model_rotary_frequency(model, pair)));
    for (int layer = 0; layer < model->layers; layer++)
        hash = random_mix(hash, (uint64_t)model->windows[layer]);
    checkpoint->fingerprint =
        random_mix(random_mix(hash, (uint64_t)model->heads), float_bits(model->norm_epsilon));
    return true;
}

Checkpoint *checkpoint_open(const char *folder, Error *err) {
    Checkpoint *checkpoint = calloc(1, sizeof *checkpoint);
    if (!checkpoint) {
        error_no_memory(err);
        return NULL;
    }
    Model *model = &checkpoint->model;
    if (config_read(folder, model, err) && huggingface_index(folder, model, &checkpoint->index, err) &&
        index_check(&checkpoint->index, model, err) && take_fingerprint(checkpoint, err))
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

Dtype checkpoint_natural_dtype(const Checkpoint *checkpoint) {
    Dtype stored = index_first_piece(&checkpoint->index, (TensorId){.part = PART_UP})->stored->dtype;
    return stored == DTYPE_FP32 ? DTYPE_FP16 : stored;
}

uint64_t checkpoint_fingerprint(const Checkpoint *checkpoint) {
    return checkpoint->fingerprint;
}

static bool check_range(const StoredTensor *stored, float largest, Dtype dtype, Error *err) {
    if (!isfinite(largest))
        return error_input(err, "%s in %s holds %s. The file is damaged; copy it again", stored->name,
                           stored->path, isnan(largest) ? "NaN" : "an infinity");
    if (dtype == DTYPE_FP16 && isinf(fp16_to_float(fp16_from_float(largest))))
        return error_input(err,
                           "%s in %s holds a weight of %g, which is too large for fp16. Use --dtype bf16",
                           stored->name, stored->path, largest);
    return true;
}

bool checkpoint_read(const Checkpoint *checkpoint, TensorId tensor, Rect rect, const MatrixShape *shape,
                     WeightBlock *out, Error *err) {
    size_t count = (size_t)rect.rows.count * (size_t)rect.columns.count;
    if (count == 0)
        return true;
    float *values = malloc(count * sizeof *values);
    if (!values)
        return error_no_memory(err);
    const StoredTensor *stored = index_first_piece(&checkpoint->index, tensor)->stored;
    bool ok = index_read(&checkpoint->index, tensor, rect, values, err) &&
              check_range(stored, floats_largest_magnitude(values, count), shape->dtype, err);
    if (ok)
        floats_encode(values, shape, out);
    free(values);
    return ok;
}
