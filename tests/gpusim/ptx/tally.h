/* Counts what a launch does, for its line in the journal. docs/gpusim.md defines each count. */
#pragma once

#include "tests/gpusim/ptx/races.h"

/* NULL unless counts are wanted, and the functions below are then not to be called. */
LaunchTally *tally_begin(const Launch *launch);

/* A request: the accesses that some lanes make together. */
void tally_shared(const Warp *warp, Mask mask, const uint64_t offsets[LANES], uint32_t size, Use use);
void tally_global(const Warp *warp, Mask mask, const Allocation *allocation, const uint64_t offsets[LANES],
                  uint32_t size, Use use);

void tally_end_block(const Block *block);

/* Frees it. */
void tally_end(LaunchTally *tally);
