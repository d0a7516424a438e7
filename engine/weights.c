#include "engine/weights.h"

#include <stdlib.h>

typedef struct {
    const Model *model;
    const Shard *shard;
    Dtype dtype;
    Backend *backend;
    Stream *stream;
    Error *err;
    int layer;
} Loader;

/* Tensors on their way into one matrix, or else into one buffer. */
typedef struct {
    Backend *backend;
    Matrix *matrix;
    Buffer *buffer;
    Transfer transfer; /* of the tensor in hand */
    int offset;        /* where its first row goes */
} Target;

static bool write_block(void *context, const WeightBlock *block, Error *err) {
    const Target *target = context;
    Backend *backend = target->backend;
    WeightBlock placed = *block;
    placed.rows.begin += target->offset;
    if (target->matrix)
        return backend->matrix_write(backend, target->matrix, &placed, err);
    if (tensor_is_vector(target->transfer.tensor))
        return backend->buffer_write(backend, target->buffer, 0, placed.rows, placed.values, err);
    const float *values = placed.values;
    Range columns = target->transfer.rect.columns;
    for (int i = 0; i < placed.rows.count; i++, values += columns.count)
        if (!backend->buffer_write(backend, target->buffer, placed.rows.begin + i, columns, values, err))
            return false;
    return true;
}

/* Loads one tensor under those already in the target. */
static bool load_tensor(Loader *loader, Target *target, TensorId tensor) {
    target->transfer = (Transfer){.tensor = tensor,
                                  .rect = shard_rect(loader->model, loader->shard, tensor),
                                  .shape = shard_shape(loader->model, loader->shard, tensor, loader->dtype),
                                  .context = target,
                                  .write = write_block};
    bool ok = stream_move(loader->stream, &target->transfer, loader->err);
    target->offset += target->transfer.rect.rows.count;
    return ok;
}

/* Loads the weights or the biases of some parts, those that the rank holds, one under another. */
static bool load_parts(Loader *loader, Range parts, bool bias, Target *target) {
    TensorId tensors[PART_COUNT];
    int count = 0, rows = 0;
    for (Part part = (Part)parts.begin; range_has(parts, part); part++) {
        TensorId tensor = {.part = part, .layer = loader->layer, .bias = bias};
        if (shard_holds(loader->model, loader->shard, tensor)) {
            tensors[count++] = tensor;
            rows += shard_rect(loader->model, loader->shard, tensor).rows.count;
        }
    }
    Backend *backend = loader->backend;
    *target = (Target){.backend = backend};
    if (count == 0)
        return true;

    MatrixShape shape = shard_shape(loader->model, loader->shard, tensors[0], loader->dtype);
    shape.rows = rows;
    if (tensor_is_matrix(tensors[0]))
        target->matrix = backend->matrix_create(backend, &shape, loader->err);
    else if (tensor_is_vector(tensors[0]))
        target->buffer = backend->buffer_create(backend, BUFFER_FLOAT, 1, rows, loader->err);
    else
        target->buffer = backend->buffer_create(backend, BUFFER_FLOAT, rows, shape.columns, loader->err);
    bool ok = target->buffer || target->matrix;
    for (int i = 0; ok && i < count; i++)
        ok = load_tensor(loader, target, tensors[i]);
    return ok;
}

static bool load_block(Loader *loader, BlockKind block, WeightSet *out) {
    for (Part first = 0; first < PART_COUNT; first++) {
        if (PARTS[first].block != block || PARTS[first].stacked)
            continue;
        Range parts = part_stack(first);
        Target weights, biases;
        if (!load_parts(loader, parts, false, &weights) || !load_parts(loader, parts, true, &biases))
            return false;
        for (Part part = first; range_has(parts, part); part++)
            out->of[part] = (Weight){weights.matrix, weights.buffer, biases.buffer};
    }
    return true;
}

bool weights_load(const Placement *placement, Stream *stream, Weights *out, Error *err) {
    Loader loader = {.model = placement->model,
                     .shard = placement->shard,
                     .dtype = placement->dtype,
                     .backend = placement->backend,
                     .stream = stream,
                     .err = err};
    Range layers = placement->shard->layers;
    *out = (Weights){.layers = calloc((size_t)layers.count, sizeof *out->layers)};
    if (!out->layers)
        return error_no_memory(err);
    bool ok = stream_open(stream, shard_weight_bytes(loader.model, loader.shard, loader.dtype), err) &&
              load_block(&loader, BLOCK_ENTRY, &out->ends) && load_block(&loader, BLOCK_EXIT, &out->ends);
    if (loader.model->tied && loader.shard->last)
        out->ends.of[PART_HEAD].matrix = out->ends.of[PART_EMBEDDING].matrix;
    for (int i = 0; ok && i < layers.count; i++) {
        loader.layer = layers.begin + i;
        const Layer *layer = &loader.model->layers[loader.layer];
        ok = load_block(&loader, layer->mixer, &out->layers[i]) &&
             load_block(&loader, layer->feed_forward, &out->layers[i]);
    }
    stream_close(stream);
    return ok;
}

void weights_free(Weights *weights) {
    free(weights->layers);
    weights->layers = NULL;
}
