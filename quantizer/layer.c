#include "quantizer/layer.h"

#include "checkpoint/piece.h"
#include "quantizer/scaling.h"

#include <stdlib.h>

bool layer_read(FloatLayer *layer, Error *err) {
    for (Part part = 0; part < PART_COUNT; part++) {
        for (int bias = 0; bias < 2; bias++) {
            TensorId tensor = {.part = part, .layer = layer->number, .bias = bias};
            if (!part_is_in_layer(part) || !model_has(layer->model, tensor))
                continue;
            Rect rect = model_rect(layer->model, tensor);
            float *values = (bias ? layer->biases : layer->weights)[part] =
                calloc((size_t)rect_area(rect), sizeof *values);
            if (!values)
                return error_no_memory(err);
            if (!checkpoint_read(layer->job->checkpoint, tensor, rect, values, err))
                return false;
        }
    }
    return true;
}

void layer_free(FloatLayer *layer) {
    for (Part part = 0; part < PART_COUNT; part++) {
        free(layer->weights[part]);
        free(layer->biases[part]);
        free(layer->inputs[part].sample);
        free(layer->inputs[part].magnitudes);
    }
}

static Rect rect_of(const FloatLayer *layer, Part part) {
    return model_rect(layer->model, (TensorId){.part = part, .layer = layer->number});
}

/* The part's rows if it is a matrix that `feeder` feeds, or else 0. */
static int rows_fed(const FloatLayer *layer, Part part, Part feeder) {
    bool fed = layer->weights[part] && tensor_is_matrix((TensorId){.part = part}) &&
               calibration_feeder(layer->model, part) == feeder;
    return fed ? rect_of(layer, part).rows.count : 0;
}

/* Evenly, as if the matrices were one. */
static void sample_rows(const FloatLayer *layer, Part feeder, Scaling *scaling) {
    int64_t total = 0, place = 0;
    for (Part part = feeder; part < PART_COUNT; part++)
        total += rows_fed(layer, part, feeder);
    for (Part part = feeder; part < PART_COUNT; part++)
        for (int row = 0, rows = rows_fed(layer, part, feeder); row < rows; row++, place += SCALING_ROWS)
            if (place >= scaling->row_count * total)
                scaling->rows[scaling->row_count++] =
                    layer->weights[part] + (size_t)row * (size_t)scaling->inputs->columns;
}

/* The first input column that a row of the feeder reaches. A value head reaches one for each of its queries.
 */
static int first_column(const Layer *sizes, Part feeder, int row) {
    int queries = feeder == PART_VALUE ? sizes->heads / sizes->kv_heads : 1;
    return row / sizes->head_size * queries * sizes->head_size + row % sizes->head_size;
}

/* Columns that come from one row of V must get one scale. */
static void pool_shared_heads(const Layer *sizes, double *magnitudes) {
    int size = sizes->head_size, queries = sizes->heads / sizes->kv_heads;
    for (int row = 0; row < sizes->kv_heads * size; row++) {
        double *first = magnitudes + first_column(sizes, PART_VALUE, row);
        for (int query = 1; query < queries; query++)
            *first += first[query * size];
        for (int query = 1; query < queries; query++)
            first[query * size] = *first;
    }
}

static void fold(FloatLayer *layer, Part feeder, const float *scales) {
    Inputs *inputs = &layer->inputs[feeder];
    for (Part part = feeder; part < PART_COUNT; part++) {
        float *weight = layer->weights[part];
        for (int row = rows_fed(layer, part, feeder); row > 0; row--)
            for (int column = 0; column < inputs->columns; column++)
                *weight++ *= scales[column];
    }
    float *input = inputs->sample, *weight = layer->weights[feeder];
    for (int row = 0; row < inputs->rows; row++)
        for (int column = 0; column < inputs->columns; column++)
            *input++ /= scales[column];
    Rect own = rect_of(layer, feeder);
    for (int row = 0; row < own.rows.count; row++) {
        float scale = scales[first_column(&layer->model->layers[layer->number], feeder, row)];
        for (int column = 0; column < own.columns.count; column++)
            *weight++ /= scale;
        if (layer->biases[feeder])
            layer->biases[feeder][row] /= scale;
    }
}

static bool scale_inputs(FloatLayer *layer, Part feeder, Error *err) {
    Scaling scaling = {.inputs = &layer->inputs[feeder]};
    sample_rows(layer, feeder, &scaling);
    if (feeder == PART_VALUE)
        pool_shared_heads(&layer->model->layers[layer->number], layer->inputs[feeder].magnitudes);
    float *scales = calloc((size_t)scaling.inputs->columns, sizeof *scales);
    bool ok = scales ? scaling_search(layer->job, &scaling, scales, err) : error_no_memory(err);
    if (ok)
        fold(layer, feeder, scales);
    free(scales);
    return ok;
}

bool layer_scale(FloatLayer *layer, Error *err) {
    static const Part FEEDERS[] = {PART_ATTENTION_NORM, PART_VALUE, PART_MLP_NORM, PART_UP};
    /* A scale passes from up to down only if it goes around the activation, or the activation is linear in
     * it. */
    bool up_passes = layer->weights[PART_GATE] || layer->model->activation == ACTIVATION_RELU;
    for (size_t i = 0, count = COUNT_OF(FEEDERS) - !up_passes; i < count; i++) {
        double share = SHARE_SCALING + (SHARE_CLIPPING - SHARE_SCALING) * (double)(i + 1) / (double)count;
        if ((layer->weights[FEEDERS[i]] && !scale_inputs(layer, FEEDERS[i], err)) ||
            !quantizer_report(layer->job, layer->number, share, err))
            return false;
    }
    return true;
}
