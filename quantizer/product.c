#include "quantizer/product.h"

#include "kernels/cpu/cpu.h"

#include <stdlib.h>
#include <string.h>

struct Product {
    Pool *own_pool;
    Backend *backend;
    Matrix *matrix;
    Buffer *input, *output;
};

static bool set_up(Product *product, const float *values, ProductShape shape, Pool *pool, Error *err) {
    if (!pool)
        pool = product->own_pool = pool_create(1, err);
    Backend *backend = product->backend = pool ? cpu_backend_create("auto", pool, err) : NULL;
    if (!backend)
        return false;
    MatrixShape form = {.dtype = DTYPE_FP32, .rows = shape.rows, .columns = shape.columns};
    WeightBlock block = {.rows = {0, shape.rows}, .values = (float *)values};
    product->matrix = backend->matrix_create(backend, &form, err);
    if (product->matrix)
        product->input =
            backend->buffer_create(backend, BUFFER_ACTIVATION, shape.most_inputs, shape.columns, err);
    if (product->input)
        product->output = backend->buffer_create(backend, BUFFER_FLOAT, shape.most_inputs, shape.rows, err);
    return product->output && backend->matrix_write(backend, product->matrix, &block, err) &&
           backend->prepare(backend, &(StepLimits){.batch.rows = shape.most_inputs}, err);
}

Product *product_create(const float *matrix, ProductShape shape, Pool *pool, Error *err) {
    Product *product = calloc(1, sizeof *product);
    if (product ? set_up(product, matrix, shape, pool, err) : error_no_memory(err))
        return product;
    product_free(product);
    return NULL;
}

/* The CPU's buffers are floats in our own memory, and its operations need no step around them. */
bool product_run(Product *product, const float *inputs, int count, float *out, Error *err) {
    Buffer *input = product->input, *output = product->output;
    for (size_t i = 0, width = (size_t)input->columns; i < (size_t)count; i++)
        memcpy((float *)input->data + i * (size_t)input->stride, inputs + i * width, width * sizeof *inputs);
    MatmulOp op = {.rows = count, .matrix = product->matrix, .input = input, .output = output};
    if (!product->backend->matmul(product->backend, &op, err))
        return false;
    for (size_t i = 0, width = (size_t)output->columns; i < (size_t)count; i++)
        memcpy(out + i * width, (float *)output->data + i * (size_t)output->stride, width * sizeof *out);
    return true;
}

void product_free(Product *product) {
    if (!product)
        return;
    if (product->backend)
        product->backend->destroy(product->backend);
    pool_destroy(product->own_pool);
    free(product);
}
