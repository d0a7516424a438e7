/* Drives single operations of the CPU backend, for tests. */
#pragma once

#include "common/random.h"
#include "kernels/cpu/cpu.h"
#include "tests/unit/unit.h"

#include <math.h>

typedef struct {
    Pool *pool;
    Backend *backend;
    Error err;
} Rig;

#define CALL(rig, function, ...) \
    assert_ok((rig)->backend->function((rig)->backend, __VA_ARGS__, &(rig)->err), (rig)->err)

/* Portable comes first, as it runs everywhere. */
static const char *const ISAS[] = {"portable", "avx2", "avx512", "neon"};

/* False if the processor lacks the instruction set. */
static inline bool rig_open(Rig *rig, const char *isa, int threads) {
    rig->pool = pool_create(threads, &rig->err);
    assert_ok(rig->pool, rig->err);
    rig->backend = cpu_backend_create(isa, rig->pool, &rig->err);
    if (!rig->backend) {
        require(strcmp(isa, "portable") != 0 && strstr(rig->err.message, "cannot run --cpu-isa"));
        pool_destroy(rig->pool);
    }
    return rig->backend;
}

static inline void rig_close(Rig *rig) {
    rig->backend->destroy(rig->backend);
    pool_destroy(rig->pool);
}

static inline void rig_prepare(Rig *rig, int rows, int context, int vocabulary) {
    StepLimits limits = {.batch = {.rows = rows, .results = rows * (1 + MAX_TOP_LOGPROBS)},
                         .context = context,
                         .vocabulary = vocabulary};
    CALL(rig, prepare, &limits);
}

static inline float *floats_at(const Buffer *buffer, int row) {
    return (float *)buffer->data + (size_t)row * buffer->stride;
}

static inline double *doubles_at(const Buffer *buffer, int row) {
    return (double *)buffer->data + (size_t)row * buffer->stride;
}

static inline Buffer *rig_buffer(Rig *rig, BufferKind kind, int rows, int columns) {
    Buffer *buffer = rig->backend->buffer_create(rig->backend, kind, rows, columns, &rig->err);
    assert_ok(buffer, rig->err);
    return buffer;
}

/* Between -1 and 1. */
static inline float noise(uint64_t seed, int row, int column) {
    return (float)(2 * random_uniform(random_mix(seed, row), column) - 1);
}

static inline Buffer *rig_noise(Rig *rig, int rows, int columns, uint64_t seed) {
    Buffer *buffer = rig_buffer(rig, BUFFER_ACTIVATION, rows, columns);
    for (int row = 0; row < rows; row++)
        for (int column = 0; column < columns; column++)
            floats_at(buffer, row)[column] = noise(seed, row, column);
    return buffer;
}

#define assert_near(actual, expected, tolerance)                                             \
    do {                                                                                     \
        if (!(fabs((double)(actual) - (expected)) <= (tolerance)))                           \
            fail_msg("%s is %.9g, not %.9g", #actual, (double)(actual), (double)(expected)); \
    } while (0)
