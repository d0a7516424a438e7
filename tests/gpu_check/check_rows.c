/* The operations that work on one row at a time. */
#include "tests/gpu_check/compare.h"

#include <math.h>
#include <stdio.h>

enum { ROWS = 5, CONTEXT = 12, BROKEN_ROW = 3 };

static const double FLOAT_TOLERANCE = 1e-5;

static void begin_rows(Rig *rig) {
    rig_describe(rig, (Range[]){{9, 3}, {0, 1}, {4, 1}}, 3);
    rig_begin(rig);
}

/* Far from a mean of 0, with an outlier. One row has overflowed, which must show, and spoil no other. */
static float residual_at(uint64_t seed, int row, int column) {
    return column > 0 ? 5 + noise(seed, row, column) : row == BROKEN_ROW ? INFINITY : -30;
}

/* The GPU fuses an add with a norm that follows it, so each comes alone, and then in every order. */
static void add_and_normalize(Rig *rig, const void *sizes) {
    int columns = *(const int *)sizes;
    Buffer *residual = rig_buffer(rig, BUFFER_FLOAT, ROWS + 1, columns);
    Buffer *normed = rig_noise(rig, BUFFER_ACTIVATION, ROWS + 1, columns, 1), *vectors[3];
    for (size_t i = 0; i < COUNT_OF(vectors); i++)
        vectors[i] = rig_noise(rig, BUFFER_FLOAT, 1, columns, 2 + i);
    const Buffer *partials[] = {
        rig_noise(rig, BUFFER_PARTIAL, ROWS, columns, 5),
        rig_noise(rig, BUFFER_ACTIVATION, ROWS, columns, 7)}; /* as several ranks have */
    Buffer *wide = rig_noise(rig, BUFFER_FLOAT, ROWS + 1, columns, 8);
    const Buffer *positions = rig_noise(rig, BUFFER_FLOAT, CONTEXT, columns, 6);
    rig_prepare(rig, ROWS, 3, CONTEXT, 0);

    /* a: add; o: overwrite; r: RMS norm; l: layer norm; i: layer norm in place; f: RMS norm of fewer rows; w:
     * RMS norm into floats */
    static const char *const SCRIPTS[] = {"a", "r", "l", "ar", "oil", "aaf", "la", "arw", "lw"};
    for (size_t s = 0; s < COUNT_OF(SCRIPTS); s++) {
        rig_fill(rig, residual, residual_at, s);
        begin_rows(rig);
        for (const char *op = SCRIPTS[s]; *op; op++) {
            bool layer = *op == 'l' || *op == 'i';
            const Buffer *partial = partials[s % 2];
            if (*op == 'a')
                CALL(rig, add,
                     &(AddOp){ROWS,
                              residual,
                              false,
                              partial,
                              {vectors[0], s % 2 ? NULL : vectors[1]},
                              .multiplier = s % 3 ? 0 : 0.22f});
            else if (*op == 'o')
                CALL(rig, add, &(AddOp){ROWS, residual, true, partial, .positions = positions});
            else
                CALL(rig, norm,
                     &(NormOp){*op == 'f' ? 2 : ROWS, layer ? NORM_LAYER : NORM_RMS, 0.01f, residual,
                               vectors[2], layer ? vectors[1] : NULL,
                               *op == 'i'   ? residual
                               : *op == 'w' ? wide
                                            : normed});
        }
        rig_end(rig);
        record_buffer(rig, residual, FLOAT_TOLERANCE);
        record_buffer(rig, wide, FLOAT_TOLERANCE);
        record_buffer(rig, normed, FLOAT_TOLERANCE + rounding(rig));
    }
}

/* Row 0 is far out on both sides. */
static float widening(uint64_t seed, int row, int column) {
    return noise(seed, row, column) * (row == 0 ? 128 : (float)(1 << (row - 1)));
}

static void activate(Rig *rig, const void *sizes) {
    int columns = *(const int *)sizes;
    rig_prepare(rig, ROWS, 3, CONTEXT, 0);
    for (int gated = 0; gated < 2; gated++) {
        Buffer *input = rig_buffer(rig, BUFFER_ACTIVATION, ROWS, columns * (1 + gated));
        Buffer *output = rig_noise(rig, BUFFER_ACTIVATION, ROWS + 1, columns, 1);
        rig_fill(rig, input, widening, 2);
        for (Activation function = ACTIVATION_SILU; function <= ACTIVATION_RELU_SQUARED; function++) {
            if (gated && function == ACTIVATION_RELU_SQUARED) /* whose product would overflow fp16 */
                continue;
            begin_rows(rig);
            CALL(rig, activate,
                 &(ActivateOp){ROWS, function, gated, input, output,
                               .limit = function == ACTIVATION_OSS ? 3 : 0});
            rig_end(rig);
            record_buffer(rig, output, 1e-4 + rounding(rig));
        }
    }
}

/* With a logit for each column, and then with one for all. */
static void gate(Rig *rig, const void *sizes) {
    int widths[] = {*(const int *)sizes, 1};
    Buffer *values = rig_noise(rig, BUFFER_ACTIVATION, ROWS + 1, widths[0], 1);
    rig_prepare(rig, ROWS, 3, CONTEXT, 0);
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        Buffer *logits = rig_buffer(rig, BUFFER_ACTIVATION, ROWS, widths[i]);
        rig_fill(rig, logits, i ? noise : widening, 2);
        rig_fill(rig, values, noise, i);
        begin_rows(rig);
        CALL(rig, gate, &(GateOp){ROWS, values, logits});
        rig_end(rig);
        record_buffer(rig, values, 1e-4 + rounding(rig));
    }
}

static void scale(Rig *rig, const void *sizes) {
    Buffer *values = rig_buffer(rig, BUFFER_FLOAT, ROWS + 1, *(const int *)sizes);
    const Buffer *by = rig_noise(rig, BUFFER_FLOAT, 1, 1, 1);
    rig_prepare(rig, ROWS, 3, CONTEXT, 0);
    ScaleOp ops[] = {{ROWS, values, .by = by}, {ROWS, values, .multiplier = 0.3f, .cap = 5}};
    for (size_t i = 0; i < COUNT_OF(ops); i++) {
        rig_fill(rig, values, residual_at, i);
        begin_rows(rig);
        CALL(rig, scale, &ops[i]);
        rig_end(rig);
        record_buffer(rig, values, FLOAT_TOLERANCE);
    }
}

static void keep_outputs(Rig *rig, const void *sizes) {
    rig_prepare(rig, ROWS, 3, CONTEXT, 0);
    for (BufferKind kind = BUFFER_FLOAT; kind <= BUFFER_ACTIVATION; kind++) {
        Buffer *buffer = rig_noise(rig, kind, ROWS, *(const int *)sizes, 1);
        begin_rows(rig);
        CALL(rig, keep_outputs, buffer);
        rig_end(rig);
        record_buffer(rig, buffer, 0);
    }
}

/* Some stay where they are, and the rest land on rows that others come from. */
static void keep_many_outputs(Rig *rig, const void *sizes) {
    enum { SEQUENCES = 40, STAYING = 3, MANY_ROWS = SEQUENCES + 2 };
    Range positions[SEQUENCES];
    for (int s = 0; s < SEQUENCES; s++)
        positions[s] = (Range){0, s == STAYING ? 3 : 1};
    rig_prepare(rig, MANY_ROWS, SEQUENCES, 3, 0);
    Buffer *buffer = rig_noise(rig, BUFFER_FLOAT, MANY_ROWS, *(const int *)sizes, 1);
    rig_describe(rig, positions, SEQUENCES);
    rig_begin(rig);
    CALL(rig, keep_outputs, buffer);
    rig_end(rig);
    record_buffer(rig, buffer, 0);
}

/* The rank has heads 2 to 4 of 8, and so all of KV head 1 and a copy of KV head 0. */
static void norm_across_heads(Rig *rig, const void *sizes) {
    int size = *(const int *)sizes;
    WideNormOp op = {.qkv = rig_noise(rig, BUFFER_ACTIVATION, ROWS + 1, (3 + 2 + 2) * size, 1),
                     .head_size = size,
                     .heads = {2, 3},
                     .kv_heads = {0, 2},
                     .all_heads = 8,
                     .all_kv_heads = 2,
                     .copies_first_kv_head = true,
                     .squares = rig_noise(rig, BUFFER_PARTIAL, ROWS, 8 + 2, 2),
                     .query_norm = rig_noise(rig, BUFFER_FLOAT, 1, 3 * size, 3),
                     .key_norm = rig_noise(rig, BUFFER_FLOAT, 1, 2 * size, 4),
                     .epsilon = 0.01f};
    rig_prepare(rig, ROWS, 3, CONTEXT, 0);
    begin_rows(rig);
    CALL(rig, square_heads, &op);
    CALL(rig, norm_heads, &op);
    rig_end(rig);
    record_buffer(rig, op.squares, FLOAT_TOLERANCE);
    record_buffer(rig, op.qkv, FLOAT_TOLERANCE + rounding(rig));
}

static float frequency_at(uint64_t seed, int row, int column) {
    (void)seed, (void)row;
    return powf(0.83f, (float)column);
}

static void make_angles(Rig *rig, const void *sizes) {
    enum { FAR = 131071 };
    int pairs = *(const int *)sizes;
    Buffer *frequencies = rig_buffer(rig, BUFFER_FLOAT, 1, pairs);
    Buffer *angles = rig_noise(rig, BUFFER_FLOAT, ROWS + 1, 2 * pairs, 1);
    rig_fill(rig, frequencies, frequency_at, 0);
    rig_prepare(rig, ROWS, 2, FAR + 1, 0);
    rig_describe(rig, (Range[]){{0, 3}, {FAR - 1, 2}}, 2);
    rig_begin(rig);
    CALL(rig, angles,
         &(AnglesOp){frequencies, angles, .magnitude = pairs % 2 ? 1.25f : 0, .group = pairs % 2 ? 3 : 0});
    rig_end(rig);
    record_buffer(rig, angles, FLOAT_TOLERANCE);
}

static void check(const char *operation, Dtype dtype, void (*run)(Rig *, const void *), int columns) {
    char name[64];
    snprintf(name, sizeof name, "%s of %d columns", operation, columns);
    compare(&(Trial){name, dtype, .run = run, .sizes = &columns});
}

bool check_rows(bool small) {
    static const int WIDTHS[] = {3, 50, 136, 2051};
    for (Dtype dtype = DTYPE_FP16; dtype <= DTYPE_BF16; dtype++) {
        for (size_t i = 0; i < COUNT_OF(WIDTHS); i++) {
            check("add and norm", dtype, add_and_normalize, WIDTHS[i]);
            check("activate", dtype, activate, WIDTHS[i]);
            check("gate", dtype, gate, WIDTHS[i]);
            check("scale", dtype, scale, WIDTHS[i]);
            check("keep_outputs", dtype, keep_outputs, WIDTHS[i]);
        }
        if (!small)
            check("activate", dtype, activate, 28672);
    }
    check("add and norm", DTYPE_FP16, add_and_normalize, GPU_MAX_HIDDEN - 1);
    check("keeping many outputs", DTYPE_FP16, keep_many_outputs, 5);
    check("norm across heads", DTYPE_FP16, norm_across_heads, 10);
    check("norm across heads", DTYPE_BF16, norm_across_heads, 128);
    check("angles", DTYPE_FP16, make_angles, 3);
    check("angles", DTYPE_FP16, make_angles, GPU_MAX_HEAD_SIZE / 2);
    return compare_report("add, scale, norm, activate, gate, angles and keep_outputs");
}
