/* One rendering's account of its steps, memory and depth. All work on values is charged to it. */
#pragma once

#include "text/arena.h"
#include "text/buffer.h"
#include "text/template/limits.h"

typedef struct {
    TemplateLimits limits;
    size_t steps, memory_bytes;
    int depth;
    int line; /* being rendered; 0 keeps it out of the error */
    Arena arena;
    Error *err;
} Run;

#define run_fail(run, ...) error_input((run)->err, __VA_ARGS__)

bool run_step(Run *run, size_t steps);

/* Charges for reading or copying so many bytes. */
bool run_scan(Run *run, size_t bytes);

/* Zeroed memory that lasts as long as the run. */
void *run_take(Run *run, size_t count, size_t size);

/* Charges a step and a level of recursion. Follow it with run_leave, which returns `ok`. */
bool run_enter(Run *run);

static inline bool run_leave(Run *run, bool ok) {
    run->depth--;
    return ok;
}
