/* Guesses the tokens that come next where a grammar leaves no choice but of white space. */
#pragma once

#include "text/grammar/terms.h"
#include "text/grammar/trie.h"

typedef struct {
    uint8_t lines, blanks; /* the blanks after the last line end */
} SpaceGap;

typedef enum { AFTER_OPENING, AFTER_COMMA, AFTER_COLON, AFTER_OTHER } SpacePlace;

/* How an answer has spaced its JSON so far. */
typedef struct {
    SpaceGap last[AFTER_OTHER + 1]; /* the last that stood before a quote, at each place */
    SpaceGap present;               /* what the answer ends in */
    uint8_t place;                  /* of `present` */
} Spacing;

#define SPACING_AT_START \
    ((Spacing){.last = {[AFTER_COMMA] = {0, 1}, [AFTER_COLON] = {0, 1}}, .place = AFTER_OTHER})

void spacing_take(Spacing *spacing, Span text);

/* Writes up to `most` tokens that are allowed after `state` one after the other, and returns their number. */
int guess_tokens(Terms *terms, const TokenTrie *trie, Term state, Spacing spacing, int32_t *tokens, int most);
