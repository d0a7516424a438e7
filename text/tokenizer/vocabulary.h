/* Tokens as the file spells them, by id and by spelling. */
#pragma once

#include "text/tokenizer/fields.h"

#define VOCABULARY_MAX_IDS (1 << 22)
#define NO_TOKEN (-1)

/* Where a token's text lies in a buffer. */
typedef struct {
    uint32_t offset, size;
} TextPlace;

/* Starts as {0}. */
typedef struct {
    ByteBuffer text;
    TextPlace *places; /* [size]; empty for an id that has no token */
    int32_t size;      /* one more than the largest id */
    int32_t count;     /* of tokens */
    int32_t *slots;    /* [slot_mask + 1]: a hash table of ids, with NO_TOKEN in free slots */
    size_t slot_mask;
    uint64_t seed; /* random, so that no file can make its entries collide */
} Vocabulary;

/* From an object that maps spellings to ids. Call vocabulary_free after a failure too. */
bool vocabulary_load(Vocabulary *vocabulary, json_t *json, Error *err);

void vocabulary_free(Vocabulary *vocabulary);

/* NO_TOKEN if there is none. */
int32_t vocabulary_find(const Vocabulary *vocabulary, Span spelling);

/* Empty for an id that has no token. */
Span vocabulary_spelling(const Vocabulary *vocabulary, int32_t id);

/* A mask for a hash table that `count` entries leave at least half empty. */
static inline size_t hash_mask(size_t count) {
    size_t mask = 1;
    while (mask < 2 * count)
        mask = 2 * mask + 1;
    return mask;
}

static inline uint64_t hash_mix(uint64_t state, uint64_t value) {
    state = (state ^ value) * 0x9e3779b97f4a7c15;
    return state ^ state >> 32;
}
