#include "engine/weights.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { BLOCK_ELEMENTS = 1 << 18 }; /* small enough to stay in cache between reading and packing */

typedef struct {
    const Model *model;
    const Shard *shard;
    Dtype dtype;
    Backend *backend;
    const WeightSource *source;
    Pool *pool;
    Error *err;
    int layer;
    uint64_t loaded_bytes, total_bytes;
} Loader;

/* One tensor's rows on their way into a matrix, or else into a buffer. */
typedef struct {
    const Loader *loader;
    TensorId tensor;
    Rect rect;
    MatrixShape shape;
    Matrix *matrix;
    Buffer *buffer;
    int offset; /* where its first row goes */
    int block_rows;
    atomic_bool failed;
} Transfer;

static bool write_block(const Transfer *transfer, const WeightBlock *block, Error *err) {
    Backend *backend = transfer->loader->backend;
    if (transfer->matrix)
        return backend->matrix_write(backend, transfer->matrix, block, err);
    if (model_is_vector(transfer->tensor))
        return backend->buffer_write(backend, transfer->buffer, 0, block->rows, block->values, err);
    const float *values = block->values;
    Range columns = transfer->rect.columns;
    for (int i = 0; i < block->rows.count; i++, values += columns.count)
        if (!backend->buffer_write(backend, transfer->buffer, block->rows.begin + i, columns, values, err))
            return false;
    return true;
}

static void transfer_block(void *context, int task, int thread) {
    (void)thread;
    Transfer *transfer = context;
    if (atomic_load(&transfer->failed))
        return;
    int first = task * transfer->block_rows,
        rows = MIN(transfer->block_rows, transfer->rect.rows.count - first);
    Rect rect = {{transfer->rect.rows.begin + first, rows}, transfer->rect.columns};
    size_t value_bytes = (size_t)rows * (size_t)rect.columns.count * dtype_size(transfer->shape.dtype);
    size_t scale_count = (size_t)rows * (size_t)matrix_segments(&transfer->shape);
    WeightBlock block = {.rows = {transfer->offset + first, rows},
                         .values = malloc(value_bytes),
                         .scales = malloc(scale_count * sizeof(float))};
    const WeightSource *source = transfer->loader->source;
    Error err;
    bool ok = (block.values && block.scales) || error_no_memory(&err);
    ok = ok && source->read(source->context, transfer->tensor, rect, &transfer->shape, &block, &err) &&
         write_block(transfer, &block, &err);
    if (!ok && !atomic_exchange(&transfer->failed, true))
        *transfer->loader->err = err;
    free(block.values);
    free(block.scales);
}

/* Loads one tensor after those already in the transfer's matrix or buffer. */
static bool transfer_tensor(Loader *loader, Transfer *transfer, TensorId tensor) {
    transfer->tensor = tensor;
    transfer->rect = shard_rect(loader->model, loader->shard, tensor);
    int rows = transfer->rect.rows.count, columns = transfer->rect.columns.count;
    if (!transfer->matrix)
        transfer->shape = (MatrixShape){.dtype = DTYPE_FP32, .rows = rows, .columns = columns};
    if (columns > 0) {
        int block_rows = MAX(BLOCK_ELEMENTS / columns, 1);
        transfer->block_rows = block_rows > PANEL_ROWS ? block_rows / PANEL_ROWS * PANEL_ROWS : block_rows;
        pool_run(loader->pool, CEIL_DIV(rows, transfer->block_rows), transfer_block, transfer);
    }
    if (atomic_load(&transfer->failed))
        return false;
    transfer->offset += rows;
    loader->loaded_bytes += (uint64_t)rows * (uint64_t)columns * dtype_size(transfer->shape.dtype);
    double share = (double)loader->loaded_bytes / (double)loader->total_bytes;
    return loader->source->progress(loader->source->context, MIN(share, 1), loader->err);
}

/* Loads the weights or the biases of parts `first` to `last`, those that the model has, one under another. */
static bool load_stack(Loader *loader, Part first, Part last, bool bias, Transfer *transfer) {
    TensorId tensors[PART_COUNT];
    int count = 0, rows = 0;
    for (Part part = first; part <= last; part++) {
        tensors[count] = (TensorId){.part = part, .layer = loader->layer, .bias = bias};
        if (model_has(loader->model, tensors[count]))
            rows += shard_rect(loader->model, loader->shard, tensors[count++]).rows.count;
    }
    *transfer = (Transfer){.loader = loader};
    if (count == 0)
        return true;

    Backend *backend = loader->backend;
    if (model_is_vector(tensors[0])) {
        transfer->buffer = backend->buffer_create(backend, BUFFER_FLOAT, 1, rows, loader->err);
    } else if (first == PART_POSITIONS) {
        transfer->buffer =
            backend->buffer_create(backend, BUFFER_FLOAT, rows, loader->model->hidden, loader->err);
    } else {
        transfer->shape = shard_matrix(loader->model, loader->shard, last, loader->dtype);
        transfer->shape.rows = rows;
        transfer->matrix = backend->matrix_create(backend, &transfer->shape, loader->err);
    }
    bool ok = transfer->buffer || transfer->matrix;
    for (int i = 0; ok && i < count; i++)
        ok = transfer_tensor(loader, transfer, tensors[i]);
    return ok;
}

static bool load_buffer(Loader *loader, Part first, Part last, bool bias, Buffer **out) {
    Transfer transfer;
    bool ok = load_stack(loader, first, last, bias, &transfer);
    *out = transfer.buffer;
    return ok;
}

static bool load_matrix(Loader *loader, Part first, Part last, Matrix **out) {
    Transfer transfer;
    bool ok = load_stack(loader, first, last, false, &transfer);
    *out = transfer.matrix;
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

bool weights_load(const Placement *placement, const WeightSource *source, Pool *pool, Weights *out,
                  Error *err) {
    Loader loader = {.model = placement->model,
                     .shard = placement->shard,
                     .dtype = placement->dtype,
                     .backend = placement->backend,
                     .source = source,
                     .pool = pool,
                     .err = err,
                     .total_bytes = shard_weight_bytes(placement->model, placement->shard, placement->dtype)};
    Range layers = placement->shard->layers;
    *out = (Weights){.layers = calloc((size_t)layers.count, sizeof *out->layers)};
    if (!out->layers)
        return error_no_memory(err);
    bool ok = load_ends(&loader, out);
    for (int i = 0; ok && i < layers.count; i++) {
        loader.layer = layers.begin + i;
        ok = load_layer(&loader, &out->layers[i]);
    }
    return ok;
}

void weights_free(Weights *weights) {
    free(weights->layers);
    weights->layers = NULL;
}
