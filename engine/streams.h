/* A residual of several streams. The pass's `residual` then holds only what the next blocks read, which is a
 * blend of the streams, and their output goes back to all the streams. Every rank of a stage does the same.
 */
#pragma once

#include "engine/pass.h"

/* Each of these does nothing in a model without streams. */

/* Makes every stream a copy of the residual. */
void streams_begin(Pass *pass);

/* Fills the residual. `matrix` is PART_MIXER_STREAMS, PART_MLP_STREAMS or PART_FINAL_STREAMS. */
void streams_merge(Pass *pass, const WeightSet *weights, Part matrix);

/* Mixes the streams and adds the pass's branch to them, as the last merge decided. */
void streams_spread(Pass *pass);
