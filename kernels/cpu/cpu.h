/* The CPU backend. Its results do not depend, to the bit, on the instruction set, the thread count, the
 * batch, or how a matrix is cut among ranks. */
#pragma once

#include "common/pool.h"
#include "kernels/backend.h"

/* `isa` is "avx512", "avx2", "portable", or "auto" for the best that the processor has; one that it lacks is
 * an input error. The pool must outlive the backend. */
Backend *cpu_backend_create(const char *isa, Pool *pool, Error *err);
