/* Routing, and the products with each row's experts. Both backends get the same logits, so they choose alike.
 */
#include "tests/gpu_check/compare.h"
#include "tests/gpu_check/synthetic.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    const char *name;
    MatrixShape form;
    int hidden, width, experts, most_rows;
    int ranks; /* that share the experts. The check is of the second */
    Routing routing;
    bool biases, large;
    bool ungated, by_token;
    MatrixShape up, down; /* where their forms are not the gate's */
} Case;

#define SOFTMAX(chosen) \
    { chosen, SCORE_SOFTMAX, 1, 1, 1, true, 1 }

static const Case CASES[] = {
    {"fp16, with biases", {.dtype = DTYPE_FP16}, 40, 150, 5, 33, 3, SOFTMAX(2), .biases = true},
    {"bf16, in groups",
     {.dtype = DTYPE_BF16},
     24,
     20,
     36,
     9,
     2,
     {3, SCORE_SIGMOID, 0.5f, 6, 2, true, 2.5f},
     .biases = false},
    {"int8, not normalized",
     {.dtype = DTYPE_INT8},
     300,
     300,
     3,
     18,
     2,
     {2, SCORE_SOFTMAX, 1, 1, 1, false, 1},
     .biases = false},
    {"int4, with odd groups",
     {.dtype = DTYPE_INT4, .scale_columns = 24, .zero_points = true},
     50,
     260,
     3,
     7,
     2,
     SOFTMAX(1),
     .biases = false},
    {"nf4", {.dtype = DTYPE_NF4, .scale_columns = 64}, 70, 140, 3, 7, 2, SOFTMAX(3), .biases = false},
    {"fp8", {.dtype = DTYPE_FP8, .scale_columns = 128}, 40, 140, 3, 7, 2, SOFTMAX(2), .biases = false},
    {"MXFP4, with biases", {FORM_MXFP4}, 96, 160, 3, 7, 2, SOFTMAX(2), .biases = true},
    {"Q4_K, Q6_K and Q5_1",
     {FORM_Q4_K},
     96,
     160,
     3,
     7,
     2,
     SOFTMAX(2),
     .biases = true,
     .up = {FORM_Q6_K},
     .down = {FORM_Q5_1}},
    {"int8, with no gate",
     {.dtype = DTYPE_INT8},
     30,
     150,
     5,
     7,
     2,
     SOFTMAX(2),
     .biases = true,
     .ungated = true},
    {"root softplus",
     {.dtype = DTYPE_FP16},
     20,
     130,
     6,
     7,
     2,
     {3, SCORE_ROOT_SOFTPLUS, 1, 1, 1, true, 1.5f},
     .biases = false},
    {"chosen by token",
     {.dtype = DTYPE_FP16},
     20,
     260,
     4,
     9,
     2,
     {3, SCORE_ROOT_SOFTPLUS, 1, 1, 1, true, 1.5f},
     .by_token = true},
    {"10 of 300", {.dtype = DTYPE_FP16}, 8, 8, 300, 20, 2, SOFTMAX(10), .biases = true},
    {"8,192 rows among 512", {.dtype = DTYPE_BF16}, 16, 16, 512, 8192, 2, SOFTMAX(8), .large = true},
    {"int8, with full tiles of pairs", {.dtype = DTYPE_INT8}, 40, 150, 3, 200, 2, SOFTMAX(2), .biases = true},
    {"Q5_0, whose blocks take less than such a tile",
     {FORM_Q5_0},
     32,
     160,
     3,
     200,
     2,
     SOFTMAX(2),
     .biases = false},
    {"gpt-oss's, in MXFP4", {FORM_MXFP4}, 2880, 2880, 32, 200, 8, SOFTMAX(4), .biases = true, .large = true},
    {"Qwen3-30B's, in int4",
     {.dtype = DTYPE_INT4, .zero_points = true},
     2048,
     768,
     128,
     512,
     2,
     SOFTMAX(8),
     .large = true},
    {"gpt-oss's, in bf16",
     {.dtype = DTYPE_BF16},
     2880,
     2880,
     32,
     200,
     8,
     SOFTMAX(4),
     .biases = true,
     .large = true},
};

/* These differ from those above only in how a lane decodes its weights, so --small leaves them out. */
static const struct {
    const char *name;
    MatrixShape shape;
} OTHER_FORMS[] = {{"Q8_0", {FORM_Q8_0}},     {"Q4_0", {FORM_Q4_0}},
                   {"Q4_1", {FORM_Q4_1}},     {"Q2_K", {FORM_Q2_K}},
                   {"Q3_K", {FORM_Q3_K}},     {"Q5_K", {FORM_Q5_K}},
                   {"IQ4_NL", {FORM_IQ4_NL}}, {"IQ4_XS", {FORM_IQ4_XS}},
                   {"NVFP4", {FORM_NVFP4}},   {"fp4", {.dtype = DTYPE_FP4, .scale_columns = 64}}};

enum { BROKEN_ROW = 2, VOCABULARY = 11, BROKEN_TOKEN = 7 };

/* Far enough apart that no rounding changes a choice. */
static float logit_at(uint64_t seed, int row, int column) {
    return row == BROKEN_ROW && column == 1 ? NAN : 3 * noise(seed, row, column) + 0x1p-14f * (float)column;
}

/* Many tokens name an expert twice, and one names none that exists. */
static float expert_at(uint64_t experts, int row, int token) {
    return token == BROKEN_TOKEN ? (float)experts : floorf((noise(0, row, token) + 1) / 2 * (float)experts);
}

static Buffer *make_table(Rig *rig, const Case *own) {
    Buffer *table = own->by_token ? rig_buffer(rig, BUFFER_FLOAT, own->routing.chosen, VOCABULARY) : NULL;
    if (table)
        rig_fill(rig, table, expert_at, (uint64_t)own->experts);
    return table;
}

static MatrixGroup *make_group(Rig *rig, const Case *own, Part part) {
    MatrixShape *shapes = must_allocate((size_t)own->experts, sizeof *shapes);
    Layer layer = {.experts = own->experts, .expert_mlp = own->width};
    for (int expert = 0; expert < own->experts; expert++) {
        Range columns = shard_expert_columns(&(Shard){.peers = {0, own->ranks}, .place = 1}, &layer, expert);
        bool is_down = part == PART_EXPERT_DOWN;
        const MatrixShape *form = is_down ? &own->down : part == PART_EXPERT_UP ? &own->up : &own->form;
        shapes[expert] = form->dtype ? *form : own->form;
        shapes[expert].rows = is_down ? own->hidden : columns.count;
        shapes[expert].columns = is_down ? columns.count : own->hidden;
        shapes[expert].first_column = is_down ? columns.begin : 0;
        shapes[expert].unit = is_down ? MLP_UNIT : 0;
    }
    MatrixGroup *group = synthetic_group(rig, part, shapes, own->experts);
    free(shapes);
    return group;
}

/* A rank's biases are 0 past its columns of each expert, so these are 0 past the fewest that it has of any.
 */
static float bias_at(uint64_t seed, int row, int column) {
    return column < PANEL_ROWS ? noise(seed, row, column) : 0;
}

static Buffer *make_bias(Rig *rig, const Case *own, int columns, uint64_t seed) {
    Buffer *bias = own->biases ? rig_buffer(rig, BUFFER_FLOAT, own->experts, columns) : NULL;
    if (bias)
        rig_fill(rig, bias, bias_at, seed);
    return bias;
}

static void run_experts(Rig *rig, const void *sizes) {
    const Case *own = sizes;
    Buffer *logits = rig_buffer(rig, BUFFER_FLOAT, own->most_rows, own->experts);
    bool has_groups = own->routing.groups > 1;
    ExpertsOp op = {.routing = own->routing,
                    .logits = logits,
                    .correction = has_groups ? rig_noise(rig, BUFFER_FLOAT, 1, own->experts, 1) : NULL,
                    .scales = has_groups ? rig_noise(rig, BUFFER_FLOAT, 1, own->experts, 2) : NULL,
                    .table = make_table(rig, own),
                    .input = rig_noise(rig, BUFFER_ACTIVATION, own->most_rows, own->hidden, 3),
                    .gate = own->ungated ? NULL : make_group(rig, own, PART_EXPERT_GATE),
                    .up = make_group(rig, own, PART_EXPERT_UP),
                    .down = make_group(rig, own, PART_EXPERT_DOWN),
                    .gate_bias = own->ungated ? NULL : make_bias(rig, own, own->width, 4),
                    .up_bias = make_bias(rig, own, own->width, 5),
                    .down_bias = make_bias(rig, own, own->hidden, 6),
                    .function = own->ungated  ? ACTIVATION_RELU_SQUARED
                                : own->biases ? ACTIVATION_OSS
                                              : ACTIVATION_SILU,
                    .limit = own->biases && !own->ungated ? 1 : 0,
                    .output = rig_noise(rig, BUFFER_PARTIAL, own->most_rows, own->hidden, 7),
                    .total_units = 128};
    /* Another layer's experts may be wider than latent ones. */
    rig->limits.experts = (ExpertLimits){own->routing.chosen, own->hidden * (1 + own->ungated), own->width};
    rig_prepare(rig, own->most_rows, 1, own->most_rows, VOCABULARY);
    /* The CPU rounds the activations of int8, int4 and the forms with fine scales to 8 bits. */
    bool rounds = own->form.dtype == DTYPE_INT8 || own->form.dtype == DTYPE_INT4 || own->form.fine.type;
    int counts[] = {1, 4, own->most_rows};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        op.rows = counts[i];
        op.accumulate = i == 1;
        rig_fill(rig, logits, logit_at, i);
        rig_describe(rig, &(Range){0, op.rows}, 1);
        rig_begin(rig);
        CALL(rig, experts, &op);
        rig_end(rig);
        record_buffer(rig, op.output, rounds ? 0.06 : 8 * rounding(rig));
    }
}

static void run_router(Rig *rig, const void *sizes) {
    const Case *own = sizes;
    MatmulOp op = {.rows = own->most_rows,
                   .matrix =
                       synthetic_matrix(rig, (MatrixShape){DTYPE_FP32, own->experts, .columns = own->hidden}),
                   .input = rig_noise(rig, BUFFER_FLOAT, own->most_rows, own->hidden, 1),
                   .bias = own->biases ? rig_noise(rig, BUFFER_FLOAT, 1, own->experts, 2) : NULL,
                   .output = rig_noise(rig, BUFFER_FLOAT, own->most_rows + 1, own->experts, 3)};
    rig_prepare(rig, own->most_rows, 1, own->most_rows, 0);
    rig_describe(rig, &(Range){0, op.rows}, 1);
    rig_begin(rig);
    CALL(rig, matmul, &op);
    rig_end(rig);
    record_buffer(rig, op.output, 1e-5);
}

bool check_experts(bool small) {
    for (const Case *own = CASES; own < CASES + COUNT_OF(CASES); own++) {
        if (own->large && small)
            continue;
        compare(&(Trial){own->name, own->form.dtype, .run = run_router, .sizes = own});
        compare(&(Trial){own->name, own->form.dtype, .run = run_experts, .sizes = own});
    }
    for (size_t i = 0; !small && i < COUNT_OF(OTHER_FORMS); i++) {
        Case own = {OTHER_FORMS[i].name, OTHER_FORMS[i].shape, 512, 512, 8, 40, 2,
                    SOFTMAX(2),          .biases = true};
        compare(&(Trial){own.name, own.form.dtype, .run = run_experts, .sizes = &own});
    }
    const Case prompt = {"a router, for a long prompt", .hidden = 72, .experts = 200, .most_rows = 500,
                         .biases = true};
    compare(&(Trial){prompt.name, DTYPE_FP16, .run = run_router, .sizes = &prompt});
    return compare_report("routers and experts");
}
