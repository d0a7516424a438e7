/* Finds the tokens that may follow a state, by walking the vocabulary's trie beside the automaton of terms.
 */
#pragma once

#include "text/grammar/store.h"
#include "text/grammar/trie.h"

/* For each byte, the row of the state after it. Rows last for one mask, and are filled in as they are used.
 */
typedef struct {
    uint16_t next[256];
} WalkRow;

/* Memory that one mask leaves for the next. Starts as {0}. */
typedef struct {
    LIST_OF(WalkRow) rows;
    TermList row_states;
    LIST_OF(uint16_t) path; /* the row before each byte of the present token */
} TrieWalker;

void walker_free(TrieWalker *walker);

/* Writes the whole mask, unless `terms` has a fault. Returns about the number of trie nodes that it took. */
size_t walk_mask(TrieWalker *walker, Terms *terms, const TokenTrie *trie, Term state, uint32_t *mask);

/* The state after `token`, or TERM_NOTHING if the mask would not have it. */
Term walk_token(Terms *terms, const TokenTrie *trie, Term state, int32_t token);
