/* What the CPU backend's files share: backend.c holds memory, and operations.c, mixers.c and experts.c deal
 * out the work. */
#pragma once

#include "common/pool.h"
#include "kernels/cpu/route.h"
#include "kernels/cpu/sample.h"

#include <stdatomic.h>

typedef struct Allocation Allocation;

/* An expert's gate and its up read the same rows, but if their forms differ, each needs them in its own way.
 */
enum { FOR_GATE, FOR_UP, EXPERT_INPUTS };

/* A task of a HeadMatmulOp takes so many rows of the input through so many of a matrix. */
enum { HEAD_BAND_ROWS = 8 * MAX_TILE_ROWS, HEAD_SPAN = 256 };

typedef struct {
    float *scores, *widened;
    float *entries;       /* entry_scratch_floats */
    float *head_products; /* [HEAD_BAND_ROWS][HEAD_SPAN] */
    void *head_groups;    /* the input that they are made from, quantized */
    SampleScratch sample;
    Buffer gathered[EXPERT_INPUTS]; /* an expert's input, for the rows in hand; in floats, or quantized */
    Buffer expanded;                /* what its gate and up make of them */
} ThreadScratch;

/* Some of the pairs of one expert. A pair is a row and an expert that it chose. */
typedef struct {
    int expert;
    Range pairs;
    atomic_int unfinished; /* tasks that have yet to activate their columns */
} ExpertChunk;

typedef struct {
    int most_groups;             /* in a row of any expert's down matrix */
    ExpertChoice *choices;       /* [rows][chosen] */
    char *inputs[EXPERT_INPUTS]; /* the step's rows, each quantized alone */

    /* The pairs of the experts that the rank has a part of, sorted by expert and then by row: */
    int32_t *rows;
    float *weights;
    Buffer activated; /* [pairs][the expert's columns] */
    char *groups;     /* the same, quantized */

    ExpertChunk *chunks;
    int chunk_count;
} ExpertScratch;

typedef struct {
    Backend table; /* first, so that a Backend is a Cpu */
    const CpuKernels *kernels;
    Pool *pool;
    Allocation *allocations;

    int most_groups; /* in a row of any matrix of the integer kernel's */
    void *groups;    /* a matmul's quantized input */
    ThreadScratch *scratch;
    ExpertScratch experts;

    const Batch *batch;
    int32_t *positions; /* of each row */
    RowRun *runs;
    int run_count;
    int32_t *run_of_row;
    TokenLogprob *results;
} Cpu;

/* A task's weights stay in L2 while the rows go by, beside those that it prefetches for the next. */
#define TASK_WEIGHT_BYTES (256 * KIB)

void cpu_run_experts(Cpu *cpu, const ExpertsOp *op);

/* Fills in the table's functions from begin_step to end_step. The second does those of kernels/mixers.h. */
void cpu_set_operations(Backend *table);
void cpu_set_mixer_operations(Backend *table);
