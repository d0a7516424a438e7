/* The few macros and types that every folder uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b)-1) / (b))
#define ROUND_UP(a, b) (CEIL_DIV(a, b) * (b))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, (format_index), (format_index) + 1)))

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

/* The indices begin, begin + 1, ..., begin + count - 1. */
typedef struct {
    int begin, count;
} Range;

static inline bool range_has(Range range, int64_t value) {
    return value >= range.begin && value < (int64_t)range.begin + range.count;
}

/* Bytes that may hold NULs. Whoever hands one out says who owns it. */
typedef struct {
    char *data;
    size_t size;
} Bytes;
