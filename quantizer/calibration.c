#include "quantizer/calibration.h"

#include "checkpoint/encodings/rounding.h"
#include "engine/forward.h"
#include "kernels/cpu/cpu.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SAMPLE_ROWS = 2048 };

Part calibration_feeder(const Model *model, Part matrix) {
    if (matrix == PART_OUTPUT || matrix == PART_DOWN)
        return matrix == PART_OUTPUT ? PART_VALUE : PART_UP;
    bool own_norm = matrix > PART_MLP_NORM && model_has(model, (TensorId){.part = PART_MLP_NORM});
    return own_norm ? PART_MLP_NORM : PART_ATTENTION_NORM;
}

/* The layer runs as a pipeline stage of one rank, and this plays the stages on both sides of it. */
typedef struct {
    Collectives table; /* first, so that Collectives are a Run */
    const Quantizing *job;
    const Model *model;
    Weights weights;
    float *residual;
    Inputs *inputs;
    int first_token; /* of the window in hand */
    bool overflowed;
} Run;

static float *buffer_row(const Buffer *buffer, int row) {
    return (float *)buffer->data + (size_t)row * (size_t)buffer->stride;
}

static float *residual_row(const Run *run, int row) {
    return run->residual + (size_t)(run->first_token + row) * (size_t)run->model->hidden;
}

static bool receive_residual(Collectives *collectives, Handover handover, int rows, Error *err) {
    const Buffer *buffer = handover.buffers[0];
    (void)err;
    for (int row = 0; row < rows; row++)
        memcpy(buffer_row(buffer, row), residual_row((Run *)collectives, row),
               (size_t)buffer->columns * sizeof(float));
    return true;
}

static bool send_residual(Collectives *collectives, Handover handover, int rows, Error *err) {
    const Buffer *buffer = handover.buffers[0];
    (void)err;
    for (int row = 0; row < rows; row++)
        memcpy(residual_row((Run *)collectives, row), buffer_row(buffer, row),
               (size_t)buffer->columns * sizeof(float));
    return true;
}

static void record(void *context, Part matrix, const Buffer *buffer, int rows) {
    Run *run = context;
    Part feeder = calibration_feeder(run->model, matrix);
    if (matrix == PART_UP && feeder == PART_ATTENTION_NORM)
        return; /* attention has had the same */
    Inputs *inputs = &run->inputs[feeder];
    size_t columns = (size_t)inputs->columns;
    for (int row = 0; row < rows; row++) {
        const float *values = buffer_row(buffer, row);
        run->overflowed |= !isfinite(rounding_largest_magnitude(values, columns));
        for (size_t column = 0; column < columns; column++)
            inputs->magnitudes[column] += fabsf(values[column]);
        /* Each row of the sample stands for a run of tokens, and keeps the first. */
        int64_t place = (int64_t)(run->first_token + row) * inputs->rows;
        if (place % run->job->token_count < inputs->rows)
            memcpy(inputs->sample + (size_t)(place / run->job->token_count) * columns, values,
                   columns * sizeof *values);
    }
}

static bool create_inputs(const Run *run, int layer, Error *err) {
    static const Part MATRICES[] = {PART_QUERY, PART_OUTPUT, PART_UP, PART_DOWN};
    for (size_t i = 0; i < COUNT_OF(MATRICES); i++) {
        Inputs *inputs = &run->inputs[calibration_feeder(run->model, MATRICES[i])];
        if (inputs->sample)
            continue;
        inputs->columns =
            model_rect(run->model, (TensorId){.part = MATRICES[i], .layer = layer}).columns.count;
        inputs->rows = MIN(run->job->token_count, SAMPLE_ROWS);
        inputs->sample = calloc((size_t)inputs->rows * (size_t)inputs->columns, sizeof *inputs->sample);
        inputs->magnitudes = calloc((size_t)inputs->columns, sizeof *inputs->magnitudes);
        if (!inputs->sample || !inputs->magnitudes)
            return error_no_memory(err);
    }
    return true;
}

/* Every row is named as an output, or the last layer would drop it before its MLP. */
static bool run_windows(Run *run, Forward *forward, int layer, Error *err) {
    const Quantizing *job = run->job;
    int32_t *counting = calloc((size_t)job->window, sizeof *counting); /* 0, 1, 2 and so on */
    bool ok = counting || error_no_memory(err);
    for (int i = 0; ok && i < job->window; i++)
        counting[i] = i;
    for (; ok && run->first_token < job->token_count; run->first_token += job->window) {
        int rows = MIN(job->window, job->token_count - run->first_token);
        Batch batch = {
            .count = {.rows = rows, .sequences = 1, .outputs = rows, .pages = CEIL_DIV(rows, PAGE_TOKENS)},
            .tokens = (int32_t *)job->tokens + run->first_token,
            .sequences = &(BatchSequence){.count = rows},
            .page_tables = counting,
            .output_rows = counting};
        ok = forward_step(forward, &batch, NULL, err) &&
             (!run->overflowed ||
              error_input(err,
                          "the activations of %s overflow by layer %d. Some weights are far too "
                          "large; copy the model again",
                          job->from, layer)) &&
             quantizer_report(job, layer, SHARE_SCALING * (run->first_token + rows) / job->token_count, err);
    }
    free(counting);
    return ok;
}

bool calibration_run(const Quantizing *job, int layer, float *residual, Inputs inputs[PART_COUNT],
                     Error *err) {
    const Model *model = checkpoint_model(job->checkpoint);
    Run run = {.table = {.all_reduce = collectives_alone()->all_reduce,
                         .receive_residual = receive_residual,
                         .send_residual = send_residual},
               .job = job,
               .model = model,
               .inputs = inputs};
    run.residual = residual;
    Shard shard = shard_of_everything(model);
    shard.layers = (Range){layer, 1};
    shard.first = layer == 0;
    shard.last = false;
    Placement placement = {model, &shard, DTYPE_FP32, cpu_backend_create("auto", job->pool, err)};
    if (!placement.backend)
        return false;
    Stream stream = {
        .source = checkpoint_source(job->checkpoint), .pool = job->pool, .buffer_bytes = STREAM_MAX_BYTES};
    Limits limits = {.max_context = job->window,
                     .max_batch_tokens = job->window,
                     .max_requests = 1,
                     .kv_pages = CEIL_DIV(job->window, PAGE_TOKENS)};
    Forward *forward = create_inputs(&run, layer, err) && weights_load(&placement, &stream, &run.weights, err)
                           ? forward_create(&placement, &run.weights, &limits, &run.table, err)
                           : NULL;
    if (forward)
        forward_watch(forward, (Watcher){&run, record});
    bool ok = forward && run_windows(&run, forward, layer, err);
    forward_free(forward);
    weights_free(&run.weights);
    placement.backend->destroy(placement.backend);
    return ok;
}
