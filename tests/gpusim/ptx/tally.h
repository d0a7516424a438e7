/* Counts what a launch does, for its line in the journal. docs/gpusim.md defines each count. */
#pragma once

#include "tests/gpusim/ptx/locate.h"

/* NULL unless counts are wanted, and the functions below are then not to be called. */
Tally *tally_begin(const Launch *launch);

/* One instruction's accesses, which have been checked. With `sizes`, each lane takes only that many bytes. */
void tally_request(const Warp *warp, Mask mask, const Access *access, const Row *sizes);

void tally_end_block(const Block *block);

/* Frees it. */
void tally_end(Tally *tally);
