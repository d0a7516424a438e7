/* Streams. Work runs as late as it may: when the host waits for it or asks about it, when another stream
 * needs it, or when an NCCL peer does. A missing dependency therefore fails every time, and not by chance. */
#pragma once

#include "tests/gpusim/device/guard.h"

#include <stdatomic.h>

/* The head of one block from work_create(), which holds all that `run` needs. */
typedef struct Work Work;
struct Work {
    void (*run)(Work *work, int gpu);
    bool meets_peers; /* starts at once, may block, and takes memory_lock() itself */
    Pinned pinned;
    Call call;
    atomic_int references;
};

void *work_create(size_t size, void (*run)(Work *work, int gpu));
Work *work_share(Work *work);
void work_release(Work *work);

/* What a capture collects, in order. */
typedef struct {
    Work **works;
    size_t count;
    int gpu;
} Recording;

typedef struct Stream Stream;

/* All that a stream was given up to some moment. The zero Mark is always reached. */
typedef struct {
    Stream *stream;
    uint64_t count;
} Mark;

/* A blocking stream is ordered with the GPU's default stream. Streams are never freed. */
Stream *stream_create(int gpu, bool blocking);
Stream *stream_default(int gpu);
void stream_close(Stream *stream);
int stream_gpu(const Stream *stream);

/* Takes the caller's reference. */
void stream_submit(Stream *stream, Work *work);
void stream_await(Stream *stream, Mark mark);
Mark stream_mark(Stream *stream);

/* While a stream has a recording, its work goes there. */
void stream_set_recording(Stream *stream, Recording *recording);
Recording *stream_recording(const Stream *stream);

/* While `call` has a name, it may not have enqueued its work yet, and any use of the stream is reported. */
void stream_set_unsettled(Stream *stream, Call call);

/* These tell the host that work is done, which gives it back the pinned memory that the work used. */
void mark_wait(Mark mark);
bool mark_poll(Mark mark);
void stream_wait_for_gpu(int gpu); /* GPU_NONE: all of them */

/* Neither starts work nor gives memory back. */
bool mark_is_reached(Mark mark);
