/* Runs the calibration text through one unquantized layer, and records what its matrices are given. */
#pragma once

#include "quantizer/job.h"

typedef struct {
    int columns, rows;
    float *sample;      /* [rows][columns]: tokens from all over the text */
    double *magnitudes; /* [columns]: summed over every token */
} Inputs;

/* The part whose outputs become a matrix's inputs, channel for channel. */
Part calibration_feeder(const Model *model, Part matrix);

/* Takes `residual` [tokens][hidden] through the layer; the first layer does not read it. `inputs` start as
 * {0}, and go by the part that feeds them. The caller frees their arrays, on failure too. */
bool calibration_run(const Quantizing *job, int layer, float *residual, Inputs inputs[PART_COUNT],
                     Error *err);
