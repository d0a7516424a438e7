/* Runs the same work on the CPU and on the GPU, and compares what it records. */
#pragma once

#include "tests/gpu_check/rig.h"

typedef struct {
    const char *name;
    Dtype dtype;
    bool graphs;
    void (*run)(Rig *, const void *sizes);
    const void *sizes;
} Trial;

/* If the agenda wants it. The GPU runs it twice, and must give the same bits. A quantized dtype is tried with
 * activations of both types. */
void compare(const Trial *trial);

/* Prints a line about the trials since the last call. False if any failed, or had no time to run. */
bool compare_report(const char *subject);

/* The GPU's value may be this far from the CPU's. Where that is not finite, the GPU's must not be. */
void record(float value, double tolerance, int row, int column);

/* All of a buffer, rows that should be untouched too. `tolerance` is a share of each row's largest value. */
void record_buffer(Rig *rig, const Buffer *buffer, double tolerance);

/* The same, where terms of about this size may have cancelled in all of a row. Their errors have not. */
void record_sums(Rig *rig, const Buffer *buffer, double tolerance, float term);

/* The most that rounding to the GPU's activations changes a value, as a share of it. */
double rounding(const Rig *rig);

/* Each checks some operations. `small` leaves out the sizes that only a real GPU has time for. */
bool check_matmul(bool small);
bool check_weights(bool small);
bool check_rows(bool small);
bool check_attention(bool small);
bool check_experts(bool small);
bool check_recurrent(bool small);
bool check_entries(bool small);
bool check_heads(bool small);
bool check_streams(bool small);
bool check_sampling(bool small);
bool check_forward(bool small);
