#include "tests/gpusim/device/stream.h"

#include "common/thread.h"
#include "tests/gpusim/device/journal.h"
#include "tests/gpusim/heap.h"
#include "tests/gpusim/machine.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

/* A poll waits this long, so that a polling host leaves the processor to the simulation. */
enum { POLL_NANOSECONDS = 1000000, NANOSECONDS = 1000000000 };

/* Work, or a wait for `awaited`. It stays queued until the host knows that it is done. */
typedef struct Entry {
    Work *work;
    Mark awaited;
    Hold *hold;
    struct Entry *next;
} Entry;

struct Stream {
    int gpu;
    bool blocking, closed, has_thread;
    Entry *oldest, *next_to_run, *newest;
    uint64_t retired, finished, wanted, submitted; /* counts of entries, in rising order */
    Recording *recording;
    Call unsettled;
    Stream *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t more_wanted = PTHREAD_COND_INITIALIZER, more_finished = PTHREAD_COND_INITIALIZER;
static Stream *streams, *default_streams[MAX_GPUS];

void *work_create(size_t size, void (*run)(Work *work, int gpu)) {
    Work *work = heap_allocate(size);
    work->run = run;
    work->call = report_call();
    work->references = 1;
    return work;
}

Work *work_share(Work *work) {
    work->references++;
    return work;
}

void work_release(Work *work) {
    if (work && --work->references == 0)
        free(work);
}

static bool reached(Mark mark) {
    return !mark.stream || mark.stream->finished >= mark.count;
}

static void want(Mark mark) {
    if (mark.stream && mark.stream->wanted < mark.count) {
        mark.stream->wanted = mark.count;
        pthread_cond_broadcast(&more_wanted);
    }
}

static void reach(Mark mark) {
    want(mark);
    while (!reached(mark))
        pthread_cond_wait(&more_finished, &lock);
}

static void run_work(Work *work, int gpu) {
    report_set_call(work->call);
    if (!work->meets_peers)
        memory_lock();
    journal_begin(work->call, work->pinned.start && !work->pinned.device_writes);
    work->run(work, gpu);
    journal_end();
    if (!work->meets_peers)
        memory_unlock();
}

static void run_next(Stream *stream) {
    Entry *entry = stream->next_to_run;
    reach(entry->awaited);
    if (entry->work) {
        pthread_mutex_unlock(&lock);
        run_work(entry->work, stream->gpu);
        pthread_mutex_lock(&lock);
    }
    stream->next_to_run = entry->next;
    stream->finished++;
    pthread_cond_broadcast(&more_finished);
}

static void *serve(void *argument) {
    Stream *stream = argument;
    pthread_mutex_lock(&lock);
    while (!stream->closed || stream->next_to_run) {
        if (stream->finished < stream->wanted)
            run_next(stream);
        else
            pthread_cond_wait(&more_wanted, &lock);
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

static void retire(Mark mark) {
    Stream *stream = mark.stream;
    while (stream && stream->retired < mark.count) {
        Entry *entry = stream->oldest;
        stream->oldest = entry->next;
        stream->retired++;
        retire(entry->awaited);
        if (entry->hold)
            guard_release(entry->hold);
        work_release(entry->work);
        free(entry);
    }
}

static Entry *append(Stream *stream, Work *work, Mark awaited) {
    if (!stream->has_thread) {
        pthread_t thread;
        Error err;
        report_unless(thread_start(&thread, serve, stream, &err), FAULT_SIMULATOR, "%s", err.message);
        pthread_detach(thread);
        stream->has_thread = true;
    }
    Entry *entry = heap_allocate(sizeof *entry);
    *entry = (Entry){.work = work, .awaited = awaited};
    *(stream->oldest ? &stream->newest->next : &stream->oldest) = entry;
    stream->newest = entry;
    if (!stream->next_to_run)
        stream->next_to_run = entry;
    stream->submitted++;
    return entry;
}

static Mark end_of(Stream *stream) {
    return (Mark){stream, stream->submitted};
}

static void check_settled(const Stream *stream) {
    if (stream->unsettled.name)
        report(FAULT_USAGE, "%s returned ncclInProgress; poll ncclCommGetAsyncError before using its stream",
               call_describe(stream->unsettled).text);
}

static void order_with_default_stream(Stream *stream) {
    Stream *standard = default_streams[stream->gpu];
    for (Stream *other = streams; other && stream->blocking; other = other->next) {
        if (other == stream || other->gpu != stream->gpu || !other->blocking)
            continue;
        if (stream == standard && other->recording)
            report(FAULT_USAGE, "uses the default stream while a blocking stream is being captured");
        if ((stream == standard || other == standard) && other->oldest)
            append(stream, NULL, end_of(other));
    }
}

static Stream *create(int gpu, bool blocking) {
    Stream *stream = heap_allocate(sizeof *stream);
    *stream = (Stream){.gpu = gpu, .blocking = blocking, .next = streams};
    streams = stream;
    return stream;
}

Stream *stream_create(int gpu, bool blocking) {
    pthread_mutex_lock(&lock);
    Stream *stream = create(gpu, blocking);
    pthread_mutex_unlock(&lock);
    return stream;
}

Stream *stream_default(int gpu) {
    pthread_mutex_lock(&lock);
    if (!default_streams[gpu])
        default_streams[gpu] = create(gpu, true);
    pthread_mutex_unlock(&lock);
    return default_streams[gpu];
}

void stream_close(Stream *stream) {
    pthread_mutex_lock(&lock);
    stream->closed = true;
    stream->recording = NULL;
    stream->wanted = stream->submitted;
    /* It keeps its own link, so a walk that is waiting at it goes on. */
    Stream **link = &streams;
    while (*link != stream)
        link = &(*link)->next;
    if (!stream->oldest)
        *link = stream->next;
    pthread_cond_broadcast(&more_wanted);
    pthread_mutex_unlock(&lock);
}

int stream_gpu(const Stream *stream) {
    return stream->gpu;
}

void stream_submit(Stream *stream, Work *work) {
    pthread_mutex_lock(&lock);
    check_settled(stream);
    if (stream->recording) {
        APPEND(stream->recording->works, stream->recording->count, work);
    } else {
        order_with_default_stream(stream);
        Entry *entry = append(stream, work, (Mark){0});
        if (work->pinned.start)
            entry->hold = guard_hold(work->pinned, work->call);
        if (work->meets_peers)
            want(end_of(stream));
    }
    pthread_mutex_unlock(&lock);
}

void stream_await(Stream *stream, Mark mark) {
    pthread_mutex_lock(&lock);
    check_settled(stream);
    append(stream, NULL, mark);
    pthread_mutex_unlock(&lock);
}

Mark stream_mark(Stream *stream) {
    pthread_mutex_lock(&lock);
    check_settled(stream);
    if (stream == default_streams[stream->gpu])
        order_with_default_stream(stream);
    Mark mark = end_of(stream);
    pthread_mutex_unlock(&lock);
    return mark;
}

void stream_set_recording(Stream *stream, Recording *recording) {
    pthread_mutex_lock(&lock);
    check_settled(stream);
    stream->recording = recording;
    pthread_mutex_unlock(&lock);
}

Recording *stream_recording(const Stream *stream) {
    pthread_mutex_lock(&lock);
    Recording *recording = stream->recording;
    pthread_mutex_unlock(&lock);
    return recording;
}

void stream_set_unsettled(Stream *stream, Call call) {
    pthread_mutex_lock(&lock);
    stream->unsettled = call;
    pthread_mutex_unlock(&lock);
}

void mark_wait(Mark mark) {
    pthread_mutex_lock(&lock);
    reach(mark);
    retire(mark);
    pthread_mutex_unlock(&lock);
}

bool mark_poll(Mark mark) {
    struct timespec limit;
    clock_gettime(CLOCK_MONOTONIC, &limit);
    limit.tv_sec += (limit.tv_nsec + POLL_NANOSECONDS) / NANOSECONDS;
    limit.tv_nsec = (limit.tv_nsec + POLL_NANOSECONDS) % NANOSECONDS;
    pthread_mutex_lock(&lock);
    want(mark);
    while (!reached(mark) && pthread_cond_clockwait(&more_finished, &lock, CLOCK_MONOTONIC, &limit) == 0) {
    }
    bool done = reached(mark);
    if (done)
        retire(mark);
    pthread_mutex_unlock(&lock);
    return done;
}

/* The newest stream goes first: older ones tend to hold what it forgot to wait for. */
void stream_wait_for_gpu(int gpu) {
    pthread_mutex_lock(&lock);
    for (Stream *stream = streams; stream; stream = stream->next) {
        if (gpu != GPU_NONE && stream->gpu != gpu)
            continue;
        Mark mark = end_of(stream);
        reach(mark);
        retire(mark);
    }
    pthread_mutex_unlock(&lock);
}

bool mark_is_reached(Mark mark) {
    pthread_mutex_lock(&lock);
    bool done = reached(mark);
    pthread_mutex_unlock(&lock);
    return done;
}
