#include "common/file.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/matrix.h"
#include "kernels/cpu/state.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#define HUGE_PAGE (2 * MIB)

struct Allocation {
    Allocation *next;
};

static char *align_up(void *pointer, size_t alignment) {
    return (char *)pointer + (alignment - (uintptr_t)pointer % alignment) % alignment;
}

/* Zeroed, aligned to a cache line, and freed with the backend. Large pages cost nothing until touched. */
static void *allocate(Cpu *cpu, size_t count, size_t size, Error *err) {
    size_t bytes;
    bool fits = !__builtin_mul_overflow(count, size, &bytes) && bytes < SIZE_MAX / 2;
    Allocation *allocation = fits ? calloc(1, sizeof *allocation + CACHE_LINE + bytes) : NULL;
    if (!allocation) {
        error_runtime(err, "out of memory: the system refused %s more", size_text(bytes).text);
        return NULL;
    }
    allocation->next = cpu->allocations;
    cpu->allocations = allocation;
    return align_up(allocation + 1, CACHE_LINE);
}

static bool allocate_rows(Cpu *cpu, BufferKind kind, int rows, int columns, Buffer *out, Error *err) {
    *out = (Buffer){.kind = kind,
                    .rows = rows,
                    .columns = columns,
                    .stride = ROUND_UP(columns, PANEL_ROWS),
                    .element_size = kind == BUFFER_PARTIAL ? sizeof(double)
                                    : kind == BUFFER_HALF  ? sizeof(uint16_t)
                                                           : sizeof(float)};
    out->data = allocate(cpu, (size_t)rows * (size_t)out->stride, out->element_size, err);
    return out->data;
}

static Buffer *buffer_create(Backend *backend, BufferKind kind, int rows, int columns, Error *err) {
    Cpu *cpu = (Cpu *)backend;
    Buffer *buffer = allocate(cpu, 1, sizeof *buffer, err);
    return buffer && allocate_rows(cpu, kind, rows, columns, buffer, err) ? buffer : NULL;
}

static bool buffer_write(Backend *backend, Buffer *buffer, int row, Range columns, const float *values,
                         Error *err) {
    (void)backend, (void)err;
    memcpy(buffer_floats(buffer, row) + columns.begin, values, (size_t)columns.count * sizeof *values);
    return true;
}

static void touch_huge_page(void *first, int page, int thread) {
    (void)thread;
    ((volatile char *)first)[(size_t)page * HUGE_PAGE] = 0;
}

/* Fewer faults while loading. It is only advice, so a refusal does not matter. Threads that fault on the same
 * huge page each clear one, so the pages are dealt out and touched first. */
static void prefer_huge_pages(Cpu *cpu, char *data, size_t size) {
    char *begin = align_up(data, HUGE_PAGE);
    size_t skipped = (size_t)(begin - data), pages = size > skipped ? (size - skipped) / HUGE_PAGE : 0;
    if (pages > 0 && madvise(begin, pages * HUGE_PAGE, MADV_HUGEPAGE) == 0)
        pool_run(cpu->pool, (int)pages, touch_huge_page, begin);
}

/* All of a matrix but its data. */
static Matrix *describe_matrix(Cpu *cpu, const MatrixShape *shape, Error *err) {
    Matrix *matrix = allocate(cpu, 1, sizeof *matrix, err);
    Segment *segments = matrix ? allocate(cpu, (size_t)matrix_segments(shape), sizeof *segments, err) : NULL;
    size_t scattered = shape->scattered_groups ? (size_t)shape->columns : 0;
    int32_t *column_groups = segments ? allocate(cpu, scattered, sizeof *column_groups, err) : NULL;
    if (!column_groups)
        return NULL;
    matrix_lay_out(matrix, shape, segments, column_groups);
    if (matrix_quantizes_input(matrix))
        cpu->most_groups = MAX(cpu->most_groups, matrix->group_count);
    return matrix;
}

static size_t data_bytes(const Matrix *matrix) {
    return ROUND_UP((size_t)matrix->panels * matrix->panel_bytes, CACHE_LINE);
}

/* One allocation, since an expert is often smaller than a huge page. */
static bool allocate_data(Cpu *cpu, Matrix *const *matrices, int count, Error *err) {
    size_t bytes = 0;
    for (int i = 0; i < count; i++)
        bytes += data_bytes(matrices[i]);
    char *data = allocate(cpu, 1, bytes, err);
    if (!data)
        return false;
    prefer_huge_pages(cpu, data, bytes);
    for (int i = 0; i < count; data += data_bytes(matrices[i++]))
        matrices[i]->data = data;
    return true;
}

static Matrix *matrix_create(Backend *backend, const MatrixShape *shape, Error *err) {
    Cpu *cpu = (Cpu *)backend;
    Matrix *matrix = describe_matrix(cpu, shape, err);
    return matrix && allocate_data(cpu, &matrix, 1, err) ? matrix : NULL;
}

static MatrixGroup *group_create(Backend *backend, const MatrixShape *shapes, int count, Error *err) {
    Cpu *cpu = (Cpu *)backend;
    MatrixGroup *group = allocate(cpu, 1, sizeof *group, err);
    Matrix **members = group ? allocate(cpu, (size_t)count, sizeof(Matrix *), err) : NULL;
    if (!members)
        return NULL;
    for (int i = 0; i < count; i++) {
        members[i] = describe_matrix(cpu, &shapes[i], err);
        if (!members[i])
            return NULL;
        if (shapes[i].unit > 0 && matrix_quantizes_input(members[i]))
            cpu->experts.most_groups = MAX(cpu->experts.most_groups, members[i]->group_count);
    }
    *group = (MatrixGroup){.count = count, .members = members};
    return allocate_data(cpu, members, count, err) ? group : NULL;
}

static bool matrix_write(Backend *backend, Matrix *matrix, const WeightBlock *block, Error *err) {
    (void)backend, (void)err;
    matrix_pack(matrix, block);
    return true;
}

static KvCache *cache_create(Backend *backend, const KvShape *shape, Error *err) {
    Cpu *cpu = (Cpu *)backend;
    KvCache *cache = allocate(cpu, 1, sizeof *cache, err);
    if (!cache)
        return NULL;
    size_t channel_bytes = PAGE_TOKENS * dtype_size(shape->dtype);
    cache->shape = *shape;
    cache->key_bytes = (size_t)shape->head_size * channel_bytes;
    cache->head_bytes = cache->key_bytes + (size_t)ROUND_UP(shape->head_size, LANES) * channel_bytes;
    cache->data = allocate(cpu, (size_t)shape->pages * (size_t)shape->heads, cache->head_bytes, err);
    return cache->data ? cache : NULL;
}

#define ALLOCATE(array, count) ((array) = allocate(cpu, (size_t)(count), sizeof *(array), err))

static bool prepare_experts(Cpu *cpu, ExpertLimits limits, int rows, Error *err) {
    ExpertScratch *experts = &cpu->experts;
    int pairs = rows * limits.chosen, chunk_rows = MIN(rows, CPU_EXPERT_ROWS);
    experts->groups =
        allocate(cpu, (size_t)pairs * (size_t)experts->most_groups, cpu->kernels->group_bytes, err);
    /* What is for the ups takes memory only in a model that touches it. */
    experts->inputs[FOR_GATE] = cpu->groups;
    experts->inputs[FOR_UP] =
        allocate(cpu, (size_t)rows * (size_t)cpu->most_groups, cpu->kernels->group_bytes, err);
    bool ok = experts->groups && experts->inputs[FOR_UP] && ALLOCATE(experts->choices, pairs) &&
              ALLOCATE(experts->rows, pairs) && ALLOCATE(experts->weights, pairs) &&
              ALLOCATE(experts->chunks, pairs) &&
              allocate_rows(cpu, BUFFER_ACTIVATION, pairs, limits.width, &experts->activated, err);
    /* A quantized row is smaller than its floats, unless its groups are tiny. Up's last panel may pass its
     * columns. */
    int input_floats = MAX(
        limits.hidden, (int)CEIL_DIV((size_t)cpu->most_groups * cpu->kernels->group_bytes, sizeof(float)));
    int expanded_floats = 2 * MIN(limits.width, CPU_EXPERT_COLUMNS) + LANES;
    for (ThreadScratch *own = cpu->scratch; ok && own < cpu->scratch + pool_threads(cpu->pool); own++)
        ok = allocate_rows(cpu, BUFFER_ACTIVATION, chunk_rows, input_floats, &own->gathered[FOR_GATE], err) &&
             allocate_rows(cpu, BUFFER_ACTIVATION, chunk_rows, input_floats, &own->gathered[FOR_UP], err) &&
             allocate_rows(cpu, BUFFER_ACTIVATION, chunk_rows, expanded_floats, &own->expanded, err);
    return ok;
}

static bool prepare_entries(Cpu *cpu, int widest_entry, Error *err) {
    bool ok = true;
    for (ThreadScratch *own = cpu->scratch; ok && own < cpu->scratch + pool_threads(cpu->pool); own++) {
        own->head_groups =
            allocate(cpu, HEAD_BAND_ROWS * (size_t)cpu->most_groups, cpu->kernels->group_bytes, err);
        ok = own->head_groups && ALLOCATE(own->entries, entry_scratch_floats(widest_entry)) &&
             ALLOCATE(own->head_products, HEAD_BAND_ROWS * HEAD_SPAN);
    }
    return ok;
}

static bool prepare(Backend *backend, const StepLimits *limits, Error *err) {
    Cpu *cpu = (Cpu *)backend;
    int rows = limits->batch.rows, threads = pool_threads(cpu->pool);
    int tokens = ROUND_UP(limits->vocabulary, LANES);
    cpu->groups = allocate(cpu, (size_t)rows * (size_t)cpu->most_groups, cpu->kernels->group_bytes, err);
    bool ok = cpu->groups && ALLOCATE(cpu->positions, rows) && ALLOCATE(cpu->runs, rows) &&
              ALLOCATE(cpu->run_of_row, rows) && ALLOCATE(cpu->results, limits->batch.results) &&
              ALLOCATE(cpu->scratch, threads);
    for (int thread = 0; ok && thread < threads; thread++) {
        SampleScratch *sample = &cpu->scratch[thread].sample;
        ok = ALLOCATE(cpu->scratch[thread].scores, MAX_TILE_ROWS * attention_stride(limits->context)) &&
             ALLOCATE(cpu->scratch[thread].widened, WIDENED_FLOATS) && ALLOCATE(sample->adjusted, tokens) &&
             ALLOCATE(sample->weights, tokens) && ALLOCATE(sample->counts, tokens) &&
             ALLOCATE(sample->allowed, tokens) && ALLOCATE(sample->candidates, tokens) &&
             ALLOCATE(sample->listed, mask_words(tokens)) && ALLOCATE(sample->listed_logits, tokens);
    }
    return ok && (limits->widest_entry == 0 || prepare_entries(cpu, limits->widest_entry, err)) &&
           (limits->experts.chosen == 0 || prepare_experts(cpu, limits->experts, rows, err));
}

static void destroy(Backend *backend) {
    Cpu *cpu = (Cpu *)backend;
    for (Allocation *allocation = cpu->allocations, *next; allocation; allocation = next) {
        next = allocation->next;
        free(allocation);
    }
    free(cpu);
}

static const CpuKernels *find_kernels(const char *isa, Error *err) {
    const CpuKernels *usable[3]; /* best first */
    int count = 0;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        usable[count++] = &kernels_avx512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) /* all of which have F16C */
        usable[count++] = &kernels_avx2;
#elif defined(__aarch64__)
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP)
        usable[count++] = &kernels_neon;
#endif
    usable[count++] = &kernels_portable;
    for (int i = 0; i < count; i++)
        if (strcmp(isa, "auto") == 0 || strcmp(isa, usable[i]->name) == 0)
            return usable[i];
    error_input(err, "this processor cannot run --cpu-isa %s. The best that it has is %s", isa,
                usable[0]->name);
    return NULL;
}

Backend *cpu_backend_create(const char *isa, Pool *pool, Error *err) {
    const CpuKernels *kernels = find_kernels(isa, err);
    if (!kernels)
        return NULL;
    Cpu *cpu = calloc(1, sizeof *cpu);
    if (!cpu) {
        error_no_memory(err);
        return NULL;
    }
    cpu->kernels = kernels;
    cpu->pool = pool;
    cpu->table = (Backend){.buffer_create = buffer_create,
                           .buffer_write = buffer_write,
                           .matrix_create = matrix_create,
                           .group_create = group_create,
                           .matrix_write = matrix_write,
                           .cache_create = cache_create,
                           .prepare = prepare,
                           .destroy = destroy};
    cpu_set_operations(&cpu->table);
    cpu_set_mixer_operations(&cpu->table);
    snprintf(cpu->table.name, sizeof cpu->table.name, "cpu (%s)", kernels->name);
    return &cpu->table;
}
