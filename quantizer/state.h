/* How far the work has come, kept in the unfinished folder so that it can go on after a kill. */
#pragma once

#include "checkpoint/saved/destination.h"
#include "quantizer/job.h"

#define STATE_FILE "calibration.state"
#define STATE_FILES STATE_FILE "*"

typedef struct {
    uint64_t job; /* a hash of all that decides the result */
    int layers_done;
    float *residual; /* [tokens][hidden] after those layers. The caller frees it, on failure too */
    size_t residual_bytes;
} State;

/* No layer is done if the file is absent or damaged. That of another job is an input error. */
bool state_load(const Quantizing *job, const Destination *destination, State *out, Error *err);

/* Replaces the file in one step. */
bool state_save(const State *state, const Destination *destination, Error *err);

void state_remove(const Destination *destination);
