/* The batches that are timed, and the caches that they read. */
#pragma once

#include "tests/gpu_check/rig.h"

typedef enum { STEP_DECODE, STEP_TOP_P, STEP_UNEVEN, STEP_PREFILL } StepKind;

/* An uneven step decodes one sequence of `context` positions among short ones. A prefill's rows are the last
 * of one sequence. */
typedef struct {
    StepKind kind;
    int rows, context;
} StepShape;

const char *step_kind_name(StepKind kind);

typedef struct {
    int sequences, pages;
    double positions; /* in all its sequences */
    double pairs;     /* of a query and a position that it sees */
} StepExtent;

StepExtent step_extent(StepShape step);

/* Reserves a pool of pages, and room for the largest of the steps and for fill_caches. */
void reserve_for_steps(Rig *rig, const StepShape *steps, int count, int vocabulary);

void describe_step(Rig *rig, StepShape step);

/* Stores noise in every page of the pool, since zeros draw less power and so run faster. */
void fill_caches(Rig *rig, KvCache *const *caches, int count, int kv_heads, int head_size);
