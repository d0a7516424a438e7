#include "text/arena.h"

#include <stdlib.h>

#define BLOCK_BYTES (32 * KIB)

typedef struct ArenaBlock {
    struct ArenaBlock *next;
    double data[];
} ArenaBlock;

static void *add_block(Arena *arena, size_t size, Error *err) {
    ArenaBlock *block = calloc(1, sizeof *block + size);
    if (!block) {
        error_no_memory(err);
        return NULL;
    }
    block->next = arena->blocks;
    arena->blocks = block;
    return block->data;
}

void *arena_take(Arena *arena, size_t size, Error *err) {
    size = ROUND_UP(MAX(size, 1), sizeof(double));
    if (size > BLOCK_BYTES / 8)
        return add_block(arena, size, err);
    if (size > arena->free_bytes) {
        char *fresh = add_block(arena, BLOCK_BYTES, err);
        if (!fresh)
            return NULL;
        arena->free = fresh;
        arena->free_bytes = BLOCK_BYTES;
    }
    arena->free += size;
    arena->free_bytes -= size;
    return arena->free - size;
}

void arena_free(Arena *arena) {
    for (ArenaBlock *block = arena->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    *arena = (Arena){0};
}
