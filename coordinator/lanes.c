#include "coordinator/lanes.h"

#include "common/thread.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define LARGE_TASK_BYTES (64 * KIB)

typedef TAILQ_HEAD(TaskList, Task) TaskList;

struct Lane {
    WorkLanes *owner;
    pthread_t thread;
    pthread_cond_t wake;
    TaskList queue;
};

struct WorkLanes {
    int descriptor;
    size_t count;         /* that have started */
    pthread_mutex_t lock; /* guards what follows, and each task's `queued_in` and `link` */
    Lane items[2];        /* for small tasks and for large ones */
    TaskList done;
    bool closing;
};

static void *run_lane(void *argument) {
    Lane *lane = argument;
    WorkLanes *lanes = lane->owner;
    pthread_mutex_lock(&lanes->lock);
    while (!lanes->closing) {
        Task *task = TAILQ_FIRST(&lane->queue);
        if (!task) {
            pthread_cond_wait(&lane->wake, &lanes->lock);
            continue;
        }
        TAILQ_REMOVE(&lane->queue, task, link);
        task->queued_in = NULL;
        pthread_mutex_unlock(&lanes->lock);
        task->run(task);
        pthread_mutex_lock(&lanes->lock);
        if (TAILQ_EMPTY(&lanes->done))
            eventfd_write(lanes->descriptor, 1);
        TAILQ_INSERT_TAIL(&lanes->done, task, link);
    }
    pthread_mutex_unlock(&lanes->lock);
    return NULL;
}

static bool start_threads(WorkLanes *lanes, Error *err) {
    if (lanes->descriptor < 0)
        return error_runtime(err, "cannot make an eventfd: %s", strerror(errno));
    for (; lanes->count < COUNT_OF(lanes->items); lanes->count++) {
        Lane *lane = &lanes->items[lanes->count];
        *lane = (Lane){.owner = lanes, .wake = PTHREAD_COND_INITIALIZER};
        TAILQ_INIT(&lane->queue);
        if (!thread_start(&lane->thread, run_lane, lane, err))
            return false;
    }
    return true;
}

WorkLanes *lanes_create(Error *err) {
    WorkLanes *lanes = malloc(sizeof *lanes);
    if (!lanes) {
        error_no_memory(err);
        return NULL;
    }
    *lanes =
        (WorkLanes){.descriptor = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC), .lock = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&lanes->done);
    if (start_threads(lanes, err))
        return lanes;
    lanes_free(lanes);
    return NULL;
}

void lanes_free(WorkLanes *lanes) {
    if (!lanes)
        return;
    pthread_mutex_lock(&lanes->lock);
    lanes->closing = true;
    pthread_mutex_unlock(&lanes->lock);
    for (size_t i = 0; i < lanes->count; i++) {
        pthread_cond_signal(&lanes->items[i].wake);
        pthread_join(lanes->items[i].thread, NULL);
    }
    lanes_take(lanes); /* discards what is left, all of which is cancelled */
    close(lanes->descriptor);
    free(lanes);
}

int lanes_descriptor(const WorkLanes *lanes) {
    return lanes->descriptor;
}

void lanes_add(WorkLanes *lanes, Task *task, size_t bytes) {
    Lane *lane = task->queued_in = &lanes->items[bytes > LARGE_TASK_BYTES];
    pthread_mutex_lock(&lanes->lock);
    TAILQ_INSERT_TAIL(&lane->queue, task, link);
    pthread_mutex_unlock(&lanes->lock);
    pthread_cond_signal(&lane->wake);
}

void lanes_cancel(WorkLanes *lanes, Task *task) {
    task->cancelled = true;
    pthread_mutex_lock(&lanes->lock);
    bool was_queued = task->queued_in != NULL;
    if (was_queued)
        TAILQ_REMOVE(&task->queued_in->queue, task, link);
    pthread_mutex_unlock(&lanes->lock);
    if (was_queued)
        task->discard(task);
}

static Task *pop_done(WorkLanes *lanes) {
    pthread_mutex_lock(&lanes->lock);
    Task *task = TAILQ_FIRST(&lanes->done);
    if (task) {
        TAILQ_REMOVE(&lanes->done, task, link);
        if (TAILQ_EMPTY(&lanes->done))
            eventfd_read(lanes->descriptor, &(eventfd_t){0});
    }
    pthread_mutex_unlock(&lanes->lock);
    return task;
}

Task *lanes_take(WorkLanes *lanes) {
    Task *task;
    while ((task = pop_done(lanes)) && task->cancelled)
        task->discard(task);
    return task;
}
