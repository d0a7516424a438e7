#include "engine/pass.h"

void pass_normalize(Pass *pass, const Buffer *input, const Weight *norm, Buffer *output) {
    PASS_RUN(pass, norm, NormOp, .rows = pass->rows, .kind = pass->model->norm,
             .epsilon = pass->model->norm_epsilon, .input = input, .weight = norm->values, .bias = norm->bias,
             .output = output);
}

void pass_multiply(Pass *pass, const WeightSet *weights, Part part, MatmulOp op) {
    if (!pass->ok)
        return;
    if (pass->watcher.see)
        pass->watcher.see(pass->watcher.context, part, op.input, pass->rows);
    op.rows = pass->rows;
    Range stack = part_stack(part);
    for (int each = stack.begin; pass->ok && range_has(stack, each); each++) {
        const Weight *weight = &weights->of[each];
        if (!weight->matrix || weight->matrix == op.matrix)
            continue;
        op.matrix = weight->matrix;
        op.bias = op.output == pass->partial ? NULL : weight->bias;
        op.first_column = weight->first_row;
        pass->ok = pass->backend->matmul(pass->backend, &op, pass->err);
    }
}

/* The one that holds all of a stack, or NULL where its parts differ in their form. */
static const Weight *whole_stack(const WeightSet *weights, Range stack) {
    const Weight *whole = NULL;
    for (const Weight *weight = weights->of + stack.begin; weight < weights->of + stack.begin + stack.count;
         weight++) {
        if (whole && weight->matrix && weight->matrix != whole->matrix)
            return NULL;
        whole = weight->matrix ? weight : whole;
    }
    return whole;
}

void pass_expand(Pass *pass, const WeightSet *weights, Part part, Buffer *expanded, ActivateOp op) {
    Backend *backend = pass->backend;
    const Weight *whole = whole_stack(weights, part_stack(part));
    MatmulOp product = {.rows = pass->rows, .input = pass->normed, .output = expanded};
    op.rows = pass->rows;
    op.input = expanded;
    if (whole && backend->matmul_and_activate && !pass->watcher.see) {
        product.matrix = whole->matrix;
        product.bias = whole->bias;
        pass->ok = pass->ok && backend->matmul_and_activate(backend, &product, &op, pass->err);
    } else {
        pass_multiply(pass, weights, part, product);
        pass->ok = pass->ok && backend->activate(backend, &op, pass->err);
    }
}

void pass_gate(Pass *pass, const WeightSet *weights, Part part, Buffer *logits, Buffer *values) {
    pass_multiply(pass, weights, part, (MatmulOp){.input = pass->normed, .output = logits});
    PASS_RUN(pass, gate, GateOp, .rows = pass->rows, .values = values, .logits = logits);
}

void pass_place(Pass *pass, PlaceOp op) {
    op.rows = pass->rows;
    op.epsilon = pass->model->latent_epsilon;
    pass->ok = pass->ok && pass->backend->place(pass->backend, &op, pass->err);
}

void pass_sum_over_ranks(Pass *pass, Buffer *partial) {
    pass->ok = pass->ok && pass->collectives->all_reduce(pass->collectives, partial, pass->rows, pass->err);
}

void pass_add_partials(Pass *pass, AddOp op) {
    op.rows = pass->rows;
    op.partial = pass->partial;
    pass_sum_over_ranks(pass, pass->partial);
    pass->ok = pass->ok && pass->backend->add(pass->backend, &op, pass->err);
}

void pass_keep_outputs(Pass *pass, Buffer *own) {
    if (pass->rows == pass->batch->count.outputs)
        return;
    pass->rows = pass->batch->count.outputs;
    Buffer *buffers[] = {pass->residual, pass->normed, own};
    for (size_t i = 0; pass->ok && i < COUNT_OF(buffers) && buffers[i]; i++)
        pass->ok = pass->backend->keep_outputs(pass->backend, buffers[i], pass->err);
}

Buffer *pass_constants(const Pass *pass, const float *values, int count, Error *err) {
    Backend *backend = pass->backend;
    Buffer *buffer = backend->buffer_create(backend, BUFFER_FLOAT, 1, count, err);
    return buffer && backend->buffer_write(backend, buffer, 0, (Range){0, count}, values, err) ? buffer
                                                                                               : NULL;
}
