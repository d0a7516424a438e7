/* Turns one row of logits into a token. */
#pragma once

#include "kernels/cpu/kernels.h"

typedef struct {
    float logit;
    int32_t token;
} Candidate;

/* One thread's room. Each array has a place for every token, padded to whole vectors. */
typedef struct {
    float *adjusted, *weights;
    int32_t *counts; /* zero between calls */
    int32_t *allowed;
    Candidate *candidates;
} SampleScratch;

/* Writes 1 + output->top_count results, for one of the batch's outputs. */
void sample_row(const CpuKernels *kernels, const float *logits, int vocabulary, const BatchOutput *output,
                const Batch *batch, const SampleScratch *scratch, TokenLogprob *results);
