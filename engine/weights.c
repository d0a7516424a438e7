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
} Stack;

static bool write_block(void *context, const WeightBlock *block, Error *err) {
    const Stack *stack = context;
    Backend *backend = stack->backend;
    WeightBlock placed = *block;
    placed.rows.begin += stack->offset;
    if (stack->matrix)
        return backend->matrix_write(backend, stack->matrix, &placed, err);
    if (model_is_vector(stack->transfer.tensor))
        return backend->buffer_write(backend, stack->buffer, 0, placed.rows, placed.values, err);
    const float *values = placed.values;
    Range columns = stack->transfer.rect.columns;
    for (int i = 0; i < placed.rows.count; i++, values += columns.count)
        if (!backend->buffer_write(backend, stack->buffer, placed.rows.begin + i, columns, values, err))
            return false;
    return true;
}

/* Loads one tensor under those already in the stack. */
static bool load_tensor(Loader *loader, Stack *stack, TensorId tensor) {
    stack->transfer = (Transfer){.tensor = tensor,
                                 .rect = shard_rect(loader->model, loader->shard, tensor),
                                 .shape = shard_shape(loader->model, loader->shard, tensor, loader->dtype),
                                 .context = stack,
                                 .write = write_block};
    bool ok = stream_move(loader->stream, &stack->transfer, loader->err);
    stack->offset += stack->transfer.rect.rows.count;
    return ok;
}

/* Loads the weights or the biases of parts `first` to `last`, those that the model has, one under another. */
static bool load_stack(Loader *loader, Part first, Part last, bool bias, Stack *stack) {
    TensorId tensors[PART_COUNT];
    int count = 0, rows = 0;
    for (Part part = first; part <= last; part++) {
        tensors[count] = (TensorId){.part = part, .layer = loader->layer, .bias = bias};
        if (model_has(loader->model, tensors[count]))
            rows += shard_rect(loader->model, loader->shard, tensors[count++]).rows.count;
    }
    *stack = (Stack){.backend = loader->backend};
    if (count == 0)
        return true;

    Backend *backend = loader->backend;
    if (model_is_vector(tensors[0])) {
        stack->buffer = backend->buffer_create(backend, BUFFER_FLOAT, 1, rows, loader->err);
    } else if (first == PART_POSITIONS) {
        stack->buffer =
            backend->buffer_create(backend, BUFFER_FLOAT, rows, loader->model->hidden, loader->err);
    } else {
        MatrixShape shape = shard_shape(loader->model, loader->shard, tensors[0], loader->dtype);
        shape.rows = rows;
        stack->matrix = backend->matrix_create(backend, &shape, loader->err);
    }
    bool ok = stack->buffer || stack->matrix;
    for (int i = 0; ok && i < count; i++)
        ok = load_tensor(loader, stack, tensors[i]);
    return ok;
}

static bool load_buffer(Loader *loader, Part first, Part last, bool bias, Buffer **out) {
    Stack stack;
    bool ok = load_stack(loader, first, last, bias, &stack);
    *out = stack.buffer;
    return ok;
}

static bool load_matrix(Loader *loader, Part first, Part last, Matrix **out) {
    Stack stack;
    bool ok = load_stack(loader, first, last, false, &stack);
    *out = stack.matrix;
    return ok;
}

static bool load_linear(Loader *loader, Part first, Part last, Linear *out) {
    return load_matrix(loader, first, last, &out->matrix) &&
           load_buffer(loader, first, last, true, &out->bias);
}

static bool load_norm(Loader *loader, Part part, Norm *out) {
    return load_buffer(loader, part, part, false, &out->weight) &&
           load_buffer(loader, part, part, true, &out->bias);
}

static bool load_layer(Loader *loader, LayerWeights *out) {
    return load_norm(loader, PART_ATTENTION_NORM, &out->attention_norm) &&
           load_linear(loader, PART_QUERY, PART_VALUE, &out->qkv) &&
           load_norm(loader, PART_QUERY_NORM, &out->query_norm) &&
           load_norm(loader, PART_KEY_NORM, &out->key_norm) &&
           load_linear(loader, PART_OUTPUT, PART_OUTPUT, &out->output) &&
           load_norm(loader, PART_MLP_NORM, &out->mlp_norm) &&
           load_linear(loader, PART_GATE, PART_UP, &out->up) &&
           load_linear(loader, PART_DOWN, PART_DOWN, &out->down);
}

static bool load_ends(Loader *loader, Weights *out) {
    bool first = loader->shard->first, last = loader->shard->last, tied = loader->model->tied;
    if ((first || (last && tied)) && !load_matrix(loader, PART_EMBEDDING, PART_EMBEDDING, &out->embedding))
        return false;
    if (first && !(load_buffer(loader, PART_POSITIONS, PART_POSITIONS, false, &out->positions) &&
                   load_norm(loader, PART_EMBEDDING_NORM, &out->embedding_norm)))
        return false;
    if (last && !(load_norm(loader, PART_FINAL_NORM, &out->final_norm) &&
                  load_linear(loader, PART_HEAD, PART_HEAD, &out->head)))
        return false;
    if (last && tied)
        out->head.matrix = out->embedding;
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
              load_ends(&loader, out);
    for (int i = 0; ok && i < layers.count; i++) {
        loader.layer = layers.begin + i;
        ok = load_layer(&loader, &out->layers[i]);
    }
    stream_close(stream);
    return ok;
}

void weights_free(Weights *weights) {
    free(weights->layers);
    weights->layers = NULL;
}
