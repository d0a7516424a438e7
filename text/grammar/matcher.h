/* Follows one answer through a grammar, and says which tokens may come next.
 *
 * Whatever it says, a failure included, depends on the grammar, the vocabulary and the tokens taken, and on
 * nothing else: not on earlier masks, rewinds or other matchers of the grammar. A replay therefore only has
 * to feed the output so far to a fresh matcher. */
#pragma once

#include "text/grammar/grammar.h"
#include "text/grammar/trie.h"

enum { MATCHER_MAX_REWIND = 63 };

typedef struct Matcher Matcher;

/* `grammar` and `trie` must outlive the result. All matchers of a grammar use one trie. */
Matcher *matcher_create(Grammar *grammar, const TokenTrie *trie, Error *err);

/* Accepts NULL. */
void matcher_free(Matcher *matcher);

/* Sets bit t % 32 of word t / 32 for each token t with which the answer can still be finished, and clears all
 * other bits. Fails if there is no such token, or if the work is past a limit. */
bool matcher_mask(Matcher *matcher, uint32_t *mask, Error *err);

/* Takes a token, with no need of a mask before it. `*allowed` is what the mask would say of it, and where
 * that is false the matcher stays as it was. It also stays so on failure. */
bool matcher_advance(Matcher *matcher, int32_t token, bool *allowed, Error *err);

/* Takes back the last `count` tokens. It must not go more than MATCHER_MAX_REWIND below the most that it has
 * held. */
void matcher_rewind(Matcher *matcher, int count);

/* Guesses up to `most` allowed tokens that spell the text which must come next, and returns their number.
 * Optional white space is guessed to be as earlier in the answer. It does not take the tokens. */
int matcher_forced(Matcher *matcher, int32_t *tokens, int most);
