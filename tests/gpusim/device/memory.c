#include "tests/gpusim/device/memory.h"

#include "tests/gpusim/device/journal.h"
#include "tests/gpusim/heap.h"
#include "tests/gpusim/machine.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

#define MARGIN (16 * MIB)

/* cudaMalloc promises this alignment, and gets no better one here. */
enum { ALIGNMENT = 256 };

/* One this large is taken to bring weights, which fill their allocation. */
enum { LARGE_UPLOAD = 64 * KIB };

static pthread_mutex_t contents_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static Allocation **table; /* by falling address, the order in which the system tends to hand them out */
static size_t table_count;

void memory_lock(void) {
    pthread_mutex_lock(&contents_lock);
}

void memory_unlock(void) {
    pthread_mutex_unlock(&contents_lock);
}

/* The first entry whose lower margin begins at or below `address`. */
static size_t table_position(uint64_t address) {
    size_t low = 0, high = table_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if ((uintptr_t)table[middle]->start - MARGIN > address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void table_insert(Allocation *allocation) {
    pthread_mutex_lock(&table_lock);
    size_t position = table_position((uintptr_t)allocation->start);
    allocation->number = table_count;
    APPEND(table, table_count, allocation);
    memmove(table + position + 1, table + position, (table_count - 1 - position) * sizeof(Allocation *));
    table[position] = allocation;
    pthread_mutex_unlock(&table_lock);
}

Allocation *memory_near(uint64_t address) {
    pthread_mutex_lock(&table_lock);
    size_t position = table_position(address);
    Allocation *found = position < table_count ? table[position] : NULL;
    pthread_mutex_unlock(&table_lock);
    return found && address < (uintptr_t)found->start + found->size + MARGIN ? found : NULL;
}

/* The pages of the largest pinned memory that has been freed, under `table_lock`. Shared pages are slow to
 * make, and a program that opens many backends asks for the same size again. */
static Allocation *spare;

static uint8_t *take_pinned_pages(size_t size) {
    pthread_mutex_lock(&table_lock);
    uint8_t *pages = spare && spare->size == size ? spare->bytes : NULL;
    if (pages)
        spare = NULL;
    pthread_mutex_unlock(&table_lock);
    return pages ? pages
                 : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
}

static void return_pinned_pages(Allocation *allocation) {
    pthread_mutex_lock(&table_lock);
    Allocation *unwanted = allocation;
    if (!spare || spare->size <= allocation->size)
        unwanted = spare, spare = allocation;
    pthread_mutex_unlock(&table_lock);
    if (unwanted)
        munmap(unwanted->bytes, unwanted->size);
}

/* Maps the same pages at `start`, for the program, and at `bytes`, where they are never protected. */
static void map_pinned(Allocation *allocation) {
    size_t size = allocation->size;
    allocation->bytes = take_pinned_pages(size);
    if (allocation->bytes == MAP_FAILED ||
        mremap(allocation->bytes, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, allocation->start) == MAP_FAILED)
        report(FAULT_SIMULATOR, "cannot map %zu bytes of pinned memory: %s", size, strerror(errno));
    /* The driver promises no zeros. */
    memset(allocation->bytes, 0xff, size);
}

Allocation *memory_allocate(int gpu, size_t size) {
    if (gpu != GPU_NONE && (size > SIZE_MAX / 2 || !machine_take_memory(gpu, ROUND_UP(size, ALIGNMENT))))
        return NULL;
    uint8_t *reserved = heap_map(ALIGNMENT + size + 2 * MARGIN, PROT_NONE);
    Allocation *allocation = heap_allocate(sizeof *allocation);
    *allocation = (Allocation){.start = reserved + MARGIN + (gpu == GPU_NONE ? 0 : ALIGNMENT),
                               .size = size,
                               .usable = size,
                               .bytes = gpu == GPU_NONE ? NULL : heap_reserve(size),
                               .state = gpu == GPU_NONE ? NULL : heap_reserve(size),
                               .gpu = gpu,
                               .made_by = report_call()};
    if (gpu == GPU_NONE)
        map_pinned(allocation);
    table_insert(allocation);
    return allocation;
}

static void drop_state(Allocation *allocation) {
    heap_release(allocation->state, allocation->size);
    allocation->state = NULL;
}

void memory_free(Allocation *allocation) {
    memory_lock();
    allocation->usable = 0;
    if (allocation->gpu == GPU_NONE)
        return_pinned_pages(allocation);
    else
        heap_release(allocation->bytes, allocation->size);
    drop_state(allocation);
    heap_release(allocation->shadow, allocation->shadow_size);
    memory_unlock();
    if (allocation->gpu != GPU_NONE)
        machine_return_memory(allocation->gpu, ROUND_UP(allocation->size, ALIGNMENT));
    else if (mmap(allocation->start, allocation->size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
                  0) == MAP_FAILED)
        report(FAULT_SIMULATOR, "cannot unmap pinned memory: %s", strerror(errno));
}

Allocation *memory_locate(int gpu, uint64_t address, size_t size) {
    Allocation *allocation = memory_near(address);
    if (!allocation)
        report(FAULT_BOUNDS, "address %#" PRIx64 " is not in device memory", address);
    if (!memory_holds(allocation, address, size))
        report(FAULT_BOUNDS, "%zu bytes at offset %td of the %zu bytes%s from %s", size,
               (ptrdiff_t)memory_offset(allocation, address), allocation->size,
               allocation->usable ? "" : ", since freed,", call_describe(allocation->made_by).text);
    if (allocation->gpu != gpu && allocation->gpu != GPU_NONE)
        report(FAULT_BOUNDS, "GPU %d touches memory of GPU %d, from %s", gpu, allocation->gpu,
               call_describe(allocation->made_by).text);
    return allocation;
}

void memory_check_written(const Allocation *allocation, size_t offset, size_t size) {
    const uint8_t *unwritten =
        allocation->state ? memchr(allocation->state + offset, BYTE_UNWRITTEN, size) : NULL;
    if (unwritten)
        report(FAULT_UNINITIALIZED,
               "nothing that is ordered before this has written offset %td of the %zu bytes from %s",
               unwritten - allocation->state, allocation->size, call_describe(allocation->made_by).text);
}

const void *memory_read(int gpu, const void *address, size_t size) {
    Allocation *allocation = memory_locate(gpu, (uintptr_t)address, size);
    size_t offset = memory_offset(allocation, (uintptr_t)address);
    memory_check_written(allocation, offset, size);
    journal_range(allocation, offset, size, false);
    return allocation->bytes + offset;
}

void *memory_write(int gpu, const void *address, size_t size) {
    Allocation *allocation = memory_locate(gpu, (uintptr_t)address, size);
    size_t offset = memory_offset(allocation, (uintptr_t)address);
    journal_range(allocation, offset, size, true);
    if (size == allocation->size)
        drop_state(allocation);
    if (allocation->state)
        memset(allocation->state + offset, BYTE_WRITTEN, size);
    return allocation->bytes + offset;
}

void *memory_upload(int gpu, const void *address, size_t size) {
    Allocation *allocation = memory_locate(gpu, (uintptr_t)address, size);
    if (!allocation->is_dense && size >= LARGE_UPLOAD && allocation->gpu != GPU_NONE) {
        allocation->is_dense = true;
        heap_expect_dense(allocation->bytes, allocation->size);
    }
    return memory_write(gpu, address, size);
}

/* Clearing a whole allocation gives its pages back, so a large cache costs the host only what is used. */
void memory_fill(int gpu, const void *address, size_t size, uint8_t value) {
    void *bytes = memory_write(gpu, address, size);
    if (value == 0 && size == memory_near((uintptr_t)address)->size)
        heap_clear(bytes, size);
    else
        memset(bytes, value, size);
}
