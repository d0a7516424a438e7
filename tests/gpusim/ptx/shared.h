/* Who last wrote and read each byte of shared memory, and when. Two accesses race unless a barrier lies
 * between them, so a race is found in whatever order the threads ran. */
#pragma once

#include "tests/gpusim/ptx/warp.h"

/* Of a block on sm_80: unless the program asks for more, and at most. */
enum { USUAL_SHARED_BYTES = 48 * 1024, MAX_SHARED_BYTES = 163 * 1024 };

typedef enum {
    USE_READ,
    USE_READ_TOGETHER, /* by the whole warp, which no lane leaves before it is done */
    USE_WRITE,
    USE_UPDATE, /* atomically */
    USE_COPY,   /* a write that ends at shared_await_copies() */
} Use;

void shared_begin_block(void);
void shared_pass_barrier(void);
void shared_meet_lanes(Warp *warp);

/* Checks and records the lanes' accesses. `size` is a power of 2, up to 16. */
void shared_access(Warp *warp, Mask mask, const uint32_t offsets[LANES], uint32_t size, Use use);

/* Ends the lanes' committed copies but for the newest `spared` groups, or with `all`, every copy. */
void shared_await_copies(Warp *warp, Mask mask, uint32_t spared, bool all);
