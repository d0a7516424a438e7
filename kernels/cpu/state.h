/* What the CPU backend's two halves share: backend.c holds memory, and operations.c deals out the work. */
#pragma once

#include "common/pool.h"
#include "kernels/cpu/sample.h"

typedef struct Allocation Allocation;

typedef struct {
    float *scores, *widened;
    SampleScratch sample;
} ThreadScratch;

typedef struct {
    Backend table; /* first, so that a Backend is a Cpu */
    const CpuKernels *kernels;
    Pool *pool;
    Allocation *allocations;

    int most_groups; /* in a row of any matrix of the integer kernel's */
    void *groups;    /* a matmul's quantized input */
    ThreadScratch *scratch;

    const Batch *batch;
    int32_t *positions; /* of each row */
    RowRun *runs;
    int run_count;
    TokenLogprob *results;
} Cpu;

/* Fills in the table's functions from begin_step to end_step. */
void cpu_set_operations(Backend *table);
