#include "common/spool.h"

#include "common/thread.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { BATCH_BYTES = 256 << 10, PARTING_MS = 1000 };

typedef struct {
    size_t size, dropped_lines; /* those were dropped after the text */
    char text[BATCH_BYTES];
} Backlog;

/* Callers fill one batch while the thread writes the other. */
struct Spool {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    SpoolOutlet outlet;
    bool is_busy;   /* something is yet to be written */
    bool is_behind; /* and a caller has waited for that in vain */
    int filling;
    Backlog batches[2];
};

/* The spool's thread blocks SIGPIPE, so a reader who has left is only an error, and the text is lost. */
int spool_write(int descriptor, const char *text, size_t size) {
    while (size > 0) {
        ssize_t written = write(descriptor, text, size);
        if (written > 0) {
            text += written;
            size -= (size_t)written;
        } else if (written < 0 && errno == EAGAIN) {
            poll(&(struct pollfd){.fd = descriptor, .events = POLLOUT}, 1, -1);
        } else {
            return written < 0 ? errno : EIO;
        }
    }
    return 0;
}

/* One line goes at a time, since a pipe may mix a longer write with another process's. */
static void write_batch(const SpoolOutlet *outlet, Backlog *batch) {
    int descriptor = outlet->find_descriptor(), cause = 0;
    size_t lost = batch->dropped_lines;
    for (const char *line = batch->text, *end = line + batch->size; line < end;) {
        const char *newline = memchr(line, '\n', (size_t)(end - line)), *next = newline ? newline + 1 : end;
        int failure = spool_write(descriptor, line, (size_t)(next - line));
        if (failure) {
            cause = failure;
            lost++;
        }
        line = next;
    }
    if (lost > 0)
        outlet->note_loss(lost, cause);
    batch->size = batch->dropped_lines = 0;
}

static void *run(void *context) {
    Spool *spool = context;
    pthread_mutex_lock(&spool->lock);
    for (;;) {
        Backlog *batch = &spool->batches[spool->filling];
        if (batch->size == 0 && batch->dropped_lines == 0) {
            spool->is_busy = spool->is_behind = false;
            pthread_cond_broadcast(&spool->changed);
            pthread_cond_wait(&spool->changed, &spool->lock);
            continue;
        }
        spool->filling = !spool->filling;
        pthread_mutex_unlock(&spool->lock);
        write_batch(&spool->outlet, batch);
        pthread_mutex_lock(&spool->lock);
    }
    return NULL;
}

Spool *spool_start(SpoolOutlet outlet, Error *err) {
    Spool *spool = calloc(1, sizeof *spool);
    if (!spool) {
        error_no_memory(err);
        return NULL;
    }
    spool->outlet = outlet;
    pthread_mutex_init(&spool->lock, NULL);
    pthread_cond_init(&spool->changed, NULL);
    pthread_t thread;
    if (!thread_start(&thread, run, spool, err)) {
        free(spool);
        return NULL;
    }
    pthread_detach(thread);
    return spool;
}

/* The caller holds the lock. */
static void wait_until_written(Spool *spool, long milliseconds) {
    enum { MILLION = 1000000, BILLION = 1000000000 };
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &end);
    long nanoseconds = end.tv_nsec + milliseconds * MILLION;
    end = (struct timespec){end.tv_sec + nanoseconds / BILLION, nanoseconds % BILLION};
    while (spool->is_busy &&
           pthread_cond_clockwait(&spool->changed, &spool->lock, CLOCK_MONOTONIC, &end) == 0)
        continue;
    spool->is_behind = spool->is_busy;
}

void spool_add(Spool *spool, const char *text, size_t size) {
    pthread_mutex_lock(&spool->lock);
    Backlog *batch = &spool->batches[spool->filling];
    if (batch->dropped_lines > 0 || size > BATCH_BYTES - batch->size) {
        batch->dropped_lines++;
    } else {
        memcpy(batch->text + batch->size, text, size);
        batch->size += size;
    }
    spool->is_busy = true;
    pthread_cond_broadcast(&spool->changed);
    if (!spool->is_behind && spool->outlet.patience_ms > 0)
        wait_until_written(spool, spool->outlet.patience_ms);
    pthread_mutex_unlock(&spool->lock);
}

void spool_flush(Spool *spool) {
    pthread_mutex_lock(&spool->lock);
    wait_until_written(spool, PARTING_MS);
    pthread_mutex_unlock(&spool->lock);
}
