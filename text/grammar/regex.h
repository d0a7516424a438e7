/* Reads regular expressions: ECMA-262's, and what Python adds to them. docs/grammars.md has the syntax. */
#pragma once

#include "text/grammar/spelling.h"

typedef enum {
    REGEX_WHOLE,  /* texts that match from start to end */
    REGEX_SEARCH, /* texts with a match anywhere, as JSON Schema's `pattern` means */
} RegexMode;

/* `pattern` is UTF-8. A construct that cannot be enforced is an input error that names it. `*out` calls no
 * rule, and is TERM_NOTHING where no text matches. */
bool regex_compile(Terms *terms, Span pattern, RegexMode mode, Spelling spelling, Term *out, Error *err);
