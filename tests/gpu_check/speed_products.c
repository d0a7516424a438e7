/* Times each of a layer's products, and the head's, beside cuBLAS. */
#include "tests/gpu_check/agenda.h"
#include "tests/gpu_check/speed.h"
#include "tests/gpu_check/timing.h"

#include <stdio.h>
#include <stdlib.h>

enum { BATCHES = 4 };
static const int LARGE_ROWS[BATCHES] = {1, 16, 64, 512}, SMALL_ROWS[BATCHES] = {1, 2, 9, 66};

static const struct {
    const char *name;
    MatrixShape shape;
} OTHER_FORMS[] = {{"fp16", {.dtype = DTYPE_FP16}}, {"nf4", {.dtype = DTYPE_NF4, .scale_columns = 64}},
                   {"fp8", {.dtype = DTYPE_FP8}},   {"Q8_0", {FORM_Q8_0}},
                   {"Q6_K", {FORM_Q6_K}},           {"Q4_K", {FORM_Q4_K}},
                   {"MXFP4", {FORM_MXFP4}}};

typedef struct {
    MatmulOp op;
    int copies;
    Matrix **matrices;
} Multiplying;

static void multiply(Rig *rig, const void *context, int repeat) {
    const Multiplying *work = context;
    MatmulOp op = work->op;
    op.rows = rig->batch.count.rows;
    op.matrix = work->matrices[repeat % work->copies];
    CALL(rig, matmul, &op);
}

/* Among several ranks, a share of a sum has the activations' type. */
static Multiplying make_product(Rig *rig, const MatrixShape *shape, int rows, bool gives_floats) {
    BufferKind kind = !gives_floats ? BUFFER_ACTIVATION : shape->unit ? BUFFER_PARTIAL : BUFFER_FLOAT;
    Multiplying work = {
        .op = {.input = rig_noise(rig, BUFFER_ACTIVATION, rows, shape->columns, 1),
               .output = rig_buffer(rig, kind, rows, shape->rows)},
        .copies = copies_to_pass_cache((double)matrix_bytes(shape), is_timed_once() ? 1 : MOST_REPEATS)};
    work.matrices = must_allocate((size_t)work.copies, sizeof(Matrix *));
    for (int i = 0; i < work.copies; i++)
        work.matrices[i] = synthetic_matrix(rig, *shape);
    rig_prepare(rig, rows, rows, 1, 0);
    return work;
}

static void time_product(const Subject *subject, const Product *product, const char *form,
                         const MatrixShape *shape) {
    const int *rows = agenda.small ? SMALL_ROWS : LARGE_ROWS;
    bool is_head = product->last == PART_HEAD,
         gives_floats = is_head || (shape->unit && subject->sizes.ranks == 1);
    int batches = is_head ? BATCHES - 1 : BATCHES; /* logits are made for a few rows at a time */
    Rig rig = {0};
    Multiplying multiplying = {0};
    for (int i = 0; i < batches; i++) {
        Workload work = product_workload(shape, rows[i]);
        snprintf(work.name, sizeof work.name, "product %s %s %s outputs=%d inputs=%d rows=%d",
                 subject->sizes.name, form, product->name, shape->rows, shape->columns, rows[i]);
        if (!stopwatch_admits(&work, work.bytes, 0))
            continue;
        if (!rig.backend) {
            rig = rig_open_gpu(0, shape->dtype, true);
            multiplying = make_product(&rig, shape, rows[batches - 1], gives_floats);
        }
        rig_describe_decode(&rig, rows[i], 0);
        double seconds = time_repeated(&rig, multiply, &multiplying, stopwatch_repeats(&work));
        stopwatch_report(&work, seconds, time_like_cublas(shape, rows[i]));
    }
    free(multiplying.matrices);
    if (rig.backend)
        rig_close(&rig);
}

void time_products(const Subject *subject, Dtype dtype) {
    SyntheticModel *model = subject_plan(subject);
    for (const Product *product = PRODUCTS; product < PRODUCTS + PRODUCT_COUNT; product++) {
        MatrixShape shape = product_shape(model, product, dtype);
        if (shape.rows && shape.dtype == dtype) /* a head never has 4 bits */
            time_product(subject, product, dtype_name(dtype), &shape);
    }
    synthetic_free(model);
}

void time_other_forms(const Subject *subject) {
    SyntheticModel *model = subject_plan(subject);
    const Product *product = &PRODUCTS[PRODUCT_UP];
    MatrixShape plain = product_shape(model, product, DTYPE_BF16);
    for (size_t i = 0; i < COUNT_OF(OTHER_FORMS); i++) {
        MatrixShape shape = OTHER_FORMS[i].shape;
        shape.rows = plain.rows, shape.columns = plain.columns;
        time_product(subject, product, OTHER_FORMS[i].name, &shape);
    }
    synthetic_free(model);
}
