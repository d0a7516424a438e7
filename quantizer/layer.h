/* One layer's tensors in fp32, while they are made ready for rounding. */
#pragma once

#include "quantizer/calibration.h"

/* Set the first three; the rest start as 0. Whatever the layer lacks stays NULL. */
typedef struct {
    const Quantizing *job;
    const Model *model;
    int number;
    Inputs inputs[PART_COUNT]; /* see calibration_run */
    float *weights[PART_COUNT], *biases[PART_COUNT];
} FloatLayer;

bool layer_read(FloatLayer *layer, Error *err);

/* Scales the matrices' columns, and divides both their inputs and the parts that feed them. The layer
 * computes what it did before. */
bool layer_scale(FloatLayer *layer, Error *err);

void layer_free(FloatLayer *layer);
