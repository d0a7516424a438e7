#include "tests/gpu_check/rig.h"

#include "common/random.h"
#include "common/tensor/half.h"
#include "kernels/cpu/cpu.h"
#include "model/precision.h"
#include "tests/gpu_check/synthetic.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { TIMEOUT_SECONDS = 120 };

Error failure;

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("gpu-check: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _Exit(ERROR_RUNTIME); /* the runtime's exit handlers may wait for a stuck GPU */
}

void must_succeed(cudaError_t status, const char *call) {
    if (status != cudaSuccess)
        fail("%s: %s", call, cudaGetErrorString(status));
}

void *must_allocate(size_t count, size_t size) {
    void *memory = calloc(MAX(count, 1), size);
    if (!memory)
        fail("out of memory");
    return memory;
}

float noise(uint64_t seed, int row, int column) {
    return (float)(int8_t)random_mix(random_mix(seed, (uint64_t)row), (uint64_t)column) / 128;
}

Rig rig_open_cpu_from(Dtype native, Dtype dtype) {
    Rig rig = {.backend = cpu_backend_create("auto", synthetic_pool(), &failure),
               .dtype = dtype,
               .activations = precision_activations(dtype, native)};
    MUST(rig.backend);
    return rig;
}

Rig rig_open_gpu_from(Dtype native, int index, Dtype dtype, bool graphs) {
    Rig rig = {.plugin = cuda_plugin_load(&failure),
               .dtype = dtype,
               .activations = precision_activations(dtype, native)};
    MUST(rig.plugin);
    CudaOptions options = {
        .index = index, .activations = rig.activations, .timeout = TIMEOUT_SECONDS, .steps_repeat = graphs};
    rig.backend = rig.plugin->open(&options, &rig.facts, &failure);
    MUST(rig.backend);
    return rig;
}

Rig rig_open_cpu(Dtype dtype) {
    return rig_open_cpu_from(DTYPE_BF16, dtype);
}

Rig rig_open_gpu(int index, Dtype dtype, bool graphs) {
    return rig_open_gpu_from(DTYPE_BF16, index, dtype, graphs);
}

void rig_close(Rig *rig) {
    rig->backend->destroy(rig->backend);
    free(rig->batch.tokens);
    free(rig->batch.saves);
    free(rig->batch.sequences);
    free(rig->batch.outputs);
    free(rig->batch.page_tables);
    free(rig->batch.output_rows);
    free(rig->batch.histories);
    free(rig->batch.masks);
    free(rig->batch.biases);
}

/* ---- Batches ---- */

int rig_pages(const Rig *rig) {
    return rig->pool_pages ? rig->pool_pages
                           : rig->limits.batch.sequences * CEIL_DIV(rig->limits.context, PAGE_TOKENS);
}

void rig_reserve(Rig *rig, int rows, int sequences, int context, int vocabulary) {
    rig->limits.batch = (BatchCounts){.rows = rows, .sequences = sequences, .outputs = rows};
    rig->limits.context = context;
    rig->limits.vocabulary = vocabulary;
    rig->limits.batch.pages = rig_pages(rig) * (1 + rig->has_windows);
    rig->limits.batch.history_tokens = rig_pages(rig) * PAGE_TOKENS;
    rig->limits.batch.results = rows * (1 + MAX_TOP_LOGPROBS);
    rig->limits.batch.mask_words = sequences * mask_words(vocabulary);
    rig->limits.batch.biases = sequences * MAX_TOKEN_BIASES;
    rig->batch =
        (Batch){.tokens = must_allocate((size_t)rows, sizeof(int32_t)),
                .saves = must_allocate((size_t)rows, sizeof(int32_t)),
                .sequences = must_allocate((size_t)sequences, sizeof(BatchSequence)),
                .outputs = must_allocate((size_t)rows, sizeof(BatchOutput)),
                .page_tables = must_allocate((size_t)rig->limits.batch.pages, sizeof(int32_t)),
                .output_rows = must_allocate((size_t)rows, sizeof(int32_t)),
                .histories = must_allocate((size_t)rig->limits.batch.history_tokens, sizeof(int32_t)),
                .masks = must_allocate((size_t)rig->limits.batch.mask_words, sizeof(uint32_t)),
                .biases = must_allocate((size_t)rig->limits.batch.biases, sizeof(TokenBias))};
}

void rig_prepare(Rig *rig, int rows, int sequences, int context, int vocabulary) {
    rig_reserve(rig, rows, sequences, context, vocabulary);
    CALL(rig, prepare, &rig->limits);
}

void rig_describe(Rig *rig, const Range *positions, int sequences) {
    Batch *batch = &rig->batch;
    BatchCounts count = {.sequences = sequences, .outputs = sequences, .results = sequences};
    for (int s = 0; s < sequences; s++) {
        int end = positions[s].begin + positions[s].count;
        batch->sequences[s] = (BatchSequence){
            count.rows, positions[s].count, positions[s].begin, {count.pages, count.pages}, .slot = s};
        for (int page = 0; page < CEIL_DIV(end, PAGE_TOKENS); page++)
            batch->page_tables[count.pages++] = rig_pages(rig) - 1 - page * rig->limits.batch.sequences - s;
        if (rig->has_windows) {
            batch->sequences[s].pages[STATE_WINDOWED] = count.pages;
            for (int page = 0; page < CEIL_DIV(end, PAGE_TOKENS); page++)
                batch->page_tables[count.pages++] = page * rig->limits.batch.sequences + s;
        }
        for (int position = positions[s].begin; position < end; position++) {
            batch->saves[count.rows] = position == end - 1 ? s : NO_SLOT;
            batch->tokens[count.rows++] = (7 * position + 31 * s) % MAX(rig->limits.vocabulary, 1);
        }
        batch->output_rows[s] = count.rows - 1;
        batch->outputs[s] =
            (BatchOutput){SAMPLING_GREEDY, .position = end, .forced = -1, .result = s, .history = -1};
    }
    const int64_t large_prime = 2654435761; /* which scatters the pages, and gives none twice */
    for (int i = 0; rig->pool_pages && i < count.pages; i++)
        batch->page_tables[i] = (int32_t)(i * large_prime % rig->pool_pages);
    batch->count = count;
}

void rig_describe_decode(Rig *rig, int sequences, int position) {
    Range *positions = must_allocate((size_t)sequences, sizeof *positions);
    for (int s = 0; s < sequences; s++)
        positions[s] = (Range){position, 1};
    rig_describe(rig, positions, sequences);
    free(positions);
}

void rig_begin(Rig *rig) {
    CALL(rig, begin_step, &rig->batch);
}

void rig_end(Rig *rig) {
    CALL(rig, end_step, NULL);
}

/* ---- Tensors ---- */

Buffer *rig_buffer(Rig *rig, BufferKind kind, int rows, int columns) {
    Buffer *buffer = rig->backend->buffer_create(rig->backend, kind, rows, columns, &failure);
    MUST(buffer);
    return buffer;
}

Buffer *rig_noise(Rig *rig, BufferKind kind, int rows, int columns, uint64_t seed) {
    Buffer *buffer = rig_buffer(rig, kind, rows, columns);
    rig_fill(rig, buffer, noise, seed);
    return buffer;
}

KvCache *rig_cache(Rig *rig, int heads, int head_size) {
    /* Of the CPU's types, only fp32 has bf16's range. */
    KvShape shape = {rig->activations == DTYPE_BF16 ? DTYPE_FP32 : DTYPE_FP16, rig_pages(rig), heads,
                     head_size, STATE_PAGED};
    KvCache *cache = rig->backend->cache_create(rig->backend, &shape, &failure);
    MUST(cache);
    return cache;
}

static bool is_bf16(const Rig *rig, const Buffer *buffer) {
    return rig->activations == DTYPE_BF16 && (rig->plugin || buffer->kind != BUFFER_HALF);
}

static size_t elements_of(const Buffer *buffer) {
    return (size_t)buffer->rows * (size_t)buffer->stride;
}

/* The backend's stream does not wait for the one that cudaMemcpy uses, nor that for it. */
static void copy(const Rig *rig, void *to, const void *from, size_t bytes, enum cudaMemcpyKind direction) {
    if (!rig->plugin) {
        memcpy(to, from, bytes);
        return;
    }
    MUST_CUDA(cudaDeviceSynchronize());
    MUST_CUDA(cudaMemcpy(to, from, bytes, direction));
    MUST_CUDA(cudaDeviceSynchronize());
}

void rig_fill(Rig *rig, Buffer *buffer, float (*value)(uint64_t, int, int), uint64_t seed) {
    void *raw = must_allocate(elements_of(buffer), buffer->element_size);
    for (int row = 0; row < buffer->rows; row++) {
        for (int column = 0; column < buffer->columns; column++) {
            size_t i = (size_t)row * (size_t)buffer->stride + (size_t)column;
            float x = value(seed, row, column);
            if (buffer->element_size == sizeof(double))
                ((double *)raw)[i] = x;
            else if (buffer->element_size == sizeof(float))
                ((float *)raw)[i] = x;
            else
                ((uint16_t *)raw)[i] = is_bf16(rig, buffer) ? bf16_from_float(x) : fp16_from_float(x);
        }
    }
    copy(rig, buffer->data, raw, elements_of(buffer) * buffer->element_size, cudaMemcpyHostToDevice);
    free(raw);
}

float *rig_read(Rig *rig, const Buffer *buffer) {
    size_t count = elements_of(buffer), size = buffer->element_size;
    void *raw = must_allocate(count, size);
    float *values = must_allocate(count, sizeof *values);
    copy(rig, raw, buffer->data, count * size, cudaMemcpyDeviceToHost);
    for (size_t i = 0; i < count; i++)
        values[i] = size == sizeof(double)  ? (float)((double *)raw)[i]
                    : size == sizeof(float) ? ((float *)raw)[i]
                    : is_bf16(rig, buffer)  ? bf16_to_float(((uint16_t *)raw)[i])
                                            : fp16_to_float(((uint16_t *)raw)[i]);
    free(raw);
    return values;
}
