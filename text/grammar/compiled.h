/* The inside of a Grammar: its terms, and the caches that its matchers share. */
#pragma once

#include "text/grammar/walk.h"

/* The mask of a state that answers stay in or come back to, such as the inside of a string. */
typedef struct {
    Term state; /* TERM_NOTHING where there is none */
    uint64_t last_use;
    uint32_t *words;
} KeptMask;

struct Grammar {
    Terms *terms;
    Term start;
    size_t cache_bytes; /* how much matching may add to the terms before they are collected */
    size_t kept_bytes;  /* what was left by the last collection */

    struct Matcher *matchers; /* a list */
    TrieWalker walker;
    KeptMask masks[32];
    size_t mask_words;
    uint64_t mask_uses;
};

/* Frees the kept masks. */
void grammar_forget_masks(struct Grammar *grammar);
