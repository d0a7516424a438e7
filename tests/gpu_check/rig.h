/* Drives either backend through the same calls. Any failure ends the process, with its message. */
#pragma once

#include "kernels/cuda/plugin.h"

#include <cuda_runtime_api.h>

extern Error failure;

_Noreturn void fail(const char *format, ...) PRINTF_LIKE(1);

/* For a call that was given `&failure`. */
#define MUST(call) ((call) ? (void)0 : fail("%s", failure.message))
#define CALL(rig, function, ...) MUST((rig)->backend->function((rig)->backend, __VA_ARGS__, &failure))
#define MUST_CUDA(call) must_succeed(call, #call)
void must_succeed(cudaError_t status, const char *call);

/* Zeroed. */
void *must_allocate(size_t count, size_t size);

/* Between -1 and 1, and exact in every type. */
float noise(uint64_t seed, int row, int column);

typedef struct {
    Backend *backend;
    const CudaPlugin *plugin; /* NULL on the CPU */
    CudaFacts facts;
    Dtype dtype;
    Dtype activations; /* on the GPU. A rig on the CPU knows them too, for its tolerances */
    StepLimits limits; /* set `experts` and `widest_entry` before preparing, if there are any */
    bool has_windows;  /* set it before reserving room, to give windows their own page tables */
    int pool_pages; /* set it before reserving room, for a cache that is not as large as the limits allow */
    Batch batch;
} Rig;

/* `native` is the 16-bit type that a quantized model was made in. With `graphs`, all decode steps of as many
 * rows must make the same calls. */
Rig rig_open_cpu_from(Dtype native, Dtype dtype);
Rig rig_open_gpu_from(Dtype native, int index, Dtype dtype, bool graphs);

/* The same, for a model that was made in bf16, as most are. */
Rig rig_open_cpu(Dtype dtype);
Rig rig_open_gpu(int index, Dtype dtype, bool graphs);
void rig_close(Rig *rig);

/* Makes room for batches within these limits, and nothing else. */
void rig_reserve(Rig *rig, int rows, int sequences, int context, int vocabulary);

/* The same, and prepares the backend. */
void rig_prepare(Rig *rig, int rows, int sequences, int context, int vocabulary);

/* That a cache needs, once room is reserved. */
int rig_pages(const Rig *rig);

/* Makes the batch from each sequence's new positions. A sequence keeps its pages, which are not adjacent,
 * from batch to batch, and its slot. With `pool_pages`, each batch is dealt its pages anew. Its last row is a
 * greedy output. */
void rig_describe(Rig *rig, const Range *positions, int sequences);

/* A batch of sequences that each have one token, at `position`. */
void rig_describe_decode(Rig *rig, int sequences, int position);

void rig_begin(Rig *rig);
void rig_end(Rig *rig);

Buffer *rig_buffer(Rig *rig, BufferKind kind, int rows, int columns);
Buffer *rig_noise(Rig *rig, BufferKind kind, int rows, int columns, uint64_t seed);
KvCache *rig_cache(Rig *rig, int heads, int head_size);

/* Between steps: sets every element to `value(seed, row, column)`. */
void rig_fill(Rig *rig, Buffer *buffer, float (*value)(uint64_t, int, int), uint64_t seed);

/* Between steps: the buffer as [rows][stride], for the caller to free. */
float *rig_read(Rig *rig, const Buffer *buffer);
