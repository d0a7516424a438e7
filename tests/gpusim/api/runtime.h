/* What the stand-ins for cudart, cuBLAS and NCCL share. A call returns an error status only for what a
 * correct program can meet: no GPU, no room, a dead peer. A mistake of the program's own is a diagnostic. */
#pragma once

#include "tests/gpusim/device/stream.h"

#include <cuda_runtime_api.h>

#define THIS_CALL ((Call){__func__, __builtin_return_address(0)})

/* Begins every call that needs a GPU. False if none is visible. */
bool runtime_enter(Call call);

/* Adds a line to the file of --calls. */
void runtime_list_call(const char *name);

#define ENTER_OR_RETURN(status)        \
    do {                               \
        if (!runtime_enter(THIS_CALL)) \
            return status;             \
    } while (0)
#define ENTER() ENTER_OR_RETURN(runtime_fail(cudaErrorNoDevice))

/* Keeps the status for cudaGetLastError, and returns it. */
cudaError_t runtime_fail(cudaError_t status);

/* The machine's number for this thread's GPU. */
int runtime_gpu(void);

/* The head of whatever the program holds a pointer to. These are never freed, so a stale one is recognized.
 */
typedef struct {
    const char *kind; /* NULL once destroyed */
} Handle;

void *handle_create(size_t size, const char *kind);
void handle_check(const void *handle, const char *kind);
void handle_destroy(void *handle, const char *kind);

Stream *stream_of(cudaStream_t handle);

/* For work that must be queued on a stream of `gpu`. */
Stream *stream_on(cudaStream_t handle, int gpu);

/* These report a call that a capture forbids: one of this stream, one of any stream of the thread's GPU, or
 * one that is not relaxed. */
void capture_forbid_on(const Stream *stream);
void capture_forbid_any(void);
void capture_forbid_strict(void);

/* A dead NCCL peer keeps this from returning, as it would on a GPU. */
void stream_synchronize(Stream *stream);
