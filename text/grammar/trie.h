/* A vocabulary, arranged so that a grammar can try all its tokens at once. It never changes once made. */
#pragma once

#include "text/buffer.h"

typedef struct TokenTrie TokenTrie;

typedef struct TrieToken {
    Span bytes;      /* need not be whole UTF-8. A token with none is never allowed, unless it is special */
    bool is_special; /* it matches only by its id, or as part of "anything" */
    bool ends;       /* it ends the answer, so it is allowed only where the answer is complete after it */
} TrieToken;

/* `tokens` has one for each id of the model's vocabulary. Keeps nothing of them. An end token is allowed
 * where the grammar is complete, and also where the grammar names it as its last. */
TokenTrie *token_trie_create(const TrieToken *tokens, int count, Error *err);

/* Accepts NULL. */
void token_trie_free(TokenTrie *trie);
