/* Seeded choices, for tests that make up texts. */
#pragma once

#include "tests/unit/unit.h"

static uint64_t seed;

static inline uint32_t below(size_t limit) {
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)((seed >> 33) % limit);
}

#define PICK(array) (array)[below(COUNT_OF(array))]

static inline void append(char *text, size_t size, const char *more) {
    require(strlen(text) + strlen(more) < size);
    memcpy(text + strlen(text), more, strlen(more) + 1);
}
