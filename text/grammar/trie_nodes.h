/* The inside of a TokenTrie, for the files that walk it. */
#pragma once

#include "text/grammar/alphabet.h"

enum { TRIE_DEPTH_BITS = 12, TRIE_TOKEN_BITS = 20, TRIE_SIZE_BITS = 23 };

/* Nodes lie in depth-first order, so a subtree is skipped by adding its size. Where tokens have the same
 * bytes, all but the last are leaves before it. */
typedef struct {
    unsigned byte : 8;
    unsigned has_token : 1;
    unsigned size : TRIE_SIZE_BITS;
    unsigned depth : TRIE_DEPTH_BITS; /* the number of bytes before this one */
    unsigned token : TRIE_TOKEN_BITS;
} TrieNode;

typedef struct {
    TrieNode *nodes;
    uint32_t starts[257]; /* where the tokens that begin with each byte begin, and the number of nodes */
} ByteTrie;

struct TokenTrie {
    int count;
    size_t mask_words;
    struct TrieToken *tokens; /* with their bytes in `text` */
    char *text;
    int32_t *unspelled; /* the special tokens and the end tokens, which are in no trie */
    int unspelled_count;
    size_t longest;

    ByteTrie whole;
    /* The same tokens again, each under the narrowest alphabet that spells it. The last has the others. */
    ByteTrie slices[ALPHABET_COUNT + 1];
    uint32_t *slice_masks;
};

/* The mask of the tokens that are from 1 to `length` characters of an alphabet. */
static inline uint32_t *trie_slice_mask(const struct TokenTrie *trie, int alphabet, int length) {
    return trie->slice_masks + (size_t)(alphabet * ALPHABET_MAX_LENGTH + length - 1) * trie->mask_words;
}

static inline void mask_set(uint32_t *mask, int32_t token) {
    mask[token / 32] |= 1u << token % 32;
}
