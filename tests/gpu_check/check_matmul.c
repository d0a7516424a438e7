/* Products and embeddings, in every form that a matrix can have. */
#include "tests/gpu_check/compare.h"
#include "tests/gpu_check/synthetic.h"

#include <math.h>
#include <stdio.h>

typedef struct {
    const char *name;
    MatrixShape shape;
} Form;

static const Form FORMS[] = {
    {"floats", {.dtype = DTYPE_FP16}},
    {"floats", {.dtype = DTYPE_BF16}},
    {"floats", {.dtype = DTYPE_FP16, .unit = MLP_UNIT}},
    {"codes", {.dtype = DTYPE_INT8}},
    {"units of 80", {.dtype = DTYPE_INT8, .unit = 80, .first_column = 240}},
    {"zero points for each 50", {.dtype = DTYPE_INT8, .zero_points = true, .scale_columns = 50}},
    {"scattered groups", {.dtype = DTYPE_INT8, .zero_points = true, .scattered_groups = 5}},
    {"zero points", {.dtype = DTYPE_INT4, .zero_points = true}},
    {"scales for each 32", {.dtype = DTYPE_INT4, .scale_columns = 32}},
    {"a cut inside a group", {.dtype = DTYPE_INT4, .unit = 96, .first_column = 96, .scale_columns = 128}},
    {"scattered groups", {.dtype = DTYPE_INT4, .zero_points = true, .scattered_groups = 7}},
    {"levels", {.dtype = DTYPE_NF4, .scale_columns = 64}},
    {"levels for each 43", {.dtype = DTYPE_FP4, .scale_columns = 43}},
    {"Q5_K", {FORM_Q5_K}},
};

/* These differ from those above only in how a lane decodes its weights, so --small tries them at one size.
 * The cuts fall inside a fine group, between two of a run's, and between runs that share a coarse scale. */
static const Form MORE_FORMS[] = {
    {"blocks", {.dtype = DTYPE_FP8, .scale_columns = 128}},
    {"units of 80", {.dtype = DTYPE_FP8, .unit = 80, .first_column = 240, .scale_columns = 128}},
    {"units of 20", {.dtype = DTYPE_FP8, .unit = 20, .first_column = 60}},
    {"Q8_0", {FORM_Q8_0}},
    {"Q4_0", {FORM_Q4_0}},
    {"Q4_1", {FORM_Q4_1}},
    {"Q5_0", {FORM_Q5_0}},
    {"Q5_1", {FORM_Q5_1}},
    {"Q2_K", {FORM_Q2_K}},
    {"Q3_K", {FORM_Q3_K}},
    {"Q4_K", {FORM_Q4_K}},
    {"Q6_K", {FORM_Q6_K}},
    {"IQ4_NL", {FORM_IQ4_NL}},
    {"IQ4_XS", {FORM_IQ4_XS}},
    {"MXFP4", {FORM_MXFP4}},
    {"NVFP4", {FORM_NVFP4}},
    {"Q4_K in units of 24", {FORM_Q4_K, .unit = 24, .first_column = 120}},
    {"Q2_K in units of 25", {FORM_Q2_K, .unit = 25, .first_column = 75}},
    {"Q6_K in units of 80", {FORM_Q6_K, .unit = 80, .first_column = 240}},
    {"NVFP4 in units of 64", {FORM_NVFP4, .unit = 64, .first_column = 192}},
};

typedef struct {
    int outputs, inputs;
    int tokens[8]; /* until a 0. Each kernel's least and most, and cuBLAS's */
    bool large;
} Size;

static const Size SIZES[] = {
    {149, 203, {1, 4, 8, 20, 64, 65, 131}, false},
    {21, 2203, {2, 33}, false}, /* each warp takes several turns, and several blocks share a sum */
    {1, 1, {1, 9, 129}, false},
    {0, 40, {3}, false},
    {40, 0, {3, 20, 129}, false},
    {4099, 11011, {1, 7, 30, 64, 200}, true},
    {8501, 8209, {3, 130}, true},
};

static const Size ONE_SIZE = {21, 299, {2, 9, 129}, false};

typedef struct {
    MatrixShape shape;
    const int *tokens;
} Case;

/* The CPU rounds the inputs of a product with integers to 8 bits, which these survive. Its scale also covers
 * the sums of neighbours, so those are equal only if they are 0. */
static float ternary(uint64_t seed, int row, int column) {
    float value = roundf(1.4f * noise(seed, row, column)), next = roundf(1.4f * noise(seed, row, column + 1));
    return value == next ? 0 : value * (float)(1 + row % 3);
}

static void multiply_once(Rig *rig, const MatmulOp *ops, int count, bool quantized, bool rounded) {
    const MatmulOp *op = ops;
    rig_describe(rig, &(Range){0, op->rows}, 1);
    rig_begin(rig);
    for (int i = 0; i < count; i++)
        CALL(rig, matmul, &ops[i]);
    rig_end(rig);
    /* cuBLAS adds a bias that is rounded already, and codes are rounded to 16 bits with their scale. */
    double roundings = (rounded ? 2 : 0) + (quantized ? 3 : 0);
    bool may_cancel = op->accumulate && op->output->columns == 1;
    record_sums(rig, op->output, 1e-4 + roundings * rounding(rig), may_cancel ? 1 : 0);
}

static void multiply(Rig *rig, const void *sizes) {
    const Case *own = sizes;
    MatrixShape shape = own->shape;
    bool quantized = dtype_is_quantized(shape.dtype);
    int most = 0;
    for (const int *tokens = own->tokens; *tokens; tokens++)
        most = MAX(most, *tokens);
    Buffer *input = rig_buffer(rig, BUFFER_ACTIVATION, most + 2, shape.columns);
    rig_fill(rig, input, quantized ? ternary : noise, 1);
    const Buffer *bias = rig_noise(rig, BUFFER_FLOAT, 1, shape.rows, 2);
    MatmulOp op = {
        .first_row = 2, .matrix = synthetic_matrix(rig, shape), .input = input, .total_units = 200};
    rig_prepare(rig, most, 1, most, 0);

    for (int i = 0; own->tokens[i]; i++) {
        op.rows = own->tokens[i];
        BufferKind kind = shape.unit ? BUFFER_PARTIAL : i % 3 == 1 ? BUFFER_FLOAT : BUFFER_ACTIVATION;
        /* GPUs that share a sum add to it in the type of their activations. */
        bool shares_sum = shape.unit && i % 4 == 0;
        op.output =
            rig_noise(rig, shares_sum && rig->plugin ? BUFFER_ACTIVATION : kind, op.rows + 1, shape.rows, 3);
        op.bias = !shape.unit && i % 2 == 0 ? bias : NULL;
        op.accumulate = shape.unit && i % 2 == 0;
        multiply_once(rig, &op, 1, quantized, shares_sum || kind == BUFFER_ACTIVATION);
    }
    record_buffer(rig, input, 0);
}

enum { STACK_MATRICES = 3, STACK_COLUMNS = 70 };

/* In the first, no matrix begins at an aligned column, the first's padding covers all of the second, and the
 * last's would pass the end of the row. */
static const MatrixShape STACKS[][STACK_MATRICES] = {
    {{FORM_Q4_K, .rows = 19}, {.dtype = DTYPE_BF16, .rows = 6}, {FORM_Q6_K, .rows = 22}},
    {{.dtype = DTYPE_FP8, .rows = 24}, {FORM_MXFP4, .rows = 12}, {.dtype = DTYPE_FP16, .rows = 9}},
};

/* Matrices of different forms write side by side, each with its own bias. */
static void multiply_stack(Rig *rig, const void *sizes) {
    const MatrixShape *shapes = sizes;
    const int *tokens = ONE_SIZE.tokens, most = tokens[2];
    Buffer *input = rig_buffer(rig, BUFFER_ACTIVATION, most, STACK_COLUMNS);
    rig_fill(rig, input, ternary, 1);
    MatmulOp ops[STACK_MATRICES];
    int width = 0;
    for (int i = 0; i < STACK_MATRICES; width += shapes[i++].rows) {
        MatrixShape shape = shapes[i];
        shape.columns = STACK_COLUMNS;
        ops[i] = (MatmulOp){.matrix = synthetic_matrix(rig, shape),
                            .input = input,
                            .bias = rig_noise(rig, BUFFER_FLOAT, 1, shape.rows, 2 + (uint64_t)i),
                            .first_column = width};
    }
    rig_prepare(rig, most, 1, most, 0);
    for (; *tokens; tokens++) {
        Buffer *output = rig_noise(rig, BUFFER_ACTIVATION, *tokens + 1, width, 5);
        for (int i = 0; i < STACK_MATRICES; i++)
            ops[i].rows = *tokens, ops[i].output = output;
        multiply_once(rig, ops, STACK_MATRICES, true, true);
    }
}

typedef struct {
    const char *name;
    MatrixShape shape; /* whose rows are those of one side */
    Activation function;
    bool gated, large;
} Expansion;

static const Expansion EXPANSIONS[] = {
    {"a gate, in long rows", {DTYPE_BF16, 48, .columns = 2203}, ACTIVATION_SILU, .gated = true},
    {"a gate, and several blocks of rows", {DTYPE_INT4, 144, .columns = 150}, ACTIVATION_OSS, .gated = true},
    {"a gate, in Q6_K", {FORM_Q6_K, .rows = 32, .columns = 70}, ACTIVATION_SILU, .gated = true},
    {"a gate that ends inside a panel", {DTYPE_FP16, 21, .columns = 70}, ACTIVATION_SILU, .gated = true},
    {"no gate", {DTYPE_INT8, 149, .columns = 70}, ACTIVATION_GELU_ERF, .gated = false},
    {"no gate, in floats", {DTYPE_FP16, 21, .columns = 70}, ACTIVATION_RELU, .gated = false},
    {"an eighth of Llama-3-70B's MLP", {DTYPE_BF16, 3584, .columns = 8192}, ACTIVATION_SILU, true, true},
    {"Llama-3-8B's MLP", {DTYPE_INT4, 14336, .columns = 4096}, ACTIVATION_SILU, true, true},
};

/* The GPU does in one operation what the CPU does in two. */
static void expand_once(Rig *rig, const MatmulOp *product, const ActivateOp *then) {
    rig_describe(rig, &(Range){0, product->rows}, 1);
    rig_begin(rig);
    if (rig->plugin) {
        CALL(rig, matmul_and_activate, product, then);
    } else {
        CALL(rig, matmul, product);
        CALL(rig, activate, then);
    }
    rig_end(rig);
}

static float overflowed(uint64_t seed, int row, int column) {
    (void)seed, (void)row, (void)column;
    return NAN;
}

static void expand(Rig *rig, const void *sizes) {
    const Expansion *own = sizes;
    const int *tokens = ONE_SIZE.tokens, most = tokens[2];
    MatrixShape shape = own->shape;
    shape.rows *= own->gated ? 2 : 1;
    Buffer *input = rig_buffer(rig, BUFFER_ACTIVATION, most, shape.columns);
    MatmulOp product = {.matrix = synthetic_matrix(rig, shape),
                        .input = input,
                        .bias = rig_noise(rig, BUFFER_FLOAT, 1, shape.rows, 2),
                        .output = rig_buffer(rig, BUFFER_ACTIVATION, most, shape.rows)};
    ActivateOp then = {.function = own->function,
                       .gated = own->gated,
                       .input = product.output,
                       .limit = own->function == ACTIVATION_OSS ? 1 : 0};
    rig_prepare(rig, most, 1, most, 0);
    for (; *tokens; tokens++) {
        then.output = rig_noise(rig, BUFFER_ACTIVATION, *tokens + 1, own->shape.rows, 3);
        /* A row that overflows reaches the padding too. Whichever kernels come next must clear that. */
        if (*tokens == most) {
            rig_fill(rig, input, overflowed, 0);
            product.rows = then.rows = 1;
            expand_once(rig, &product, &then);
        }
        rig_fill(rig, input, ternary, 1);
        product.rows = then.rows = *tokens;
        expand_once(rig, &product, &then);
        /* Each factor has the error of a product. */
        record_buffer(rig, then.output, 10 * rounding(rig));
    }
}

/* A matrix that begins inside a fine group takes two launches, and a graph must replay both on new input. */
static void multiply_in_graph(Rig *rig, const void *sizes) {
    const MatrixShape *shape = sizes;
    Buffer *input = rig_buffer(rig, BUFFER_ACTIVATION, 1, shape->columns);
    MatmulOp op = {.rows = 1,
                   .matrix = synthetic_matrix(rig, *shape),
                   .input = input,
                   .output = rig_buffer(rig, BUFFER_PARTIAL, 1, shape->rows),
                   .total_units = 200};
    rig_prepare(rig, 1, 1, 1, 0);
    for (uint64_t step = 0; step < 2; step++) {
        rig_fill(rig, input, ternary, step);
        multiply_once(rig, &op, 1, true, false);
    }
}

static void embed(Rig *rig, const void *sizes) {
    const MatrixShape *shape = sizes;
    enum { FIRST = 96 };
    int32_t tokens[] = {FIRST - 1, FIRST, FIRST + 9, FIRST + shape->rows - 1, FIRST + shape->rows, 70000};
    int rows = COUNT_OF(tokens);
    EmbedOp op = {synthetic_matrix(rig, *shape), FIRST,
                  rig_noise(rig, BUFFER_PARTIAL, rows + 1, shape->columns, 1)};
    rig_prepare(rig, rows, 1, rows, 0);
    rig_describe(rig, &(Range){0, rows}, 1);
    for (int row = 0; row < rows; row++)
        rig->batch.tokens[row] = tokens[row];
    rig_begin(rig);
    CALL(rig, embed, &op);
    rig_end(rig);
    record_buffer(rig, op.output, dtype_is_quantized(shape->dtype) ? 3 * rounding(rig) : 0);
}

static void check_size(Form form, const Size *size) {
    char name[128];
    MatrixShape shape = form.shape;
    shape.rows = size->outputs, shape.columns = size->inputs;
    snprintf(name, sizeof name, "a %d × %d matrix, %s, with %s", shape.rows, shape.columns,
             shape.unit ? "cut by columns" : "cut by rows", form.name);
    compare(&(Trial){name, shape.dtype, .run = multiply, .sizes = &(Case){shape, size->tokens}});
}

static void check_embedding(Form form) {
    char name[128];
    form.shape.rows = 37, form.shape.columns = 203;
    snprintf(name, sizeof name, "an embedding with %s", form.name);
    compare(&(Trial){name, form.shape.dtype, .run = embed, .sizes = &form.shape});
}

static void check_sizes(Form form, bool small) {
    for (const Size *size = SIZES; size < SIZES + COUNT_OF(SIZES); size++)
        if (!size->large || !small)
            check_size(form, size);
}

bool check_matmul(bool small) {
    for (const Form *form = FORMS; form < FORMS + COUNT_OF(FORMS); form++) {
        check_sizes(*form, small);
        check_embedding(*form);
    }
    for (const Form *form = MORE_FORMS; form < MORE_FORMS + COUNT_OF(MORE_FORMS); form++) {
        check_size(*form, &ONE_SIZE);
        if (!small)
            check_sizes(*form, small);
        if (!form->shape.unit) /* no table is cut by columns */
            check_embedding(*form);
    }
    for (size_t i = 0; i < COUNT_OF(STACKS); i++)
        compare(&(Trial){"a stack of three forms", STACKS[i][0].dtype, .run = multiply_stack,
                         .sizes = STACKS[i]});
    for (const Expansion *own = EXPANSIONS; own < EXPANSIONS + COUNT_OF(EXPANSIONS); own++)
        if (!own->large || !small)
            compare(&(Trial){own->name, own->shape.dtype, .run = expand, .sizes = own});
    const MatrixShape cut = {FORM_Q5_0, .rows = 20, .columns = 72, .unit = 24, .first_column = 72};
    compare(&(Trial){"a graph with a cut inside a group", cut.dtype, true, multiply_in_graph, &cut});
    return compare_report("matmul and embed");
}
