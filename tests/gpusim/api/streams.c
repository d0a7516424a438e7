/* Streams and events. */
#include "common/clock.h"
#include "tests/gpusim/api/runtime.h"

static const char STREAM[] = "stream", EVENT[] = "event";

struct CUstream_st {
    Handle handle;
    Stream *stream;
};

Stream *stream_of(cudaStream_t handle) {
    if (!handle || handle == cudaStreamLegacy)
        return stream_default(runtime_gpu());
    report_unless(handle != cudaStreamPerThread, FAULT_UNMODELLED, "cudaStreamPerThread");
    handle_check(handle, STREAM);
    return handle->stream;
}

Stream *stream_on(cudaStream_t handle, int gpu) {
    Stream *stream = stream_of(handle);
    if (stream_gpu(stream) != gpu)
        report(FAULT_USAGE, "work for GPU %d is given to a stream of GPU %d", gpu, stream_gpu(stream));
    return stream;
}

static Mark end_of(Stream *stream) {
    capture_forbid_on(stream);
    return stream_mark(stream);
}

void stream_synchronize(Stream *stream) {
    mark_wait(end_of(stream));
}

static cudaError_t create_stream(cudaStream_t *out, unsigned flags) {
    report_unless(flags <= cudaStreamNonBlocking, FAULT_UNMODELLED, "the flags %#x", flags);
    *out = handle_create(sizeof **out, STREAM);
    (*out)->stream = stream_create(runtime_gpu(), flags != cudaStreamNonBlocking);
    return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t *pStream) {
    ENTER();
    return create_stream(pStream, cudaStreamDefault);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags) {
    ENTER();
    return create_stream(pStream, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    ENTER();
    handle_destroy(stream, STREAM);
    stream_close(stream->stream);
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    ENTER();
    stream_synchronize(stream_of(stream));
    return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    ENTER();
    return mark_poll(end_of(stream_of(stream))) ? cudaSuccess : cudaErrorNotReady;
}

/* ---- Events ---- */

/* Reads the host's clock, so times between events are the simulator's own. */
typedef struct {
    Work work;
    double seconds;
} Stamp;

struct CUevent_st {
    Handle handle;
    int gpu;
    bool timed;
    Mark mark;
    Work *stamp; /* NULL until it is recorded */
};

static void run_stamp(Work *work, int gpu) {
    (void)gpu;
    ((Stamp *)work)->seconds = clock_seconds();
}

static cudaError_t create_event(cudaEvent_t *out, unsigned flags) {
    if (flags & ~(unsigned)(cudaEventBlockingSync | cudaEventDisableTiming))
        report(FAULT_UNMODELLED, "the flags %#x", flags);
    *out = handle_create(sizeof **out, EVENT);
    (*out)->gpu = runtime_gpu();
    (*out)->timed = !(flags & cudaEventDisableTiming);
    return cudaSuccess;
}

static Mark mark_of(cudaEvent_t event) {
    handle_check(event, EVENT);
    return event->mark;
}

static Stream *uncaptured(Stream *stream) {
    report_unless(!stream_recording(stream), FAULT_UNMODELLED, "an event in a graph");
    return stream;
}

cudaError_t cudaEventCreate(cudaEvent_t *event) {
    ENTER();
    return create_event(event, cudaEventDefault);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    ENTER();
    return create_event(event, flags);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    ENTER();
    handle_destroy(event, EVENT);
    work_release(event->stamp);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    ENTER();
    handle_check(event, EVENT);
    Stream *queue = uncaptured(stream_on(stream, event->gpu));
    work_release(event->stamp);
    event->stamp = work_create(sizeof(Stamp), run_stamp);
    stream_submit(queue, work_share(event->stamp));
    event->mark = stream_mark(queue);
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    ENTER();
    report_unless(flags == cudaEventWaitDefault, FAULT_UNMODELLED, "the flags %#x", flags);
    stream_await(uncaptured(stream_of(stream)), mark_of(event));
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    ENTER();
    mark_wait(mark_of(event));
    return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    ENTER();
    return mark_poll(mark_of(event)) ? cudaSuccess : cudaErrorNotReady;
}

static double time_of(cudaEvent_t event) {
    bool reached = mark_is_reached(mark_of(event));
    report_unless(event->timed && event->stamp, FAULT_USAGE, "an event is not timed, or was never recorded");
    report_unless(reached, FAULT_USAGE, "an event has not been waited for");
    return ((const Stamp *)event->stamp)->seconds;
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
    ENTER();
    *ms = (float)((time_of(end) - time_of(start)) * 1e3);
    return cudaSuccess;
}
