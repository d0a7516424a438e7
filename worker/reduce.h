/* The all-reduce of a stage's partial sums: through shared memory inside a host, and MPI between hosts. The
 * sums are exact doubles, so the order of adding does not matter. */
#pragma once

#include "worker/world.h"

typedef struct ReduceArea ReduceArea;

typedef struct {
    const World *world;
    int index, count; /* among the stage's ranks on this host */
    bool spans_hosts;
    MPI_Comm leaders; /* index 0 on each of the stage's hosts */
    MPI_Win window;
    ReduceArea *area;
    unsigned barriers, rounds;
} Reducer;

/* Every rank of the job calls these two at the same time. `peers` are the ranks of its stage. */
void reducer_open(Reducer *reducer, const World *world, Range peers);
void reducer_close(Reducer *reducer);

bool reducer_sum(Reducer *reducer, double *values, size_t count, Error *err);
