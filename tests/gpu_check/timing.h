/* Stopwatches, and the yardsticks that the backend's times are held against. */
#pragma once

#include "tests/gpu_check/rig.h"

/* The least time of a few calls, after some that warm up. */
double time_best(void (*work)(void *context), void *context, bool small);

/* Seconds for one of the many calls of `queue` that make up a step of the rig's batch. */
double time_operation(Rig *rig, void (*queue)(Rig *, const void *context, int repeat), const void *context,
                      bool small);

/* How many tensors of this size to take turns among, so that none is found in the L2 cache. */
int copies_to_pass_cache(uint64_t bytes, bool small);

/* Bytes read and written each second by a large copy within the GPU. */
double measure_bandwidth(bool small);

/* Seconds for cuBLAS's product with a matrix in fp16, for each count of tokens. */
void time_cublas(int outputs, int inputs, const int *tokens, int count, double *seconds, bool small);

/* Prints the times of every kernel, and of whole decode steps. */
void report_speed(bool small);

/* Prints those of the mixers other than plain attention. */
void report_mixer_speed(bool small);
