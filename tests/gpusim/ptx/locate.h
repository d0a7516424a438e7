/* Finds and checks the bytes that each lane of an instruction touches. */
#pragma once

#include "tests/gpusim/ptx/races.h"

typedef struct {
    Address address;
    Space space;
    uint32_t size; /* of each lane's access, and so its alignment */
    Use use;
} Access;

static ALWAYS_INLINE uint64_t address_of(const Warp *warp, Address address, unsigned lane) {
    const Row *base = warp->rows + address.row;
    return address.wide ? row_wide(base, (int)lane) + (uint64_t)address.offset
                        : base->of[lane] + (uint32_t)address.offset;
}

/* The space that a checked address lies in. A module's own global variables count as constants. */
Space locate_space(const Warp *warp, Space named, uint64_t address);

/* Fills `at` for the lanes of `mask`, or reports what is wrong. */
void locate_lanes(Warp *warp, Mask mask, const Access *access, uint8_t *at[LANES]);

/* For a read of global memory that may be shorter than its alignment. */
const uint8_t *locate_part(Warp *warp, unsigned lane, const Access *access, uint32_t size);
