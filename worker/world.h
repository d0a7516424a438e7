/* The MPI job, and how its ranks wait for each other.
 *
 * MPI's own waits spin without end and have no deadline. Ours spin briefly and then sleep on a doorbell in
 * shared memory, which a rank on the same host rings. News from another host is polled for, less often the
 * longer nothing comes. Messages go through delivery.h. A failure inside MPI ends the job, as is its default.
 */
#pragma once

#include "common/error.h"
#include "worker/trace.h"

#include <mpi.h>
#include <stdatomic.h>

typedef struct {
    _Alignas(64) atomic_uint rings;
    atomic_uint sleepers;
} Doorbell;

typedef struct {
    MPI_Comm all; /* in which each host's ranks are adjacent */
    int rank, size;
    Range local; /* the ranks on this host */
    char host_name[64];
    bool crowded;   /* the host has more threads than cores, so spinning would keep others from working */
    double timeout; /* seconds that a wait may last; 0 for no limit */
    MPI_Win window;
    Doorbell *doorbells; /* of the local ranks */
    Trace *trace;        /* or NULL */
} World;

/* Starts MPI, with or without mpirun. */
void world_open(World *world);
void world_close(World *world);

/* Zeroed memory, aligned to a cache line, that all ranks of `local` see. They all call this. */
void *world_share(MPI_Comm local, size_t bytes, MPI_Win *window);

void doorbell_ring(Doorbell *doorbell);

bool world_is_local(const World *world, int rank);

/* Tells a rank, if it is on this host, to look at its messages. */
void world_ring(const World *world, int rank);

typedef struct {
    bool (*is_over)(void *context);
    void *context;
    Doorbell *doorbell; /* rung when it may be over; NULL for the rank's own */
    bool unannounced;   /* it may also end without a ring */
    bool endless;       /* the timeout does not apply */
    const char *what;   /* "the all-reduce" */
    /* Whether data is on the way that moves only while this rank polls, so that it must not sleep. May be
     * NULL. */
    bool (*is_moving)(void *context);
    bool aside; /* it is another thread's, while the rank computes. So it does not spin, and is not traced */
} Wait;

bool world_wait(const World *world, const Wait *wait, Error *err);

bool world_request_is_over(void *request);

/* Waits for a collective that does not block. */
bool world_complete(const World *world, MPI_Request *request, const char *what, Error *err);
