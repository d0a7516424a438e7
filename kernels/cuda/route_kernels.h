/* The kernels that send rows to experts and gather what comes back, on the terms of kernels.h. */
#pragma once

#include "kernels/cuda/matrix_kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A pair is a row and an expert that it chose. Its number is row × chosen + the place of that choice. */
typedef struct {
    int32_t expert;
    float weight;
} PairChoice;

/* Some of the pairs of one expert. */
typedef struct {
    int32_t expert;
    Range places; /* in `sorted`; none in a tile that the step does not need */
} PairTile;

/* Where the rows go. It stays on the GPU, so that a graph can replay a step whatever the rows choose. */
typedef struct {
    int chosen;
    PairChoice *choices; /* by pair */
    int32_t *sorted;     /* the pairs of the experts that the rank has a part of, by expert */
    PairTile *tiles;
    int tile_count, tile_pairs; /* enough for any choices, and the most in one */
} Routes;

/* The rank's part of an expert's matrix. */
typedef struct {
    PackedMatrix packed;
    bool begins; /* it has the matrix's first column */
} PackedExpert;

typedef struct {
    Routing routing;
    Rows logits, correction, scales, table;
    const PackedExpert *downs;
    int32_t *counters, *tickets; /* room: by expert, and 0 between calls; and by pair */
} RouteWork;

/* Fills in the routes: in one launch for a decode step, and in two for many rows. */
cudaError_t launch_route(const Queue *, StepView, int rows, const RouteWork *, Routes);

/* output[row] (+)= the weighted sum of its pairs' `products` and their experts' biases. */
typedef struct {
    const PackedExpert *downs;
    Rows products, bias, output;
    bool accumulate;
} Combination;
cudaError_t launch_combine(const Queue *, int rows, Routes, const Combination *);

#ifdef __cplusplus
}
#endif
