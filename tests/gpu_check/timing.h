/* Times work on the GPU, and the yardsticks that the backend's times are held against. */
#pragma once

#include "tests/gpu_check/rig.h"

enum { MOST_REPEATS = 200 };

/* Whether times mean so little that nothing is warmed up or repeated. */
bool is_timed_once(void);

/* The least time of a few calls, after some that warm up. All ranks make as many. */
double time_best(void (*work)(void *context), void *context);

typedef void Queuing(Rig *, const void *context, int repeat);

/* Seconds for one of the `repeats` calls of `queue` that make up a step of the rig's batch. */
double time_repeated(Rig *rig, Queuing *queue, const void *context, int repeats);

/* The same, with as many repeats as suit a short operation. */
double time_operation(Rig *rig, Queuing *queue, const void *context, bool small);

/* How many tensors of this size to take turns among, so that none is found in the L2 cache. */
int copies_to_pass_cache(double bytes, int repeats);

/* Bytes read and written each second by a copy of this size within the GPU. */
double measure_bandwidth(size_t bytes);

/* Seconds for cuBLAS's product of random numbers in bf16. Each shape is measured once, and remembered. */
double time_cublas(int outputs, int inputs, int rows, int repeats);
