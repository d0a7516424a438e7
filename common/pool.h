/* Threads that share out numbered tasks. They spin briefly between jobs and then sleep, so a busy pool
 * answers within a microsecond and an idle one costs nothing. */
#pragma once

#include "common/error.h"

typedef struct Pool Pool;

/* `thread` is below pool_threads, and no two tasks that run at once share one. */
typedef void PoolTask(void *context, int task, int thread);

/* `threads` counts the caller. */
Pool *pool_create(int threads, Error *err);

/* For tasks that mostly wait, of which there may be many more than cores. Its threads never spin. */
Pool *pool_create_patient(int threads, Error *err);

/* Accepts NULL. */
void pool_destroy(Pool *pool);

int pool_threads(const Pool *pool);

/* Runs tasks 0 to count - 1, and returns when all have ended. One caller at a time. Each thread does a run of
 * adjacent tasks in order, the caller the first, and then helps with the others' runs. */
void pool_run(Pool *pool, int count, PoolTask *task, void *context);
