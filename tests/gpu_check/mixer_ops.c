#include "tests/gpu_check/mixer_ops.h"

#include "tests/gpu_check/synthetic.h"

#include <math.h>
#include <stdlib.h>

/* From heads that forget within a few tokens to heads that remember hundreds. */
static float log_rate_at(uint64_t seed, int row, int head) {
    return -2.5f + 2.5f * noise(seed, row, head);
}

RecurOp make_recur(Rig *rig, RecurSizes sizes, int slots) {
    int rows = rig->limits.batch.rows, heads = sizes.value_heads, values = heads * sizes.value_size;
    int channels = 2 * sizes.key_heads * sizes.key_size + values;
    bool delta = sizes.rule == RULE_DELTA;
    Buffer *log_rates = rig_buffer(rig, BUFFER_FLOAT, 1, heads);
    rig_fill(rig, log_rates, log_rate_at, 1);
    return (RecurOp){.rule = sizes.rule,
                     .key_heads = sizes.key_heads,
                     .value_heads = heads,
                     .key_size = sizes.key_size,
                     .value_size = sizes.value_size,
                     .projected =
                         rig_noise(rig, BUFFER_FLOAT, rows, channels + values + (1 + delta) * heads, 2),
                     .taps = rig_noise(rig, BUFFER_FLOAT, sizes.taps, channels, 3),
                     .tap_biases = delta ? NULL : rig_noise(rig, BUFFER_FLOAT, 1, channels, 4),
                     .log_rates = log_rates,
                     .step_biases = rig_noise(rig, BUFFER_FLOAT, 1, heads, 5),
                     .skips = delta ? NULL : rig_noise(rig, BUFFER_FLOAT, 1, heads, 6),
                     .norm = rig_noise(rig, BUFFER_FLOAT, 1, delta ? sizes.value_size : values, 7),
                     .epsilon = 1e-4f,
                     .recent = rig_buffer(rig, BUFFER_FLOAT, slots, (sizes.taps - 1) * channels),
                     .states = rig_buffer(rig, BUFFER_FLOAT, slots,
                                          heads * recurrent_head_floats(sizes.key_size, sizes.value_size)),
                     .work = rig_buffer(rig, BUFFER_FLOAT, rows, channels),
                     .output = rig_noise(rig, BUFFER_ACTIVATION, rows, values, 8)};
}

EntryCache make_entries(Rig *rig, StateKind kind, int group, int channels) {
    if (group == 0)
        return (EntryCache){0};
    return (EntryCache){rig_buffer(rig, BUFFER_HALF, rig_pages(rig) * entries_in_page(group), channels), kind,
                        group};
}

AttendEntriesOp make_attend_entries(Rig *rig, EntrySizes sizes) {
    int rows = rig->limits.batch.rows;
    return (AttendEntriesOp){
        .heads = sizes.heads,
        .queries = rig_noise(rig, BUFFER_ACTIVATION, rows, sizes.heads * sizes.size, 1),
        .scale = 5 / sqrtf((float)sizes.size), /* so that a few entries matter most */
        .sinks = sizes.window ? rig_noise(rig, BUFFER_FLOAT, 1, sizes.heads, 2) : NULL,
        .recent = make_entries(rig, STATE_WINDOWED, sizes.window > 0, sizes.size),
        .window = sizes.window,
        .distant = make_entries(rig, STATE_PAGED, sizes.group, sizes.size),
        .chosen = sizes.chosen ? rig_buffer(rig, BUFFER_FLOAT, rows, sizes.chosen) : NULL,
        .value_size = sizes.value_size,
        .output = rig_noise(rig, BUFFER_ACTIVATION, rows, sizes.heads * sizes.value_size, 3)};
}

float coarse_noise(uint64_t seed, int row, int column) {
    return roundf(8 * noise(seed, row, column)) / 8;
}

ChooseOp make_choose(Rig *rig, EntrySizes sizes) {
    int rows = rig->limits.batch.rows;
    Buffer *queries = rig_buffer(rig, BUFFER_ACTIVATION, rows, sizes.heads * sizes.size);
    Buffer *weights = rig_buffer(rig, BUFFER_ACTIVATION, rows, sizes.size + sizes.heads);
    rig_fill(rig, queries, coarse_noise, 1);
    rig_fill(rig, weights, coarse_noise, 2);
    return (ChooseOp){.heads = sizes.heads,
                      .queries = queries,
                      .weights = {weights, sizes.size, 1},
                      .keys = make_entries(rig, STATE_PAGED, sizes.group, sizes.size),
                      .chosen = rig_buffer(rig, BUFFER_FLOAT, rows, sizes.chosen)};
}

HeadMatmulOp make_matmul_heads(Rig *rig, MatrixShape shape, int heads, int gap) {
    int rows = rig->limits.batch.rows, input_step = gap + shape.columns, output_step = gap + shape.rows;
    MatrixShape *shapes = must_allocate((size_t)heads, sizeof *shapes);
    for (int head = 0; head < heads; head++)
        shapes[head] = shape;
    HeadMatmulOp op = {
        .rows = rows,
        .matrices = synthetic_group(rig, PART_VALUE_UP, shapes, heads),
        .input = {rig_noise(rig, BUFFER_ACTIVATION, rows, heads * input_step, 1), gap, input_step},
        .output = {rig_noise(rig, BUFFER_ACTIVATION, rows, heads * output_step, 2), gap, output_step}};
    free(shapes);
    return op;
}

MergeOp make_merge(Rig *rig, Streams form, int hidden, bool spreads) {
    int rows = rig->limits.batch.rows, n = form.count, mixed = spreads ? n * (2 + n) : n;
    return (MergeOp){.rows = rows,
                     .form = form,
                     .norm_epsilon = 0.01f,
                     .streams = rig_noise(rig, BUFFER_FLOAT, rows, n * hidden, 1),
                     .mix = rig_noise(rig, BUFFER_FLOAT, rows, mixed, 2),
                     .scales = rig_noise(rig, BUFFER_FLOAT, 1, spreads ? 3 : 1, 3),
                     .biases = rig_noise(rig, BUFFER_FLOAT, 1, mixed, 4),
                     .merged = rig_noise(rig, BUFFER_FLOAT, rows, hidden, 5)};
}
