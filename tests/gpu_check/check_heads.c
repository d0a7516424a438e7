/* A matrix for each head. */
#include "tests/gpu_check/compare.h"
#include "tests/gpu_check/mixer_ops.h"
#include "tests/gpu_check/synthetic.h"

typedef struct {
    const char *name;
    MatrixShape shape;
    int heads, gap, most_rows;
    bool large;
} Case;

static const Case CASES[] = {
    {"no heads", {DTYPE_FP16, 8, .columns = 8}, 0, 0, .most_rows = 2},
    {"odd heads", {DTYPE_FP16, 19, .columns = 13}, 3, 3, .most_rows = 35},
    {"two of DeepSeek's keys", {DTYPE_BF16, 512, .columns = 128}, 2, 64, .most_rows = 2},
    {"two of DeepSeek's values", {DTYPE_FP8, 128, 512, .scale_columns = 128}, 2, 0, .most_rows = 2},
    {"whole vectors in odd places", {DTYPE_INT8, 17, .columns = 24}, 2, 5, .most_rows = 9},
    {"heads in int4", {DTYPE_INT4, 9, 43, .scale_columns = 24, .zero_points = true}, 2, 0, .most_rows = 9},
    {"heads in nf4", {DTYPE_NF4, 20, 72, .scale_columns = 64}, 2, 8, .most_rows = 9},
    {"heads in Q4_K", {FORM_Q4_K, .rows = 20, .columns = 256}, 2, 1, .most_rows = 9},
    {"heads in MXFP4", {FORM_MXFP4, .rows = 7, .columns = 64}, 2, 0, .most_rows = 9},
    {"DeepSeek V3's keys", {DTYPE_BF16, 512, .columns = 128}, 128, 64, 300, .large = true},
    {"DeepSeek V4's bundles", {DTYPE_FP8, 1024, 4096, .scale_columns = 128}, 8, 0, 300, .large = true},
};

static void run_heads(Rig *rig, const void *sizes) {
    const Case *own = sizes;
    const MatrixShape *shape = &own->shape;
    rig->limits.widest_entry = 1; /* which gives the CPU its room for heads */
    rig_reserve(rig, own->most_rows, 1, own->most_rows, 0);
    HeadMatmulOp op = make_matmul_heads(rig, *shape, own->heads, own->gap);
    const Buffer *bystander = rig_noise(rig, BUFFER_ACTIVATION, 1, 1, 3);
    CALL(rig, prepare, &rig->limits);
    /* The CPU rounds the activations of int8, int4 and the forms with fine scales to 8 bits. */
    bool rounds = shape->dtype == DTYPE_INT8 || shape->dtype == DTYPE_INT4 || shape->fine.type;
    int counts[] = {1, own->most_rows};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        op.rows = counts[i];
        rig_describe(rig, &(Range){0, op.rows}, 1);
        rig_begin(rig);
        CALL(rig, matmul_heads, &op);
        rig_end(rig);
        record_buffer(rig, own->heads ? op.output.buffer : bystander, rounds ? 0.03 : 4 * rounding(rig));
    }
}

bool check_heads(bool small) {
    for (const Case *own = CASES; own < CASES + COUNT_OF(CASES); own++)
        if (!own->large || !small)
            compare(&(Trial){own->name, own->shape.dtype, .run = run_heads, .sizes = own});
    return compare_report("matmul_heads");
}
