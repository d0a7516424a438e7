/* Checks and times NCCL, with a process for each GPU. */
#pragma once

#include "kernels/cuda/plugin.h"

#include <stdatomic.h>

/* In memory that the processes share. Zero at first. */
typedef struct {
    GroupId ids[GROUP_KINDS];
    atomic_bool ready;
} Meeting;

void check_rank(Meeting *meeting, int rank, int ranks, bool small);
