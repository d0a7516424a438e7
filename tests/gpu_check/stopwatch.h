/* The course of one timed case: whether it runs, how often, and its line and its result. */
#pragma once

#include "tests/gpu_check/rig.h"

typedef struct {
    char name[128];
    double bytes;         /* the least that it must read and write; 0 where that is not counted */
    double multiply_adds; /* likewise */
} Workload;

/* All 0 for a case that did not run. */
typedef struct {
    double seconds, bandwidth_share, peak_share;
} Timing;

/* Measures and reports the bandwidth and the peak that all shares are of. */
void stopwatch_calibrate(void);

/* Of the GPU's memory, less a margin for the backend's and cuBLAS's own. */
double stopwatch_free_bytes(void);

/* Whether the case is to run now. If it is wanted but needs more bytes than are free, or more seconds than
 * are left, it is reported as skipped. */
bool stopwatch_admits(const Workload *work, double bytes, double seconds);

/* How many times to queue it in one step, so that the step's own copy, launch and wait hardly count. */
int stopwatch_repeats(const Workload *work);

/* `cublas_seconds` is 0 where cuBLAS has nothing like it. */
Timing stopwatch_report(const Workload *work, double seconds, double cublas_seconds);
