/* The three rounds of a ShortlistOp, for one row.
 *
 * A weight is relative to the row's best logit, so the ranks first agree on that. Each then has the very
 * weights that one rank would have, and can add them up exactly. It can also tell that most of its tokens
 * have no bearing on the result: greedy choice needs only its best, a plain race only its winner, top-k only
 * its k best, and top-p none that are too light to reach the nucleus. The leader gets the sums and the raw
 * logits of the rest, and runs the ordinary sampler on them. Tokens that need not be on a list change nothing
 * by being there, so the answer is the same in any layout, and a rank that would list half its tokens sends
 * them all. That takes one small all-reduce and one message, where searching for a cut together would take a
 * round trip for each guess. */
#pragma once

#include "kernels/cpu/choices.h"

void shortlist_find_peaks(const RowSampler *sampler, const ShortlistOp *op, int row);

/* Replaces the row's logits with its shortlist. */
void shortlist_make(const RowSampler *sampler, const ShortlistOp *op, int row);

/* Once all rows are made, moves them together, and returns their bytes. */
size_t shortlist_pack(const ShortlistOp *op);

void shortlist_sample(const RowSampler *sampler, const ShortlistOp *op, int row, TokenLogprob *results);
