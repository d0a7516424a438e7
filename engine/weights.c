#include "engine/weights.h"

#include "common/tensor/transpose.h"
#include "model/precision.h"

#include <stdlib.h>

/* Tensors on their way into one matrix, or else into one buffer. */
typedef struct {
    Backend *backend;
    Matrix *matrix;
    Buffer *buffer;
    Transfer transfer; /* of the tensor in hand */
    int offset;        /* where its first row goes */
    bool adds_one;     /* to each element of a vector */
} Target;

typedef struct {
    const Model *model;
    const Shard *shard;
    Dtype dtype;
    Backend *backend;
    Stream *stream;
    Error *err;
    int layer;
    Target waiting[STREAM_MOST_TRANSFERS]; /* each with a tensor that has yet to move */
    int waiting_count;
} Loader;

/* Each column of the block goes to a row of the buffer. */
static bool write_columns(const Target *target, const WeightBlock *block, Error *err) {
    size_t rows = (size_t)block->rows.count, columns = (size_t)target->transfer.rect.columns.count;
    transpose(&(Transposition){rows, columns, sizeof(float), columns * sizeof(float), rows * sizeof(float)},
              block->values, block->scratch);
    for (size_t i = 0; i < columns; i++)
        if (!target->backend->buffer_write(target->backend, target->buffer, (int)i, block->rows,
                                           block->scratch + i * rows, err))
            return false;
    return true;
}

static bool write_block(void *context, const WeightBlock *block, Error *err) {
    const Target *target = context;
    Backend *backend = target->backend;
    WeightBlock placed = *block;
    placed.rows.begin += target->offset;
    if (target->matrix)
        return backend->matrix_write(backend, target->matrix, &placed, err);
    float *values = placed.values;
    for (int i = 0; target->adds_one && i < placed.rows.count; i++)
        values[i] += 1;
    TensorId tensor = target->transfer.tensor;
    if (tensor_is_vector(tensor))
        return backend->buffer_write(backend, target->buffer, tensor.expert, placed.rows, values, err);
    if (PARTS[tensor.part].role == ROLE_NARROW)
        return write_columns(target, &placed, err);
    Range columns = target->transfer.rect.columns;
    for (int i = 0; i < placed.rows.count; i++, values += columns.count)
        if (!backend->buffer_write(backend, target->buffer, placed.rows.begin + i, columns, values, err))
            return false;
    return true;
}

static bool move_waiting(Loader *loader) {
    const Transfer *transfers[STREAM_MOST_TRANSFERS];
    int count = loader->waiting_count;
    for (int i = 0; i < count; i++)
        transfers[i] = &loader->waiting[i].transfer;
    loader->waiting_count = 0;
    return stream_move_together(loader->stream, transfers, count, loader->err);
}

/* Loads one tensor under those already in the target. From another host, it may wait to go with the next. */
static bool load_tensor(Loader *loader, Target *target, TensorId tensor) {
    bool shares_panel = target->matrix && target->offset % PANEL_ROWS != 0;
    if (shares_panel && !move_waiting(loader))
        return false;
    Target *own = &loader->waiting[loader->waiting_count++];
    *own = *target;
    own->transfer = (Transfer){.tensor = tensor,
                               .rect = shard_rect(loader->model, loader->shard, tensor),
                               .shape = shard_shape(loader->model, loader->shard, tensor, loader->dtype),
                               .context = own,
                               .write = write_block};
    target->offset += own->transfer.rect.rows.count;
    return (loader->stream->is_remote && loader->waiting_count < STREAM_MOST_TRANSFERS) ||
           move_waiting(loader);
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
    PartRole role = PARTS[tensors[0].part].role;
    target->adds_one = role == ROLE_NORM && loader->model->norms_add_one;
    if (!bias && (role == ROLE_MATRIX || role == ROLE_ROUTER))
        target->matrix = backend->matrix_create(backend, &shape, loader->err);
    else if (tensor_is_vector(tensors[0]) || role == ROLE_NARROW)
        target->buffer = backend->buffer_create(backend, BUFFER_FLOAT, shape.columns, rows, loader->err);
    else
        target->buffer = backend->buffer_create(backend, BUFFER_FLOAT, rows, shape.columns, loader->err);
    bool ok = target->buffer || target->matrix;
    for (int i = 0; ok && i < count; i++)
        ok = load_tensor(loader, target, tensors[i]);
    return ok;
}

/* The parts from `first`, and before `end`, that are held in one form. */
static Range find_alike(const Loader *loader, Part first, Part end) {
    TensorId tensor = {.part = first, .layer = loader->layer};
    Storage form = precision_form(loader->model, tensor, loader->dtype);
    for (tensor.part++; tensor.part < end; tensor.part++) {
        Storage next = precision_form(loader->model, tensor, loader->dtype);
        if (!storage_is_same(&form, &next))
            break;
    }
    return (Range){(int)first, (int)(tensor.part - first)};
}

static bool load_stack(Loader *loader, Range stack, WeightSet *out) {
    Part end = (Part)(stack.begin + stack.count), part = (Part)stack.begin;
    for (int first_row = 0; part < end;) {
        Range alike = find_alike(loader, part, end);
        Target weights, biases;
        if (!load_parts(loader, alike, false, &weights) || !load_parts(loader, alike, true, &biases))
            return false;
        for (; range_has(alike, part); part++)
            out->of[part] = (Weight){.matrix = weights.matrix,
                                     .values = weights.buffer,
                                     .bias = biases.buffer,
                                     .first_row = first_row};
        first_row += weights.offset;
    }
    return true;
}

/* Creates the matrices of one part for all the layer's experts, and room for their biases if they have any.
 */
static bool create_experts(Loader *loader, TensorId tensor, Weight *out) {
    Backend *backend = loader->backend;
    int experts = loader->model->layers[tensor.layer].experts, most_rows = 0;
    MatrixShape *shapes = calloc((size_t)experts, sizeof *shapes);
    if (!shapes)
        return error_no_memory(loader->err);
    for (tensor.expert = 0; tensor.expert < experts; tensor.expert++) {
        shapes[tensor.expert] = shard_shape(loader->model, loader->shard, tensor, loader->dtype);
        most_rows = MAX(most_rows, shapes[tensor.expert].rows);
    }
    out->group = backend->group_create(backend, shapes, experts, loader->err);
    free(shapes);
    if (!out->group || !(loader->model->biases & PART_BIT(tensor.part)))
        return out->group;
    out->bias = backend->buffer_create(backend, BUFFER_FLOAT, experts, most_rows, loader->err);
    return out->bias;
}

static bool load_experts(Loader *loader, Part part, Weight *out) {
    TensorId weight = {.part = part, .layer = loader->layer};
    if (!shard_holds(loader->model, loader->shard, weight))
        return true;
    bool ok = create_experts(loader, weight, out);
    for (; ok && weight.expert < out->group->count; weight.expert++) {
        TensorId bias = weight;
        bias.bias = true;
        Target of_weight = {.backend = loader->backend, .matrix = out->group->members[weight.expert]};
        Target of_bias = {.backend = loader->backend, .buffer = out->bias};
        ok = load_tensor(loader, &of_weight, weight) && (!out->bias || load_tensor(loader, &of_bias, bias));
    }
    return ok;
}

/* One bundle's rows of a TRANSPOSED part, gathered as the columns of its matrix. */
typedef struct {
    Transposition whole;
    char *values;
} Transposed;

static bool gather_transposed(void *context, const WeightBlock *block, Error *err) {
    (void)err;
    const Transposed *to = context;
    Transposition part = to->whole;
    part.rows = (size_t)block->rows.count;
    transpose(&part, block->values, to->values + (size_t)block->rows.begin * part.size);
    return true;
}

static bool load_transposed(Loader *loader, Transfer transfer, Matrix *matrix) {
    size_t rows = (size_t)transfer.shape.rows, columns = (size_t)transfer.shape.columns;
    size_t size = dtype_size(transfer.shape.dtype);
    Transposed gathered = {{rows, columns, size, columns * size, rows * size}, malloc(rows * columns * size)};
    if (!gathered.values)
        return error_no_memory(loader->err);
    transfer.context = &gathered;
    transfer.write = gather_transposed;
    WeightBlock block = {.rows = {0, transfer.shape.columns}, .values = gathered.values};
    bool ok = stream_move(loader->stream, &transfer, loader->err) &&
              loader->backend->matrix_write(loader->backend, matrix, &block, loader->err);
    free(gathered.values);
    return ok;
}

static MatrixGroup *create_alike(Loader *loader, MatrixShape shape, int count) {
    MatrixShape *shapes = calloc((size_t)count + 1, sizeof *shapes);
    if (!shapes) {
        error_no_memory(loader->err);
        return NULL;
    }
    for (int i = 0; i < count; i++)
        shapes[i] = shape;
    MatrixGroup *group = loader->backend->group_create(loader->backend, shapes, count, loader->err);
    free(shapes);
    return group;
}

/* Makes a matrix of each bundle's rows. */
static bool load_bundles(Loader *loader, Part part, Weight *out) {
    TensorId tensor = {.part = part, .layer = loader->layer};
    if (!shard_holds(loader->model, loader->shard, tensor))
        return true;
    int bundles = shard_share(loader->shard, &loader->model->layers[loader->layer]).bundles.count;
    Target target = {.backend = loader->backend};
    Transfer *transfer = &target.transfer;
    *transfer = (Transfer){.tensor = tensor,
                           .rect = shard_rect(loader->model, loader->shard, tensor),
                           .shape = shard_shape(loader->model, loader->shard, tensor, loader->dtype),
                           .context = &target,
                           .write = write_block};
    int rows = transfer->rect.rows.count / MAX(bundles, 1);
    transfer->rect.rows.count = transfer->shape.rows = rows;
    MatrixShape turned = {.dtype = transfer->shape.dtype, .rows = transfer->shape.columns, .columns = rows};
    out->group = create_alike(loader, part_is(part, TRANSPOSED) ? turned : transfer->shape, bundles);
    bool ok = out->group;
    for (int i = 0; ok && i < bundles; i++, transfer->rect.rows.begin += rows) {
        target.matrix = out->group->members[i];
        ok = part_is(part, TRANSPOSED) ? load_transposed(loader, *transfer, target.matrix)
                                       : stream_move(loader->stream, transfer, loader->err);
    }
    return ok;
}

/* Loads the parts of the loader's layer, or else those at the model's two ends. */
static bool load_set(Loader *loader, bool in_layer, WeightSet *out) {
    bool ok = true;
    for (Part part = 0; ok && part < PART_COUNT; part++) {
        if (part_is_in_layer(part) != in_layer)
            continue;
        if (part_is_per_expert(part))
            ok = load_experts(loader, part, &out->of[part]);
        else if (part_is(part, BY_BUNDLE))
            ok = load_bundles(loader, part, &out->of[part]);
        else if (!part_is(part, STACKED))
            ok = load_stack(loader, part_stack(part), out);
    }
    return ok;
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
              load_set(&loader, false, &out->ends);
    if (loader.model->tied && loader.shard->last)
        out->ends.of[PART_HEAD].matrix = out->ends.of[PART_EMBEDDING].matrix;
    for (int i = 0; ok && i < layers.count; i++) {
        loader.layer = layers.begin + i;
        ok = load_set(&loader, true, &out->layers[i]);
    }
    ok = ok && move_waiting(&loader);
    stream_close(stream);
    return ok;
}

void weights_free(Weights *weights) {
    free(weights->layers);
    weights->layers = NULL;
}
