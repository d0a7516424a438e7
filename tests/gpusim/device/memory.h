/* Device and pinned memory. The addresses that the program sees lie in pages that the host may not touch (or,
 * if pinned, only between copies), far from each other, and are never used twice. The bytes live elsewhere.
 */
#pragma once

#include "tests/gpusim/report.h"

/* What is known of a byte. */
enum { BYTE_UNWRITTEN, BYTE_WRITTEN };

enum { GPU_NONE = -1 };

/* The record outlives the memory, to explain a use after free. */
typedef struct {
    uint8_t *start; /* as the program sees it */
    size_t size;
    size_t usable;  /* `size`, or 0 once freed */
    uint8_t *bytes; /* [size] */
    uint8_t *state; /* [size]; NULL once all of it has been written at once */
    void *shadow;   /* for ptx/shadow.c, from heap_reserve(); NULL until a kernel writes here */
    size_t shadow_size;
    bool is_dense; /* most of it is expected to be touched */
    int gpu;       /* GPU_NONE if pinned */
    size_t number; /* how many the process made before it */
    Call made_by;
} Allocation;

/* `size` is above 0. NULL if the GPU has no room. */
Allocation *memory_allocate(int gpu, size_t size);
void memory_free(Allocation *allocation);

/* The allocation, live or freed, that holds `address` or has it in its margins; or NULL. */
Allocation *memory_near(uint64_t address);

/* Held by whoever touches `bytes` or `state`, so one kernel or copy runs at a time. */
void memory_lock(void);
void memory_unlock(void);

static inline size_t memory_offset(const Allocation *allocation, uint64_t address) {
    return address - (uintptr_t)allocation->start;
}

static inline bool memory_holds(const Allocation *allocation, uint64_t address, size_t size) {
    size_t offset = memory_offset(allocation, address);
    return offset < allocation->usable && size <= allocation->usable - offset;
}

static inline bool memory_overlaps(const void *a, size_t a_size, const void *b, size_t b_size) {
    return (uintptr_t)a - (uintptr_t)b < b_size || (uintptr_t)b - (uintptr_t)a < a_size;
}

/* The functions below report what is wrong with an access by `gpu`. `size` is above 0. */
Allocation *memory_locate(int gpu, uint64_t address, size_t size);
void memory_check_written(const Allocation *allocation, size_t offset, size_t size);
const void *memory_read(int gpu, const void *address, size_t size);

/* The bytes count as written from now on. */
void *memory_write(int gpu, const void *address, size_t size);
void *memory_upload(int gpu, const void *address, size_t size); /* the same, for a copy */
void memory_fill(int gpu, const void *address, size_t size, uint8_t value);
