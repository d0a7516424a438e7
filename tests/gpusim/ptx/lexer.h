/* Cuts PTX into words, quoted strings and single marks. */
#pragma once

#include "common/base.h"

typedef struct {
    const char *text;
    int length; /* 0 at the end */
} Token;

typedef struct {
    Token next;
} Lexer;

/* `text` ends with a NUL. */
Lexer lexer_start(const char *text);
Token lexer_take(Lexer *lexer);

/* Takes the next token only if it is `text`. */
bool lexer_accept(Lexer *lexer, const char *text);

/* These refuse anything else. A number is an integer, or a float's bits as in 0f3F800000. */
void lexer_expect(Lexer *lexer, const char *text);
uint64_t lexer_number(Lexer *lexer);
_Noreturn void token_refuse(Token token);

bool token_is(Token token, const char *text);
bool token_equals(Token a, Token b);
bool token_starts_number(Token token);

/* The bytes of a type such as .u16 or .f16x2, and 1 for .pred; or 0. */
size_t token_type_size(Token token);
