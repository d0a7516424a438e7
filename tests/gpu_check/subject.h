/* A model's shape, of which one rank's share is timed, and the products in it. */
#pragma once

#include "tests/gpu_check/stopwatch.h"
#include "tests/gpu_check/synthetic.h"

typedef struct {
    ModelSizes sizes;
    void (*adapt)(Model *); /* as for synthetic_plan_adapted */
} Subject;

/* With as many layers as the agenda allows. They are all alike. */
SyntheticModel *subject_plan(const Subject *subject);

/* The parts from `first` to `last`, stacked. */
typedef struct {
    const char *name;
    Part first, last;
} Product;

enum { PRODUCT_QKV, PRODUCT_OUTPUT, PRODUCT_UP, PRODUCT_DOWN, PRODUCT_HEAD, PRODUCT_COUNT };
extern const Product PRODUCTS[PRODUCT_COUNT];

/* It has no rows if the model lacks it. */
MatrixShape product_shape(const SyntheticModel *model, const Product *product, Dtype dtype);

/* It has no name yet. */
Workload product_workload(const MatrixShape *shape, int rows);

/* Seconds for cuBLAS's product with a matrix as large, in bf16. */
double time_like_cublas(const MatrixShape *shape, int rows);
