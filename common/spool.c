#include "common/spool.h"

#include "common/thread.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { BATCH_BYTES = 256 << 10, PATIENCE_MS = 20, PARTING_MS = 1000 };

typedef struct {
    size_t size, dropped_lines; /* those were dropped after the text */
    char text[BATCH_BYTES];
} Backlog;

/* Callers fill one batch while the thread writes the other. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    const char *program;
    bool is_busy;   /* something is yet to be written */
    bool is_behind; /* and a caller has waited for that in vain */
    int filling;
    Backlog batches[2];
} spool;

/* This thread blocks SIGPIPE, so a reader who has left is only an error, and the text is lost. */
static void write_whole(const char *text, size_t size) {
    while (size > 0) {
        ssize_t written = write(STDERR_FILENO, text, size);
        if (written > 0) {
            text += written;
            size -= (size_t)written;
        } else if (written < 0 && errno == EAGAIN) {
            poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
        } else {
            return;
        }
    }
}

/* One line goes at a time, since a pipe may mix a longer write with another process's. */
static void write_batch(Backlog *batch) {
    for (const char *line = batch->text, *end = line + batch->size; line < end;) {
        const char *newline = memchr(line, '\n', (size_t)(end - line)), *next = newline ? newline + 1 : end;
        write_whole(line, (size_t)(next - line));
        line = next;
    }
    if (batch->dropped_lines > 0) {
        char note[256];
        snprintf(note, sizeof note, "%.64s: warning: the log's reader fell behind, and %zu lines were lost\n",
                 spool.program, batch->dropped_lines);
        write_whole(note, strlen(note));
    }
    batch->size = batch->dropped_lines = 0;
}

static void *run(void *unused) {
    pthread_mutex_lock(&spool.lock);
    for (;;) {
        Backlog *batch = &spool.batches[spool.filling];
        if (batch->size == 0 && batch->dropped_lines == 0) {
            spool.is_busy = spool.is_behind = false;
            pthread_cond_broadcast(&spool.changed);
            pthread_cond_wait(&spool.changed, &spool.lock);
            continue;
        }
        spool.filling = !spool.filling;
        pthread_mutex_unlock(&spool.lock);
        write_batch(batch);
        pthread_mutex_lock(&spool.lock);
    }
    return unused;
}

bool spool_start(const char *program, Error *err) {
    spool.program = program;
    pthread_mutex_init(&spool.lock, NULL);
    pthread_cond_init(&spool.changed, NULL);
    pthread_t thread;
    if (!thread_start(&thread, run, NULL, err))
        return false;
    pthread_detach(thread);
    return true;
}

/* The caller holds the lock. */
static void wait_until_written(long milliseconds) {
    enum { MILLION = 1000000, BILLION = 1000000000 };
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &end);
    long nanoseconds = end.tv_nsec + milliseconds * MILLION;
    end = (struct timespec){end.tv_sec + nanoseconds / BILLION, nanoseconds % BILLION};
    while (spool.is_busy && pthread_cond_clockwait(&spool.changed, &spool.lock, CLOCK_MONOTONIC, &end) == 0)
        continue;
    spool.is_behind = spool.is_busy;
}

void spool_add(const char *text, size_t size) {
    pthread_mutex_lock(&spool.lock);
    Backlog *batch = &spool.batches[spool.filling];
    if (batch->dropped_lines > 0 || size > BATCH_BYTES - batch->size) {
        batch->dropped_lines++;
    } else {
        memcpy(batch->text + batch->size, text, size);
        batch->size += size;
    }
    spool.is_busy = true;
    pthread_cond_broadcast(&spool.changed);
    if (!spool.is_behind)
        wait_until_written(PATIENCE_MS);
    pthread_mutex_unlock(&spool.lock);
}

void spool_flush(void) {
    pthread_mutex_lock(&spool.lock);
    wait_until_written(PARTING_MS);
    pthread_mutex_unlock(&spool.lock);
}
