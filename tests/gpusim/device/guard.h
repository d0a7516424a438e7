/* Catches host code that touches device memory, or pinned memory that a copy is still using. */
#pragma once

#include "tests/gpusim/report.h"

/* Pinned memory that a copy uses. */
typedef struct {
    uint8_t *start; /* NULL if there is none */
    size_t size;
    bool device_writes;
} Pinned;

typedef struct Hold Hold;

/* Takes over SIGSEGV. Faults at other addresses go to the handler that was there before. */
void guard_install(void);

/* Unblocks SIGSEGV in this thread, or its innocent faults would be fatal. */
void guard_admit_thread(void);

/* Until it is released, the host may not write the memory; nor read it, if the device writes. */
Hold *guard_hold(Pinned pinned, Call call);
void guard_release(Hold *hold);
