/* A process that has used CUDA cannot fork, so all work on a GPU is done in children. */
#pragma once

#include "common/base.h"

enum { MOST_CHILDREN = 64 };

/* A child's exit status. 77 is what test drivers take for a skip. */
typedef enum {
    OUTCOME_PASSED = 0,
    OUTCOME_FAILED = 1,
    OUTCOME_SKIPPED = 77,
    OUTCOME_NO_SUCH_CASE = 78
} Outcome;

typedef Outcome Work(void *context, int rank);

/* Waits for them all. The first to fail ends the others, and so does the agenda's deadline. */
Outcome children_run(Work *work, void *context, int processes);
