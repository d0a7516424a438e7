/* Graphs, as captured from one stream: a list of work whose arguments are fixed. */
#include "tests/gpusim/api/runtime.h"
#include "tests/gpusim/heap.h"
#include "tests/gpusim/machine.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

static const char GRAPH[] = "graph", EXECUTABLE[] = "executable graph";

/* An executable graph takes some of the GPU's memory. How much depends on the driver, and this is a guess. */
static uint64_t bytes_held(const Recording *recording) {
    return recording->count * 4 * KIB;
}

struct CUgraph_st {
    Handle handle;
    Recording recording;
    /* While it is being captured: */
    const Stream *stream;
    enum cudaStreamCaptureMode mode;
    pthread_t thread;
    LIST_ENTRY(CUgraph_st) link;
};

struct CUgraphExec_st {
    Handle handle;
    Recording recording;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, CUgraph_st) captures;

static bool is_on_this_gpu(cudaGraph_t capture) {
    return capture->recording.gpu == runtime_gpu() && stream_recording(capture->stream);
}

static bool binds_this_thread(cudaGraph_t capture) {
    return capture->mode == cudaStreamCaptureModeGlobal ||
           (capture->mode == cudaStreamCaptureModeThreadLocal &&
            pthread_equal(capture->thread, pthread_self()));
}

static void forbid(bool (*forbids)(cudaGraph_t)) {
    pthread_mutex_lock(&lock);
    for (cudaGraph_t capture = LIST_FIRST(&captures); capture; capture = LIST_NEXT(capture, link))
        report_unless(!forbids(capture), FAULT_USAGE, "not allowed while a stream is being captured");
    pthread_mutex_unlock(&lock);
}

void capture_forbid_any(void) {
    forbid(is_on_this_gpu);
}

void capture_forbid_strict(void) {
    forbid(binds_this_thread);
}

void capture_forbid_on(const Stream *stream) {
    report_unless(!stream_recording(stream), FAULT_USAGE, "not allowed while its stream is being captured");
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    ENTER();
    Stream *queue = stream_of(stream);
    report_unless(queue != stream_default(stream_gpu(queue)), FAULT_USAGE, "captures the default stream");
    capture_forbid_on(queue);
    cudaGraph_t graph = handle_create(sizeof *graph, GRAPH);
    graph->recording.gpu = stream_gpu(queue);
    graph->stream = queue;
    graph->mode = mode;
    graph->thread = pthread_self();
    stream_set_recording(queue, &graph->recording);
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&captures, graph, link);
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
    ENTER();
    Stream *queue = stream_of(stream);
    pthread_mutex_lock(&lock);
    cudaGraph_t graph = LIST_FIRST(&captures);
    while (graph && graph->stream != queue)
        graph = LIST_NEXT(graph, link);
    report_unless(graph, FAULT_USAGE, "the stream is not being captured");
    LIST_REMOVE(graph, link);
    pthread_mutex_unlock(&lock);
    if (graph->mode != cudaStreamCaptureModeRelaxed && !pthread_equal(graph->thread, pthread_self()))
        report(FAULT_USAGE, "another thread began the capture");
    stream_set_recording(queue, NULL);
    *pGraph = graph;
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph, unsigned long long flags) {
    ENTER();
    handle_check(graph, GRAPH);
    report_unless(flags == 0, FAULT_UNMODELLED, "the flags %#llx", flags);
    if (!machine_take_memory(graph->recording.gpu, bytes_held(&graph->recording)))
        return runtime_fail(cudaErrorMemoryAllocation);
    *pGraphExec = handle_create(sizeof **pGraphExec, EXECUTABLE);
    Recording *copy = &(*pGraphExec)->recording;
    copy->gpu = graph->recording.gpu;
    for (size_t i = 0; i < graph->recording.count; i++)
        APPEND(copy->works, copy->count, work_share(graph->recording.works[i]));
    return cudaSuccess;
}

cudaError_t cudaGraphUpload(cudaGraphExec_t graphExec, cudaStream_t stream) {
    ENTER();
    handle_check(graphExec, EXECUTABLE);
    capture_forbid_on(stream_on(stream, graphExec->recording.gpu));
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
    ENTER();
    handle_check(graphExec, EXECUTABLE);
    const Recording *recording = &graphExec->recording;
    Stream *queue = stream_on(stream, recording->gpu);
    capture_forbid_on(queue);
    for (size_t i = 0; i < recording->count; i++)
        stream_submit(queue, work_share(recording->works[i]));
    return cudaSuccess;
}

static cudaError_t release(const Recording *recording) {
    for (size_t i = 0; i < recording->count; i++)
        work_release(recording->works[i]);
    free(recording->works);
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    ENTER();
    handle_destroy(graph, GRAPH);
    return release(&graph->recording);
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
    ENTER();
    handle_destroy(graphExec, EXECUTABLE);
    machine_return_memory(graphExec->recording.gpu, bytes_held(&graphExec->recording));
    return release(&graphExec->recording);
}
