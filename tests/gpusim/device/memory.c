#include "tests/gpusim/device/memory.h"

#include "tests/gpusim/device/journal.h"
#include "tests/gpusim/heap.h"
#include "tests/gpusim/machine.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MARGIN (16 * MIB)

/* cudaMalloc promises this alignment, and gets no better one here. */
enum { ALIGNMENT = 256 };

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

/* Maps the same pages at `start`, for the program, and at `bytes`, where they are never protected. */
static void map_pinned(Allocation *allocation) {
    int file = memfd_create("pinned", MFD_CLOEXEC), access = PROT_READ | PROT_WRITE;
    size_t size = allocation->size;
    if (file < 0 || ftruncate(file, (off_t)size) != 0 ||
        mmap(allocation->start, size, access, MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED ||
        mmap(allocation->bytes, size, access, MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED)
        report(FAULT_SIMULATOR, "cannot map %zu bytes of pinned memory: %s", size, strerror(errno));
    close(file);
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
                               .bytes = heap_map(size, PROT_READ | PROT_WRITE),
                               .state = gpu == GPU_NONE ? NULL : heap_map(size, PROT_READ | PROT_WRITE),
                               .gpu = gpu,
                               .made_by = report_call()};
    if (gpu == GPU_NONE)
        map_pinned(allocation);
    table_insert(allocation);
    return allocation;
}

static void drop_state(Allocation *allocation) {
    if (allocation->state)
        munmap(allocation->state, allocation->size);
    allocation->state = NULL;
}

static size_t stamps_size(const Allocation *allocation) {
    return HISTORIES * allocation->size * sizeof *allocation->stamps;
}

uint64_t *memory_stamps(Allocation *allocation) {
    if (!allocation->stamps)
        allocation->stamps = heap_map(stamps_size(allocation), PROT_READ | PROT_WRITE);
    return allocation->stamps;
}

void memory_free(Allocation *allocation) {
    memory_lock();
    allocation->usable = 0;
    munmap(allocation->bytes, allocation->size);
    drop_state(allocation);
    if (allocation->stamps)
        munmap(allocation->stamps, stamps_size(allocation));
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

/* Clearing a whole allocation gives its pages back, so a large cache costs the host only what is used. */
void memory_fill(int gpu, const void *address, size_t size, uint8_t value) {
    void *bytes = memory_write(gpu, address, size);
    if (value || size != memory_near((uintptr_t)address)->size || madvise(bytes, size, MADV_DONTNEED) != 0)
        memset(bytes, value, size);
}
