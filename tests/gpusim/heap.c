#include "tests/gpusim/heap.h"

#include "tests/gpusim/report.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { FIRST_CAPACITY = 16, LEAST_MAPPED = 64 * KIB, HUGE_PAGE = 2 * MIB };

_Noreturn static void report_exhausted(size_t size) {
    report(FAULT_SIMULATOR, "the host has no room for %zu more bytes", size);
}

void *heap_allocate(size_t size) {
    void *memory = calloc(1, MAX(size, 1));
    if (!memory)
        report_exhausted(size);
    return memory;
}

void *heap_grow(void *items, size_t count, size_t item_size) {
    bool may_be_full = count >= FIRST_CAPACITY && (count & (count - 1)) == 0;
    if (items && !may_be_full)
        return items;
    size_t size = MAX(2 * count, FIRST_CAPACITY) * item_size;
    void *grown = realloc(items, size);
    if (!grown)
        report_exhausted(size);
    return grown;
}

void *heap_map(size_t size, int protection) {
    void *pages = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (!pages || pages == MAP_FAILED)
        report_exhausted(size);
    return pages;
}

void *heap_reserve(size_t size) {
    return size < LEAST_MAPPED ? heap_allocate(size) : heap_map(size, PROT_READ | PROT_WRITE);
}

void heap_release(void *memory, size_t size) {
    if (size < LEAST_MAPPED)
        free(memory);
    else if (memory)
        munmap(memory, size);
}

void heap_clear(void *memory, size_t size) {
    if (size < LEAST_MAPPED || madvise(memory, size, MADV_DONTNEED) != 0)
        memset(memory, 0, size);
}

void heap_expect_dense(void *memory, size_t size) {
    if (size >= HUGE_PAGE)
        madvise(memory, size, MADV_HUGEPAGE);
}
