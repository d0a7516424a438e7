/* Memory that is handed out in pieces and freed all at once. */
#pragma once

#include "common/error.h"

/* Starts as {0}. */
typedef struct {
    struct ArenaBlock *blocks;
    char *free;
    size_t free_bytes;
} Arena;

/* Zeroed, and aligned for pointers and doubles. */
void *arena_take(Arena *arena, size_t size, Error *err);

void arena_free(Arena *arena);
