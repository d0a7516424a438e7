/* A place among a template's lexemes, which the parsers of statements and of expressions share. */
#pragma once

#include "text/template/lexer.h"
#include "text/template/syntax.h"

typedef struct {
    const Lexeme *at;
    int depth;
    bool in_loop;
    Arena *arena;
    Error *err;
} Cursor;

/* Whether the lexeme is this name or symbol. */
bool lexeme_is(const Lexeme *lexeme, const char *word);

/* Passes the name or symbol if it comes next. */
bool cursor_accept(Cursor *cursor, const char *word);

bool cursor_expect(Cursor *cursor, const char *word);
bool cursor_expect_name(Cursor *cursor, Span *out);

/* Says that `wanted` should have come next. */
void cursor_report(Cursor *cursor, const char *wanted);

/* Counts a level of nesting, which the caller takes off `depth` when it is done. */
bool cursor_descend(Cursor *cursor);

/* Makes a node that takes the place of `*slot`, and has what was there as its `left`. */
bool cursor_wrap(Cursor *cursor, NodeKind kind, Node **slot);
