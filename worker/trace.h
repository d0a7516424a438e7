/* --trace: what each rank was doing, as a file in the Trace Event Format. A rank does one thing at a time. */
#pragma once

#include "common/error.h"

#include <mpi.h>

typedef struct Trace Trace;

typedef enum {
    ACTIVITY_IDLE,
    ACTIVITY_SCHEDULE,
    ACTIVITY_COMPUTE,
    ACTIVITY_ALL_REDUCE,
    ACTIVITY_GATHER,
    ACTIVITY_RECEIVE,
    ACTIVITY_SEND,
    ACTIVITY_ANNOUNCE,
    ACTIVITY_RESULTS,
    ACTIVITY_WAIT,
} Activity;

/* Every rank calls these two at the same time. Rank 0 creates the file at once, and fills it at the end. */
bool trace_open(MPI_Comm ranks, const char *host, const char *path, Trace **out, Error *err);
bool trace_write(Trace *trace, Error *err);

/* These four accept NULL. The first returns what the rank was doing. */
Activity trace_enter(Trace *trace, Activity activity);
void trace_set_rows(Trace *trace, int rows);      /* of the step in hand */
void trace_add_bytes(Trace *trace, size_t bytes); /* that the rank has just given MPI to send */
void trace_free(Trace *trace);
