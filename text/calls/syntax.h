/* A format as one model writes it: the rows' patterns, with a code in the place of each special token. */
#pragma once

#include "text/calls/formats.h"
#include "text/calls/pattern.h"

typedef struct {
    const Tokenizer *tokenizer;
    CallFormat calls;       /* zeros where there is none. `tail`, `close` and each `late` are never NULL */
    ThoughtFormat thoughts; /* likewise zeros */
    const char *to_key, *to_end, *to_mistake; /* a tagged value's `close`, with what follows it */
    int32_t tokens[PATTERN_MAX_CODES];        /* by code */
    size_t token_count;
    ByteBuffer owned; /* an array of the strings */
} Syntax;

/* Either row may be NULL. End with syntax_free, after a failure too. */
bool syntax_make(const Tokenizer *tokenizer, const CallFormat *calls, const ThoughtFormat *thoughts,
                 Syntax *out, Error *err);

void syntax_free(Syntax *syntax);

/* The code of a token, or 0 if it has none. */
char syntax_code(const Syntax *syntax, int32_t token);

int32_t syntax_token(const Syntax *syntax, char code);

/* Appends `text` with the codes in the place of their tokens' spellings. */
void syntax_encode(const Syntax *syntax, Span text, Tape *out);

/* The reverse. */
void syntax_spell(const Syntax *syntax, Span text, Tape *out);

/* The first code in a pattern, or NULL. */
const char *syntax_find_code(const char *pattern);
