/* Finds a scale for each input channel of some matrices. Multiplying a column by it, and dividing the input,
 * leaves the product as it was, but rounds the weights that meet large inputs more finely. */
#pragma once

#include "quantizer/calibration.h"

enum { SCALING_ROWS = 256 };

typedef struct {
    const Inputs *inputs;
    const float *rows[SCALING_ROWS]; /* a sample of the matrices' */
    int row_count;
} Scaling;

/* Tries powers of the inputs' magnitudes, and gives those that change the outputs least once the weights are
 * rounded. Channels of equal magnitude get equal scales, which are finite and above 0 whatever the inputs. */
bool scaling_search(const Quantizing *job, const Scaling *scaling, float *scales, Error *err);
