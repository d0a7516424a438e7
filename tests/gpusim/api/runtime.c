/* Devices, errors and handles. */
#include "tests/gpusim/api/runtime.h"

#include "tests/gpusim/device/journal.h"
#include "tests/gpusim/heap.h"
#include "tests/gpusim/machine.h"
#include "tests/gpusim/ptx/kernel.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int visible[MAX_GPUS], visible_count;
static bool forked;
static FILE *calls;
static _Thread_local int current_device;
static _Thread_local cudaError_t last_error;

/* The list ends at its first entry that names no GPU, and is void if it names one twice. */
static void list_visible(const char *list, int gpus) {
    unsigned seen = 0;
    while (!list && visible_count < gpus) {
        visible[visible_count] = visible_count;
        visible_count++;
    }
    for (char *end; list; list = *end == ',' ? end + 1 : NULL) {
        report_unless(*list != 'G' && *list != 'M', FAULT_UNMODELLED, "a UUID in CUDA_VISIBLE_DEVICES");
        long gpu = strtol(list, &end, 10);
        if (end == list || gpu < 0 || gpu >= gpus)
            return;
        if (seen >> gpu & 1) {
            visible_count = 0;
            return;
        }
        seen |= 1u << gpu;
        visible[visible_count++] = (int)gpu;
    }
}

static void note_fork(void) {
    forked = true;
}

static FILE *open_own_file(const char *folder) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%d", folder, getpid());
    FILE *file = fopen(path, "we");
    report_unless(file, FAULT_SIMULATOR, "cannot write %s", path);
    setlinebuf(file);
    return file;
}

static void start(void) {
    machine_join();
    if (machine_find()->settings.calls[0])
        calls = open_own_file(machine_find()->settings.calls);
    if (machine_find()->settings.counts[0])
        journal_open(open_own_file(machine_find()->settings.counts));
    list_visible(getenv("CUDA_VISIBLE_DEVICES"), machine_find()->settings.gpus);
    guard_install();
    pthread_atfork(NULL, NULL, note_fork);
}

void runtime_list_call(const char *name) {
    if (calls)
        fprintf(calls, "%s\n", name);
}

bool runtime_enter(Call call) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    report_set_call(call);
    report_unless(!forked, FAULT_USAGE, "CUDA was started before this process was forked");
    pthread_once(&once, start);
    runtime_list_call(call.name);
    guard_admit_thread();
    return visible_count > 0;
}

cudaError_t runtime_fail(cudaError_t status) {
    return last_error = status;
}

int runtime_gpu(void) {
    return visible[current_device];
}

/* ---- Handles ---- */

void *handle_create(size_t size, const char *kind) {
    Handle *handle = heap_allocate(size);
    handle->kind = kind;
    return handle;
}

void handle_check(const void *handle, const char *kind) {
    if (!handle || ((const Handle *)handle)->kind != kind)
        report(FAULT_USAGE, "the %s was never created, or has been destroyed", kind);
}

void handle_destroy(void *handle, const char *kind) {
    handle_check(handle, kind);
    ((Handle *)handle)->kind = NULL;
}

/* ---- Devices ---- */

cudaError_t cudaGetDeviceCount(int *count) {
    *count = 0;
    ENTER();
    *count = visible_count;
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *version) {
    return cudaRuntimeGetVersion(version);
}

cudaError_t cudaSetDevice(int device) {
    ENTER();
    if (device < 0 || device >= visible_count)
        return runtime_fail(cudaErrorInvalidDevice);
    current_device = device;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device) {
    ENTER();
    *device = current_device;
    return cudaSuccess;
}

/* By default the limits are an A100's. The cache is small, so that a benchmark that must overflow it is
 * short. */
cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device) {
    ENTER();
    if (device < 0 || device >= visible_count)
        return runtime_fail(cudaErrorInvalidDevice);
    const MachineSettings *settings = &machine_find()->settings;
    *prop = (struct cudaDeviceProp){.name = "Simulated GPU",
                                    .major = 8,
                                    .totalGlobalMem = settings->memory,
                                    .multiProcessorCount = settings->multiprocessors,
                                    .warpSize = LANES,
                                    .maxThreadsPerBlock = MAX_THREADS,
                                    .sharedMemPerBlock = USUAL_SHARED_BYTES,
                                    .sharedMemPerBlockOptin = (size_t)settings->shared_kib * KIB,
                                    .l2CacheSize = 64 * KIB,
                                    .pciBusID = visible[device] + 1,
                                    .unifiedAddressing = 1};
    snprintf(prop->uuid.bytes, sizeof prop->uuid.bytes, "gpusim %hhu", (unsigned char)visible[device]);
    return cudaSuccess;
}

/* A bus of one byte at 1 MHz, which no one will take for a real GPU's. */
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device) {
    ENTER();
    if (device < 0 || device >= visible_count)
        return runtime_fail(cudaErrorInvalidDevice);
    switch (attr) {
    case cudaDevAttrMemoryClockRate: *value = 1000; break;
    case cudaDevAttrGlobalMemoryBusWidth: *value = 8; break;
    default: report(FAULT_UNMODELLED, "attribute %d", attr);
    }
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    ENTER();
    *free = machine_free_memory(runtime_gpu());
    *total = machine_find()->settings.memory;
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize(void) {
    ENTER();
    capture_forbid_any();
    stream_wait_for_gpu(runtime_gpu());
    return cudaSuccess;
}

/* ---- Errors ---- */

cudaError_t cudaGetLastError(void) {
    cudaError_t status = last_error;
    last_error = cudaSuccess;
    return status;
}

typedef struct {
    cudaError_t status;
    const char *name, *words;
} Status;

static const Status *find_status(cudaError_t status) {
#define STATUS(name, words) \
    { name, #name, words }
    static const Status STATUSES[] = {
        STATUS(cudaSuccess, "no error"),
        STATUS(cudaErrorInvalidValue, "invalid argument"),
        STATUS(cudaErrorMemoryAllocation, "out of memory"),
        STATUS(cudaErrorNoDevice, "no CUDA-capable device is detected"),
        STATUS(cudaErrorInvalidDevice, "invalid device ordinal"),
        STATUS(cudaErrorNotReady, "device not ready"),
        STATUS(cudaErrorUnknown, "unknown error"),
    };
    const Status *found = STATUSES;
    while (found->status != status && found->status != cudaErrorUnknown)
        found++;
    return found;
}

const char *cudaGetErrorName(cudaError_t error) {
    return find_status(error)->name;
}

const char *cudaGetErrorString(cudaError_t error) {
    return find_status(error)->words;
}
