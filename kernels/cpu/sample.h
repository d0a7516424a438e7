/* Turns one row of logits into a token. */
#pragma once

#include "kernels/cpu/choices.h"

/* Writes 1 + the output's top_count results. */
void sample_row(const RowSampler *sampler, const float *logits, TokenLogprob *results);

/* ---- The steps of that, for a row that lies on several ranks. `best` is always the whole row's largest
 * adjusted logit ---- */

static inline double weight_sum_value(WeightSum sum) {
    return sum.pieces[0] + (sum.pieces[1] + sum.pieces[2]);
}

/* Here `best` and `total` are those of the raw logits. Adding 0 makes the two zeros one. */
static inline float sample_logprob(float logit, float best, double log_total) {
    return (float)((double)logit - best - log_total) + 0.0f;
}

/* Puts the weights at the output's temperature in the scratch, for the next two to read. Returns their sum if
 * top-p needs it. Where the scratch already has these choices' weights at a temperature of 1, `known` is
 * their sum; otherwise NULL. */
WeightSum sample_weigh(const RowSampler *sampler, Choices choices, float best, const WeightSum *known);

/* Puts in the scratch's candidates those of the choices that can bear on the draw, whatever other tokens
 * there are, and returns how many. The whole row's weights must add up to `least_total` or more. */
int sample_narrow(const RowSampler *sampler, Choices choices, float best, double least_total);

/* The choices must include all that narrowing leaves, on every rank. Which others they include makes no
 * difference. */
int32_t sample_draw(const RowSampler *sampler, Choices choices, float best, double total);
