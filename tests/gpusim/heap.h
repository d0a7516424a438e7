/* The simulator's own memory. Running out of it is a diagnostic, so callers check nothing. */
#pragma once

#include "common/base.h"

/* Zeroed; release it with free(). */
void *heap_allocate(size_t size) __attribute__((returns_nonnull));

/* Makes room for one more item in an array that only this function has sized. */
void *heap_grow(void *items, size_t count, size_t item_size) __attribute__((returns_nonnull));

#define APPEND(items, count, ...)                                        \
    do {                                                                 \
        (items) = heap_grow(items, count, sizeof(__typeof__(*(items)))); \
        (items)[count] = (__VA_ARGS__);                                  \
        (count)++;                                                       \
    } while (0)

/* Whole zeroed pages, which cost nothing until they are touched; release them with munmap(). */
void *heap_map(size_t size, int protection) __attribute__((returns_nonnull));

/* Zeroed, and like heap_map() if it is large, but with no call to the system if it is small. */
void *heap_reserve(size_t size) __attribute__((returns_nonnull));
void heap_release(void *memory, size_t size); /* accepts NULL */

/* Zeroes all that heap_reserve() gave, by giving its pages back where it can. */
void heap_clear(void *memory, size_t size);

/* Says of memory from heap_map() or heap_reserve() that all of it will be touched, so huge pages save faults.
 */
void heap_expect_dense(void *memory, size_t size);
