/* A residual of several streams: the product that makes its mix, the merge and the spread. */
#include "tests/gpu_check/compare.h"
#include "tests/gpu_check/mixer_ops.h"
#include "tests/gpu_check/synthetic.h"

typedef struct {
    const char *name;
    Streams form;
    int hidden, rows;
    bool spreads, large;
} Case;

static const Case CASES[] = {
    {"3 streams", {3, 4, 1e-3f}, 37, 5, .spreads = true},
    {"the most streams, with no epsilon", {MAX_STREAMS, 1, 0}, 10, 2, .spreads = true},
    {"the last merge", {4, 20, 1e-6f}, 150, 6, .spreads = false},
    {"4 streams of 4,096", {4, 20, 1e-6f}, 4096, 1, .spreads = true},
    {"DeepSeek V4's streams", {4, 20, 1e-6f}, 7168, 300, .spreads = true, .large = true},
};

static void run_streams(Rig *rig, const void *sizes) {
    const Case *own = sizes;
    rig_reserve(rig, own->rows, 1, own->rows, 0);
    MergeOp merge = make_merge(rig, own->form, own->hidden, own->spreads);
    MatrixShape shape = {DTYPE_FP32, merge.mix->columns, .columns = merge.streams->columns};
    MatmulOp product = {.rows = own->rows,
                        .matrix = synthetic_matrix(rig, shape),
                        .input = merge.streams,
                        .output = rig_buffer(rig, BUFFER_FLOAT, own->rows, shape.rows)};
    SpreadOp spread = {own->rows, own->form.count, (Buffer *)merge.streams, own->spreads ? merge.mix : NULL,
                       rig_noise(rig, BUFFER_FLOAT, own->rows, own->hidden, 6)};
    CALL(rig, prepare, &rig->limits);
    rig_describe(rig, &(Range){0, own->rows}, 1);
    rig_begin(rig);
    CALL(rig, matmul, &product);
    CALL(rig, merge, &merge);
    CALL(rig, spread, &spread);
    rig_end(rig);
    const Buffer *results[] = {product.output, merge.mix, merge.merged, spread.streams};
    for (size_t i = 0; i < COUNT_OF(results); i++)
        record_buffer(rig, results[i], 2e-5);
}

bool check_streams(bool small) {
    for (const Case *own = CASES; own < CASES + COUNT_OF(CASES); own++)
        if (!own->large || !small)
            compare(&(Trial){own->name, DTYPE_FP16, .run = run_streams, .sizes = own});
    return compare_report("merge and spread");
}
