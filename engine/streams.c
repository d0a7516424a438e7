#include "engine/streams.h"

void streams_begin(Pass *pass) {
    if (pass->streams)
        PASS_RUN(pass, spread, SpreadOp, .rows = pass->rows, .count = pass->model->streams.count,
                 .streams = pass->streams, .branch = pass->residual);
}

void streams_merge(Pass *pass, const WeightSet *weights, Part matrix) {
    if (!pass->streams)
        return;
    Buffer *mix = matrix == PART_FINAL_STREAMS ? pass->final_mix : pass->stream_mix;
    /* In the list of parts, each of those matrices is followed by its biases and its scales. */
    const Weight *biases = &weights->of[matrix + 1], *scales = &weights->of[matrix + 2];
    pass_multiply(pass, weights, matrix, (MatmulOp){.input = pass->streams, .output = mix});
    PASS_RUN(pass, merge, MergeOp, .rows = pass->rows, .form = pass->model->streams,
             .norm_epsilon = pass->model->norm_epsilon, .streams = pass->streams, .mix = mix,
             .scales = scales->values, .biases = biases->values, .merged = pass->residual);
}

void streams_spread(Pass *pass) {
    if (pass->streams)
        PASS_RUN(pass, spread, SpreadOp, .rows = pass->rows, .count = pass->model->streams.count,
                 .streams = pass->streams, .mix = pass->stream_mix, .branch = pass->branch);
}
