/* Most tokens are a few plain characters, and most wide masks allow every such token up to some length. An
 * alphabet is a set of characters for which that is cheap to prove. Each includes those before it: small
 * letters, all ASCII letters, those and the space, the ASCII that a JSON string holds unescaped, and all the
 * characters that it does. */
#pragma once

#include "text/grammar/term.h"

enum { ALPHABET_COUNT = 5, ALPHABET_MAX_LENGTH = 32 };

/* The narrowest alphabet that spells `bytes` in at most ALPHABET_MAX_LENGTH characters, or ALPHABET_COUNT.
 * The last character may be unfinished, and counts towards `*length`. */
int alphabet_of(Span bytes, int *length);

/* A length such that the texts of the alphabet that `state` can begin with are exactly those no longer than
 * it, as far as ALPHABET_MAX_LENGTH. 0 where it finds none. */
int alphabet_reach(Terms *terms, Term state, int alphabet);
