#pragma once

#include <stddef.h>

/* Bounds on one rendering. */
typedef struct {
    size_t steps;        /* a step is a tag, an operation, an item visited or 16 bytes of text handled */
    size_t memory_bytes; /* for the values that it makes */
    size_t output_bytes;
} TemplateLimits;
