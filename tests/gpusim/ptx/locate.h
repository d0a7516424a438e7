/* Finds and checks the bytes that each lane of an instruction touches. */
#pragma once

#include "tests/gpusim/ptx/races.h"

typedef struct {
    Address address;
    Space space;
    uint32_t size, alignment; /* of each lane's access. They differ only in the source of a cp.async */
    Use use;
} Access;

/* Sets `at` for the lanes of `mask`, or reports what is wrong. The other lanes' entries stay as they are. */
void locate_lanes(Warp *warp, Mask mask, const Access *access, uint8_t *at[LANES]);
