#include "tests/gpu_check/subject.h"

#include "tests/gpu_check/agenda.h"
#include "tests/gpu_check/timing.h"

const Product PRODUCTS[PRODUCT_COUNT] = {{"qkv", PART_QUERY, PART_VALUE},
                                         {"output", PART_OUTPUT, PART_OUTPUT},
                                         {"up", PART_GATE, PART_UP},
                                         {"down", PART_DOWN, PART_DOWN},
                                         {"head", PART_HEAD, PART_HEAD}};

SyntheticModel *subject_plan(const Subject *subject) {
    ModelSizes sizes = subject->sizes;
    sizes.layers = agenda_layers(sizes.layers);
    return synthetic_plan_adapted(&sizes, subject->adapt);
}

MatrixShape product_shape(const SyntheticModel *model, const Product *product, Dtype dtype) {
    const Shard *shard = model->plan.shards;
    TensorId last = {.part = product->last};
    if (product->last != PART_HEAD && !model_has(&model->model, last))
        return (MatrixShape){0};
    MatrixShape shape = shard_shape(&model->model, shard, last, dtype);
    for (Part part = product->first; part < product->last; part++)
        if (model_has(&model->model, (TensorId){.part = part}))
            shape.rows += shard_rect(&model->model, shard, (TensorId){.part = part}).rows.count;
    return shape;
}

Workload product_workload(const MatrixShape *shape, int rows) {
    return (Workload){.bytes = (double)matrix_bytes(shape),
                      .multiply_adds = (double)rows * shape->rows * shape->columns};
}

double time_like_cublas(const MatrixShape *shape, int rows) {
    Workload work =
        product_workload(&(MatrixShape){DTYPE_BF16, shape->rows, .columns = shape->columns}, rows);
    return time_cublas(shape->rows, shape->columns, rows, stopwatch_repeats(&work));
}
