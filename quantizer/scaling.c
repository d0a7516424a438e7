#include "quantizer/scaling.h"

#include "quantizer/grid.h"
#include "quantizer/product.h"

#include <math.h>
#include <stdlib.h>

enum { POWERS = 20 }; /* from 0, which is plain rounding, up to 1 */

/* Keeps scaled weights and norms well inside fp16's range. */
#define LARGEST_SCALE 64.0

/* A dead channel counts as a faint one. */
#define FAINTEST 1e-3

/* The largest scale and the smallest are each other's inverse. */
static void raise_magnitudes(const Inputs *inputs, double power, float *scales) {
    double total = 0, low = INFINITY, high = 0;
    for (int i = 0; i < inputs->columns; i++) {
        total += inputs->magnitudes[i];
        low = MIN(low, inputs->magnitudes[i]);
        high = MAX(high, inputs->magnitudes[i]);
    }
    low = MAX(low, FAINTEST * total / inputs->columns);
    for (int i = 0; i < inputs->columns; i++) {
        double scale = total > 0 ? pow(MAX(inputs->magnitudes[i], low) / sqrt(low * high), power) : 1;
        scales[i] = (float)MIN(MAX(scale, 1 / LARGEST_SCALE), LARGEST_SCALE);
    }
}

typedef struct {
    const Scaling *scaling;
    int group_size;
    const float *scales;
    float *errors;  /* [rows][columns], of the unscaled weights */
    float *changes; /* [rows][the inputs' rows], of the outputs */
} Trial;

static void round_row(void *context, int row, int thread) {
    (void)thread;
    const Trial *trial = context;
    int columns = trial->scaling->inputs->columns, size = trial->group_size;
    for (int begin = 0; begin < columns; begin += size) {
        const float *weights = trial->scaling->rows[row] + begin, *scales = trial->scales + begin;
        float scaled[SEGMENT_COLUMNS], *errors = trial->errors + (size_t)row * (size_t)columns + begin;
        for (int i = 0; i < size; i++)
            scaled[i] = weights[i] * scales[i];
        grid_errors(grid_within(rounding_extent(scaled, (size_t)size), INFINITY), scaled, size, errors);
        for (int i = 0; i < size; i++)
            errors[i] /= scales[i];
    }
}

static double sum_of_squares(const float *values, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)values[i] * values[i];
    return sum;
}

bool scaling_search(const Quantizing *job, const Scaling *scaling, float *scales, Error *err) {
    const Inputs *inputs = scaling->inputs;
    size_t outputs = (size_t)scaling->row_count * (size_t)inputs->rows;
    Trial trial = {scaling, job->group_size, scales,
                   .errors = calloc((size_t)scaling->row_count * (size_t)inputs->columns, sizeof(float)),
                   .changes = calloc(outputs, sizeof(float))};
    ProductShape shape = {inputs->rows, inputs->columns, scaling->row_count};
    Product *product = product_create(inputs->sample, shape, job->pool, err);
    bool ok = product && ((trial.errors && trial.changes) || error_no_memory(err));
    double best_power = 0, least = INFINITY;
    for (int step = 0; ok && step < POWERS; step++) {
        double power = (double)step / POWERS;
        raise_magnitudes(inputs, power, scales);
        pool_run(job->pool, scaling->row_count, round_row, &trial);
        ok = product_run(product, trial.errors, scaling->row_count, trial.changes, err);
        double loss = sum_of_squares(trial.changes, outputs);
        if (loss < least) {
            least = loss;
            best_power = power;
        }
    }
    raise_magnitudes(inputs, best_power, scales);
    product_free(product);
    free(trial.errors);
    free(trial.changes);
    return ok;
}
