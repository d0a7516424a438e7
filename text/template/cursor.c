#include "text/template/cursor.h"

#include "text/quote.h"

enum { MAX_NESTING = 200 };

bool lexeme_is(const Lexeme *lexeme, const char *word) {
    return (lexeme->kind == LEXEME_NAME || lexeme->kind == LEXEME_SYMBOL) && span_is(lexeme->text, word);
}

bool cursor_accept(Cursor *cursor, const char *word) {
    bool found = lexeme_is(cursor->at, word);
    cursor->at += found;
    return found;
}

void cursor_report(Cursor *cursor, const char *wanted) {
    if (cursor->at->kind == LEXEME_END)
        error_input(cursor->err, "expected %s, but the template ends", wanted);
    else
        error_input(cursor->err, "expected %s, but found %s", wanted, span_quote(cursor->at->text).text);
}

bool cursor_expect(Cursor *cursor, const char *word) {
    if (cursor_accept(cursor, word))
        return true;
    cursor_report(cursor, span_quote(span_of(word)).text);
    return false;
}

bool cursor_expect_name(Cursor *cursor, Span *out) {
    if (cursor->at->kind != LEXEME_NAME) {
        cursor_report(cursor, "a name");
        return false;
    }
    *out = cursor->at++->text;
    return true;
}

bool cursor_descend(Cursor *cursor) {
    return ++cursor->depth <= MAX_NESTING ||
           error_input(cursor->err, "it nests deeper than the limit of %d", MAX_NESTING);
}

bool cursor_wrap(Cursor *cursor, NodeKind kind, Node **slot) {
    Node *node = arena_take(cursor->arena, sizeof *node, cursor->err);
    if (!node)
        return false;
    *node = (Node){.kind = kind, .line = cursor->at->line, .left = *slot};
    *slot = node;
    return true;
}
