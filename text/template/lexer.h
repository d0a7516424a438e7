/* Cuts a template into lexemes, and applies Jinja's rules for white space, with trim_blocks and
 * lstrip_blocks on. */
#pragma once

#include "text/arena.h"
#include "text/template/characters.h"

typedef enum {
    LEXEME_END,
    LEXEME_TEXT,
    LEXEME_SYMBOL, /* an operator, a bracket, or one of {{ }} {% %} */
    LEXEME_NAME,
    LEXEME_STRING, /* its text is unescaped */
    LEXEME_NUMBER,
} LexemeKind;

typedef struct {
    LexemeKind kind;
    int line;
    Span text; /* in the arena */
} Lexeme;

/* Fills `out` with Lexemes, of which the last is a LEXEME_END. `source` is valid UTF-8. */
bool lex_template(Span source, Arena *arena, ByteBuffer *out, Error *err);
