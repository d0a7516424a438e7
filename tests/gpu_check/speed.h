/* The part that times the backend. Its cases run in the order of their importance. */
#pragma once

#include "tests/gpu_check/step_shape.h"
#include "tests/gpu_check/subject.h"

void report_speed(void);

/* Loads the model once for all the steps. Unless it is NULL, `out` gets the time of each that runs. */
void time_steps(const Subject *subject, Dtype dtype, const StepShape *steps, int count, Timing *out);

void time_products(const Subject *subject, Dtype dtype);

/* One product, in forms that checkpoints bring. */
void time_other_forms(const Subject *subject);

void time_attention(const Subject *subject, const StepShape *steps, int count);

/* The kernels that work on one row at a time, sampling included. */
void time_row_kernels(const Subject *subject);

/* The mixers other than plain attention. */
void time_mixers(void);
