/* Chooses each group's grid. A narrower one cuts off the group's largest weights, but rounds the rest more
 * finely. */
#pragma once

#include "checkpoint/encodings/rounding.h"
#include "quantizer/calibration.h"

typedef struct {
    const float *weights; /* [rows][the inputs' columns] */
    int rows;
    const Inputs *inputs;
    bool may_clip;
} Clipping;

/* Fills `grids` [groups][rows] with those that change each group's share of the outputs least. */
bool clipping_search(const Quantizing *job, const Clipping *clipping, Grid *grids, Error *err);
