/* Checks and times NCCL, with a process for each GPU, or two on a lone one. */
#pragma once

#include "kernels/cuda/plugin.h"

#include <stdatomic.h>

/* In memory that the processes share. Zero at first. */
typedef struct {
    GroupId ids[GROUP_KINDS];
    atomic_bool ready;
    atomic_int stranded; /* ranks that have begun the step which never ends */
} Meeting;

int count_ranks(int gpus);

/* False if the build has no NCCL. A failure ends the process. */
bool check_rank(Meeting *meeting, int rank, int gpus, bool small);
