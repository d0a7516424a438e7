/* Each weight as it becomes a bf16. A product's tolerance is too wide to show one rounding too many. */
#include "tests/gpu_check/compare.h"
#include "tests/gpu_check/synthetic.h"

#include <math.h>
#include <stdlib.h>

enum { ROWS = 40, COLUMNS = 512, BF16_BITS = 8 };

/* The most that a scale may be off by, as a share of it. A bf16 alone would be off by up to 2^-8. */
#define WITH_REMAINDER 0x1p-14
#define WITH_FACTOR 0x1p-9

typedef struct {
    const char *name;
    MatrixShape shape;
    double scale_error;
} Case;

/* Forms with minimums or with levels of their own have another rounding, and are left out. */
static const Case CASES[] = {
    {"int8", {.dtype = DTYPE_INT8, .zero_points = true}, WITH_REMAINDER},
    {"scattered int8", {.dtype = DTYPE_INT8, .zero_points = true, .scattered_groups = 5}, WITH_REMAINDER},
    {"int4", {.dtype = DTYPE_INT4, .zero_points = true, .scale_columns = 32}, WITH_FACTOR},
    {"fp8", {.dtype = DTYPE_FP8, .scale_columns = 32}, WITH_FACTOR},
    {"Q8_0", {FORM_Q8_0}, WITH_REMAINDER},
    {"Q6_K", {FORM_Q6_K}, WITH_REMAINDER},
    {"Q5_0", {FORM_Q5_0}, WITH_REMAINDER},
    {"Q4_0", {FORM_Q4_0}, WITH_REMAINDER},
    {"Q3_K", {FORM_Q3_K}, WITH_REMAINDER},
    {"IQ4_XS", {FORM_IQ4_XS}, WITH_REMAINDER},
    {"NVFP4", {FORM_NVFP4}, WITH_REMAINDER},
    {"MXFP4", {FORM_MXFP4}, 0},
};

static double half_a_step(double weight) {
    int exponent;
    frexp(weight, &exponent);
    return weight == 0 ? 0 : ldexp(0.5, exponent - BF16_BITS);
}

/* An embedding gives the weights as they are: exact on the CPU, and in the product's type on the GPU. */
static void read_weights(Rig *rig, const void *sizes) {
    const Case *own = sizes;
    MatrixShape shape = own->shape;
    shape.rows = ROWS, shape.columns = COLUMNS;
    Buffer *output = rig_buffer(rig, BUFFER_PARTIAL, ROWS, COLUMNS);
    EmbedOp op = {synthetic_matrix(rig, shape), 0, output};
    rig_prepare(rig, ROWS, 1, ROWS, 0);
    rig_describe(rig, &(Range){0, ROWS}, 1);
    for (int row = 0; row < ROWS; row++)
        rig->batch.tokens[row] = row;
    rig_begin(rig);
    CALL(rig, embed, &op);
    rig_end(rig);

    const double flushed = 0x1p-124; /* the least E8M0 counts as 0 */
    float *weights = rig_read(rig, output);
    for (int row = 0; row < ROWS; row++) {
        for (int column = 0; column < COLUMNS; column++) {
            float weight = weights[row * output->stride + column];
            double size = fabsf(weight), slack = own->scale_error * size;
            record(weight, half_a_step(size + slack) + slack + flushed, row, column);
        }
    }
    free(weights);
}

bool check_weights(bool small) {
    (void)small;
    for (const Case *own = CASES; own < CASES + COUNT_OF(CASES); own++)
        compare(&(Trial){own->name, DTYPE_BF16, .run = read_weights, .sizes = own});
    return compare_report("weights, each rounded once");
}
