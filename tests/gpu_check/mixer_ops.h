/* The mixers' operations over random tensors, for the checks and for the timings. The rig must have reserved
 * room, and each op has as many rows as that allows. */
#pragma once

#include "tests/gpu_check/rig.h"

typedef struct {
    RecurrentRule rule;
    int key_heads, value_heads, key_size, value_size, taps;
} RecurSizes;

#define QWEN3_5_STATE RULE_DELTA, 16, 32, 128, 128, 4
#define NEMOTRON_STATE RULE_MAMBA, 8, 128, 128, 64, 4

RecurOp make_recur(Rig *rig, RecurSizes sizes, int slots);

/* Of zeros. There is none if `group` is 0. */
EntryCache make_entries(Rig *rig, StateKind kind, int group, int channels);

typedef struct {
    int heads, size, value_size;
    int window, group, chosen; /* each 0 for none */
} EntrySizes;

/* Its caches and its choice are still zero. It has sinks if it has a window. */
AttendEntriesOp make_attend_entries(Rig *rig, EntrySizes sizes);

/* The same for an indexer, which has no values and no window. Its queries and weights are coarse noise. */
ChooseOp make_choose(Rig *rig, EntrySizes sizes);

/* Noise in eighths, whose scores are exact in any order of summing. So the backends choose alike. */
float coarse_noise(uint64_t seed, int row, int column);

/* `gap` columns that belong to no head lie before each one, in the input and in the output. */
HeadMatmulOp make_matmul_heads(Rig *rig, MatrixShape shape, int heads, int gap);

/* Unless it `spreads`, its mix has only the weights of the merge. */
MergeOp make_merge(Rig *rig, Streams form, int hidden, bool spreads);
