/* Allocations, copies and fills. Each returns as early as the runtime's manual allows it to. */
#include "tests/gpusim/api/runtime.h"
#include "tests/gpusim/device/memory.h"

#include <string.h>

static cudaError_t allocate(void **out, int gpu, size_t size) {
    capture_forbid_strict();
    Allocation *allocation = size ? memory_allocate(gpu, size) : NULL;
    *out = allocation ? allocation->start : NULL;
    return allocation || !size ? cudaSuccess : runtime_fail(cudaErrorMemoryAllocation);
}

static cudaError_t release(void *start, bool pinned) {
    if (!start)
        return cudaSuccess;
    capture_forbid_strict();
    Allocation *allocation = memory_near((uintptr_t)start);
    if (!allocation || allocation->start != start || (allocation->gpu == GPU_NONE) != pinned)
        report(FAULT_USAGE, "%p does not come from %s", start, pinned ? "cudaMallocHost" : "cudaMalloc");
    report_unless(allocation->usable, FAULT_USAGE, "the memory from %s is freed twice",
                  call_describe(allocation->made_by).text);
    stream_wait_for_gpu(allocation->gpu);
    memory_free(allocation);
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
    ENTER();
    return allocate(devPtr, runtime_gpu(), size);
}

cudaError_t cudaMallocHost(void **ptr, size_t size) {
    ENTER();
    return allocate(ptr, GPU_NONE, size);
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned flags) {
    ENTER();
    report_unless(flags == cudaHostAllocDefault, FAULT_UNMODELLED, "the flags %#x", flags);
    return allocate(pHost, GPU_NONE, size);
}

cudaError_t cudaFree(void *devPtr) {
    ENTER();
    return release(devPtr, false);
}

cudaError_t cudaFreeHost(void *ptr) {
    ENTER();
    return release(ptr, true);
}

/* ---- Copies ---- */

typedef enum { SIDE_PAGEABLE, SIDE_PINNED, SIDE_DEVICE } Side;

typedef struct {
    Work work;
    uint8_t *to;
    const uint8_t *from;
    size_t size;
    Side target, source;
    uint8_t staged[]; /* a pageable source, as it was during the call */
} Transfer;

static Side side_of(const void *address, size_t size, int gpu) {
    if (!memory_near((uintptr_t)address))
        return SIDE_PAGEABLE;
    return memory_locate(gpu, (uintptr_t)address, size)->gpu == GPU_NONE ? SIDE_PINNED : SIDE_DEVICE;
}

static void run_transfer(Work *work, int gpu) {
    const Transfer *copy = (Transfer *)work;
    const void *from =
        copy->source == SIDE_PAGEABLE ? copy->staged : memory_read(gpu, copy->from, copy->size);
    memcpy(copy->target == SIDE_PAGEABLE ? copy->to : memory_upload(gpu, copy->to, copy->size), from,
           copy->size);
}

static void check_direction(enum cudaMemcpyKind kind, Side target, Side source) {
    report_unless(target == SIDE_DEVICE || source == SIDE_DEVICE, FAULT_UNMODELLED, "a copy within the host");
    enum cudaMemcpyKind actual = source != SIDE_DEVICE   ? cudaMemcpyHostToDevice
                                 : target != SIDE_DEVICE ? cudaMemcpyDeviceToHost
                                                         : cudaMemcpyDeviceToDevice;
    report_unless(kind == actual || kind == cudaMemcpyDefault, FAULT_USAGE,
                  "the direction does not match the pointers");
}

static cudaError_t transfer(void *to, const void *from, size_t size, enum cudaMemcpyKind kind, Stream *stream,
                            bool synchronous) {
    if (size == 0)
        return cudaSuccess;
    Side target = side_of(to, size, stream_gpu(stream)), source = side_of(from, size, stream_gpu(stream));
    check_direction(kind, target, source);
    report_unless(!memory_overlaps(to, size, from, size), FAULT_USAGE, "the source and the target overlap");
    if (stream_recording(stream) && (target == SIDE_PAGEABLE || source == SIDE_PAGEABLE))
        report(FAULT_UNMODELLED, "a copy of pageable memory in a graph");
    if (synchronous && source == SIDE_PAGEABLE)
        stream_synchronize(stream);

    size_t staged = source == SIDE_PAGEABLE ? size : 0;
    Transfer *copy = work_create(sizeof *copy + staged, run_transfer);
    copy->to = to, copy->from = from, copy->size = size, copy->target = target, copy->source = source;
    memcpy(copy->staged, from, staged);
    if (source == SIDE_PINNED || target == SIDE_PINNED)
        copy->work.pinned = (Pinned){target == SIDE_PINNED ? to : (void *)from, size, target == SIDE_PINNED};
    stream_submit(stream, &copy->work);
    if (target == SIDE_PAGEABLE || (synchronous && (source == SIDE_PINNED || target == SIDE_PINNED)))
        stream_synchronize(stream);
    return cudaSuccess;
}

cudaError_t cudaMemcpy(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind) {
    ENTER();
    capture_forbid_strict();
    return transfer(dst, src, count, kind, stream_of(NULL), true);
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    ENTER();
    return transfer(dst, src, count, kind, stream_of(stream), false);
}

/* ---- Fills ---- */

typedef struct {
    Work work;
    void *to;
    size_t size;
    uint8_t value;
} Fill;

static void run_fill(Work *work, int gpu) {
    const Fill *fill = (Fill *)work;
    memory_fill(gpu, fill->to, fill->size, fill->value);
}

static cudaError_t queue_fill(void *to, int value, size_t size, Stream *stream) {
    if (size == 0)
        return cudaSuccess;
    if (memory_locate(stream_gpu(stream), (uintptr_t)to, size)->gpu == GPU_NONE)
        report(FAULT_UNMODELLED, "a fill of pinned memory");
    Fill *fill = work_create(sizeof *fill, run_fill);
    fill->to = to, fill->size = size, fill->value = (uint8_t)value;
    stream_submit(stream, &fill->work);
    return cudaSuccess;
}

cudaError_t cudaMemset(void *devPtr, int value, size_t count) {
    ENTER();
    return queue_fill(devPtr, value, count, stream_of(NULL));
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
    ENTER();
    return queue_fill(devPtr, value, count, stream_of(stream));
}
