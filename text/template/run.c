#include "text/template/run.h"

#include "common/file.h"

enum { MAX_DEPTH = 500, BYTES_PER_STEP = 16 };

bool run_step(Run *run, size_t steps) {
    if (steps > run->limits.steps - run->steps)
        return run_fail(run, "it takes more than the limit of %zu steps", run->limits.steps);
    run->steps += steps;
    return true;
}

bool run_scan(Run *run, size_t bytes) {
    return run_step(run, 1 + bytes / BYTES_PER_STEP);
}

void *run_take(Run *run, size_t count, size_t size) {
    if (count > (run->limits.memory_bytes - run->memory_bytes) / size) {
        run_fail(run, "it needs more than the limit of %s of memory",
                 size_text(run->limits.memory_bytes).text);
        return NULL;
    }
    run->memory_bytes += count * size;
    return arena_take(&run->arena, count * size, run->err);
}

bool run_enter(Run *run) {
    if (++run->depth > MAX_DEPTH)
        return run_fail(run, "it nests deeper than the limit of %d", MAX_DEPTH);
    return run_step(run, 1);
}
