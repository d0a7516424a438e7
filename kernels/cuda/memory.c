/* Tensors on the GPU, and the way there. Each has an allocation of its own, so tools can see an overrun. */
#include "common/file.h"
#include "kernels/cuda/state.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { UPLOAD_BYTES = 2 * UPLOAD_MAX_ITEM, UPLOAD_ALIGNMENT = 16 };

struct Allocation {
    Allocation *next;
    MemoryKind kind;
    void *data;
};

static bool allocate_on_device(Cuda *cuda, size_t bytes, void **out, Error *err) {
    char doing[64];
    snprintf(doing, sizeof doing, "allocating %s", size_text(bytes).text);
    return cuda_ok(cuda, cudaMalloc(out, bytes), doing, err) &&
           cuda_ok(cuda, cudaMemsetAsync(*out, 0, bytes, cuda->queue.stream), doing, err);
}

static bool allocate_pinned(size_t bytes, void **out, Error *err) {
    cudaError_t status = cudaMallocHost(out, bytes);
    return status == cudaSuccess || error_runtime(err, "cannot pin %s of the host's memory: %s",
                                                  size_text(bytes).text, cudaGetErrorString(status));
}

void *cuda_allocate(Cuda *cuda, MemoryKind kind, size_t bytes, Error *err) {
    Allocation *allocation = calloc(1, sizeof *allocation);
    if (!allocation) {
        error_no_memory(err);
        return NULL;
    }
    *allocation = (Allocation){.next = cuda->allocations, .kind = kind};
    cuda->allocations = allocation;
    bytes = MAX(bytes, 1);
    if (kind == MEMORY_HOST)
        allocation->data = calloc(1, bytes);
    bool ok = kind == MEMORY_DEVICE   ? allocate_on_device(cuda, bytes, &allocation->data, err)
              : kind == MEMORY_PINNED ? allocate_pinned(bytes, &allocation->data, err)
                                      : allocation->data || error_no_memory(err);
    return ok ? allocation->data : NULL;
}

/* The GPU copies one part of the buffer while the next is filled. It is waited for only when all is used. */
bool cuda_upload(Cuda *cuda, const Upload *upload, Error *err) {
    const char *doing = "copying weights";
    size_t size = upload->item_bytes;
    if (!cuda_ok(cuda, cudaSetDevice(cuda->options.index), doing, err))
        return false;
    for (size_t done = 0, count; done < upload->items; done += count) {
        if (cuda->upload_used + size > UPLOAD_BYTES) {
            if (!cuda_wait(cuda, doing, err))
                return false;
            cuda->upload_used = 0;
        }
        count = MIN(upload->items - done, MIN(UPLOAD_BYTES - cuda->upload_used, UPLOAD_BYTES / 2) / size);
        char *pinned = cuda->upload + cuda->upload_used, *to = (char *)upload->to + done * size;
        cuda->upload_used += ROUND_UP(count * size, UPLOAD_ALIGNMENT);
        if (!upload->fill(upload->context, done, count, pinned, err) ||
            !cuda_ok(cuda,
                     cudaMemcpyAsync(to, pinned, count * size, cudaMemcpyHostToDevice, cuda->queue.stream),
                     doing, err))
            return false;
    }
    return true;
}

bool cuda_fill_bytes(const void *from, size_t first, size_t count, void *out, Error *err) {
    (void)err;
    memcpy(out, (const char *)from + first, count);
    return true;
}

bool cuda_upload_bytes(Cuda *cuda, void *to, const void *from, size_t bytes, Error *err) {
    pthread_mutex_lock(&cuda->upload_lock);
    bool ok = cuda_upload(cuda, &(Upload){to, bytes, 1, cuda_fill_bytes, from}, err);
    pthread_mutex_unlock(&cuda->upload_lock);
    return ok;
}

Dtype cuda_buffer_dtype(const Cuda *cuda, BufferKind kind) {
    return kind == BUFFER_ACTIVATION || kind == BUFFER_HALF ? cuda->options.activations : DTYPE_FP32;
}

Rows cuda_rows(const Cuda *cuda, const Buffer *buffer) {
    return buffer
               ? (Rows){buffer->data, cuda_buffer_dtype(cuda, buffer->kind), buffer->columns, buffer->stride}
               : (Rows){0};
}

Rows rows_skip(Rows from, int rows, int columns) {
    size_t elements = (size_t)rows * (size_t)from.stride + (size_t)columns;
    from.data = (char *)from.data + elements * dtype_size(from.dtype);
    from.columns -= columns;
    return from;
}

static Buffer *buffer_create(Backend *backend, BufferKind kind, int rows, int columns, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    Buffer *buffer = cuda_allocate(cuda, MEMORY_HOST, sizeof *buffer, err);
    if (!buffer)
        return NULL;
    *buffer = (Buffer){.kind = kind,
                       .rows = rows,
                       .columns = columns,
                       .stride = ROUND_UP(columns, PANEL_ROWS),
                       .element_size = dtype_size(cuda_buffer_dtype(cuda, kind))};
    buffer->data =
        cuda_allocate(cuda, MEMORY_DEVICE, (size_t)rows * (size_t)buffer->stride * buffer->element_size, err);
    return buffer->data ? buffer : NULL;
}

static bool buffer_write(Backend *backend, Buffer *buffer, int row, Range columns, const float *values,
                         Error *err) {
    Cuda *cuda = (Cuda *)backend;
    return cuda_upload_bytes(cuda, rows_skip(cuda_rows(cuda, buffer), row, columns.begin).data, values,
                             (size_t)columns.count * sizeof *values, err);
}

static KvCache *cache_create(Backend *backend, const KvShape *shape, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    KvCache *cache = cuda_allocate(cuda, MEMORY_HOST, sizeof *cache, err);
    if (!cache)
        return NULL;
    PagedCache *paged = &cache->paged;
    *paged = (PagedCache){NULL, shape->heads, shape->head_size, ROUND_UP(shape->head_size, PANEL_ROWS),
                          shape->kind};
    size_t head_bytes = 2 * PAGE_TOKENS * (size_t)paged->stride * sizeof *paged->data;
    paged->data =
        cuda_allocate(cuda, MEMORY_DEVICE, (size_t)shape->pages * (size_t)shape->heads * head_bytes, err);
    return paged->data ? cache : NULL;
}

bool cuda_open_memory(Cuda *cuda, Error *err) {
    cuda->table.buffer_create = buffer_create;
    cuda->table.buffer_write = buffer_write;
    cuda->table.matrix_create = cuda_matrix_create;
    cuda->table.group_create = cuda_group_create;
    cuda->table.matrix_write = cuda_matrix_write;
    cuda->table.cache_create = cache_create;
    cuda->upload = cuda_allocate(cuda, MEMORY_PINNED, UPLOAD_BYTES, err);
    if (cuda->upload)
        cuda->staging = cuda_allocate(cuda, MEMORY_DEVICE, STAGING_BYTES, err);
    return cuda->staging;
}

void cuda_close_memory(Cuda *cuda) {
    for (Allocation *allocation = cuda->allocations, *next; allocation; allocation = next) {
        next = allocation->next;
        if (allocation->kind == MEMORY_HOST)
            free(allocation->data);
        else if (allocation->data)
            (allocation->kind == MEMORY_DEVICE ? cudaFree : cudaFreeHost)(allocation->data);
        free(allocation);
    }
}
