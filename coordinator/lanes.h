/* Runs tasks off the main thread, so that a long one holds up neither streams nor heartbeats. Large tasks
 * have a thread of their own, so that they do not hold up small ones either. Only the main thread calls
 * these. */
#pragma once

#include "common/error.h"

#include <sys/queue.h>

typedef struct WorkLanes WorkLanes;
typedef struct Lane Lane;

/* The first member of its owner's struct. The owner sets the two functions, and the rest starts as 0. */
typedef struct Task {
    void (*run)(struct Task *task);     /* on a lane's thread */
    void (*discard)(struct Task *task); /* on the main thread: frees one that was cancelled */
    Lane *queued_in;                    /* NULL once a thread has taken it */
    bool cancelled;
    TAILQ_ENTRY(Task) link;
} Task;

WorkLanes *lanes_create(Error *err);

/* Every task must have been taken or cancelled. Waits for those that still run. Accepts NULL. */
void lanes_free(WorkLanes *lanes);

/* Becomes readable when lanes_take has something. */
int lanes_descriptor(const WorkLanes *lanes);

/* `bytes` is the size of its input. The task is not the caller's again until lanes_take gives it. */
void lanes_add(WorkLanes *lanes, Task *task, size_t bytes);

/* For a task that has not been taken. It is discarded, now or once it has run. */
void lanes_cancel(WorkLanes *lanes, Task *task);

/* A task that has run. Call this until it is NULL. */
Task *lanes_take(WorkLanes *lanes);
