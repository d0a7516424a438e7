/* What an output's penalties, biases and mask make of a row of logits, or of a rank's share of one. */
#pragma once

#include "kernels/cpu/kernels.h"

typedef struct {
    float logit;
    int32_t place; /* among some Choices */
} Candidate;

/* One thread's room. Each array has a place for every token that the rank samples from, padded to whole
 * vectors. */
typedef struct {
    float *adjusted, *weights;
    int32_t *counts; /* zero between calls */
    int32_t *allowed;
    Candidate *candidates;
    /* For shortlists: a mask of the tokens that are on them, and the raw logits of those. */
    uint32_t *listed;
    float *listed_logits;
} SampleScratch;

/* One output in one thread's hands. */
typedef struct {
    const CpuKernels *kernels;
    const SampleScratch *scratch;
    const Batch *batch;
    const BatchOutput *output;
    int vocabulary;
    bool sees_all; /* no other rank has a share of the row */
} RowSampler;

/* Tokens in rising order. Leaving out those that may not be chosen, rather than giving them some low logit,
 * means that no setting can bring one back. */
typedef struct {
    const float *logits;
    const int32_t *tokens; /* NULL for a run of adjacent ones */
    int32_t first;         /* of such a run */
    int count;
} Choices;

static inline int32_t choices_token(Choices choices, int32_t place) {
    return choices.tokens ? choices.tokens[place] : choices.first + place;
}

/* These three take a run, which begins at a multiple of LANES. What they return may lie in the scratch, until
 * the next call. The last does the first, and then the second with the output's mask. */
Choices choices_shift(const RowSampler *sampler, Choices run); /* by the penalties and the biases */
Choices choices_keep(const RowSampler *sampler, Choices run,
                     const uint32_t *mask); /* from its first token's word on */
Choices choices_adjust(const RowSampler *sampler, Choices run);

/* The largest logit: NaN if any is not finite, and minus infinity if there is none. */
float choices_best(const RowSampler *sampler, Choices choices);

/* Fills `top` with the `count` largest, best first. Ties go to the lowest id. */
void choices_find_top(Choices choices, int count, Candidate *top);
