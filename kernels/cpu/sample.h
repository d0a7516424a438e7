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
    Candidate *candidates;
} SampleScratch;

/* Writes 1 + output->top_count results. `histories` are the batch's. */
void sample_row(const CpuKernels *kernels, const float *logits, int vocabulary, const BatchOutput *output,
                const int32_t *histories, const SampleScratch *scratch, TokenLogprob *results);
