/* Who last wrote and read each byte, and when. Two accesses race unless something orders them, so a race is
 * found in whatever order the threads ran. Within a block, that is a barrier. Between blocks, it is a fence
 * and an atomic in the first, and an atomic on the same word in the second. */
#pragma once

#include "tests/gpusim/ptx/warp.h"

typedef enum {
    USE_READ,
    USE_READ_ONLY,     /* through the cache that does not see this launch's writes */
    USE_READ_TOGETHER, /* by the whole warp, which no lane leaves before it is done */
    USE_UPDATE,        /* atomically */
    USE_WRITE,
    USE_COPY, /* a write that ends at races_await_copies() */
} Use;

void races_begin_launch(void);
void races_begin_block(void);
void races_pass_barrier(void);
void races_meet_lanes(Warp *warp);

/* One that reaches the whole GPU. */
void races_pass_fence(void);

/* These check and record an access by each lane of `mask`, in order. A lane's bytes lie within an aligned 32.
 */
void races_access_shared(Warp *warp, Mask mask, const uint64_t offsets[LANES], uint32_t size, Use use);
void races_access_global(Warp *warp, Mask mask, Allocation *allocation, const uint64_t offsets[LANES],
                         uint32_t size, Use use);

/* Ends the lanes' committed copies but for the newest `spared` groups, or with `all`, every copy. */
void races_await_copies(Warp *warp, Mask mask, uint32_t spared, bool all);
