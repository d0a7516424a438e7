#include "text/template/parser.h"

#include "text/quote.h"
#include "text/template/expression.h"

#include <stdio.h>
#include <stdlib.h>

static bool parse_statements(Cursor *cursor, Node **out);

/* Passes "{% name" if it comes next. */
static bool accept_tag(Cursor *cursor, const char *name) {
    bool found = lexeme_is(cursor->at, "{%") && lexeme_is(cursor->at + 1, name);
    cursor->at += found ? 2 : 0;
    return found;
}

static bool expect_tag(Cursor *cursor, const char *name) {
    if (accept_tag(cursor, name))
        return true;
    char wanted[32];
    snprintf(wanted, sizeof wanted, "{%% %s %%}", name);
    cursor_accept(cursor, "{%");
    cursor_report(cursor, wanted);
    return false;
}

/* The end of the tag that we are in, and the statements after it. */
static bool parse_body(Cursor *cursor, bool in_loop, Node **out) {
    bool was_in_loop = cursor->in_loop;
    cursor->in_loop = in_loop;
    cursor_accept(cursor, ":");
    bool ok = cursor_expect(cursor, "%}") && cursor_descend(cursor) && parse_statements(cursor, out);
    cursor->depth--;
    cursor->in_loop = was_in_loop;
    return ok;
}

/* ---- Tags. Each starts after its name, and stops before its last %} ---- */

static bool parse_else(Cursor *cursor, Node *node, const char *end) {
    return (!accept_tag(cursor, "else") || parse_body(cursor, cursor->in_loop, &node->otherwise)) &&
           expect_tag(cursor, end);
}

static bool parse_if(Cursor *cursor, Node *node) {
    while (parse_commas(cursor, parse_unconditional, &node->condition) &&
           parse_body(cursor, cursor->in_loop, &node->body)) {
        if (!accept_tag(cursor, "elif"))
            return parse_else(cursor, node, "endif");
        if (!cursor_wrap(cursor, NODE_IF, &node->otherwise))
            return false;
        node = node->otherwise;
    }
    return false;
}

/* name, namespace.name or (target, ...) */
static bool parse_target(Cursor *cursor, Node **out) {
    if (cursor_accept(cursor, "(")) {
        bool ok =
            cursor_descend(cursor) && parse_commas(cursor, parse_target, out) && cursor_expect(cursor, ")");
        cursor->depth--;
        return ok;
    }
    return cursor_wrap(cursor, NODE_NAME, out) && cursor_expect_name(cursor, &(*out)->name) &&
           (!cursor_accept(cursor, ".") ||
            (cursor_wrap(cursor, NODE_ATTRIBUTE, out) && cursor_expect_name(cursor, &(*out)->name)));
}

static bool parse_for(Cursor *cursor, Node *node) {
    if (!parse_commas(cursor, parse_target, &node->left) || !cursor_expect(cursor, "in") ||
        !parse_commas(cursor, parse_unconditional, &node->right) ||
        (cursor_accept(cursor, "if") && !parse_expression(cursor, &node->condition)))
        return false;
    if (lexeme_is(cursor->at, "recursive"))
        return error_input(cursor->err, "a recursive loop is not supported");
    return parse_body(cursor, true, &node->body) && parse_else(cursor, node, "endfor");
}

/* Any filters, then the block whose text they are given. */
static bool parse_capture(Cursor *cursor, bool has_filters, const char *end, Node **out) {
    if (!cursor_wrap(cursor, NODE_CAPTURE, out))
        return false;
    Node *capture = *out;
    return (!has_filters || parse_filters(cursor, out)) && parse_body(cursor, false, &capture->body) &&
           expect_tag(cursor, end);
}

static bool parse_set(Cursor *cursor, Node *node) {
    if (!parse_commas(cursor, parse_target, &node->left))
        return false;
    if (cursor_accept(cursor, "="))
        return parse_commas(cursor, parse_expression, &node->right);
    return parse_capture(cursor, cursor_accept(cursor, "|"), "endset", &node->right);
}

static bool parse_filter(Cursor *cursor, Node *node) {
    return parse_capture(cursor, true, "endfilter", &node->left);
}

/* transformers' mark around the assistant's words, which matters only in training. */
static bool parse_generation(Cursor *cursor, Node *node) {
    return parse_capture(cursor, false, "endgeneration", &node->left);
}

static bool parse_macro(Cursor *cursor, Node *node) {
    if (!cursor_expect_name(cursor, &node->name) || !cursor_expect(cursor, "("))
        return false;
    for (Node **slot = &node->items; !cursor_accept(cursor, ")");) {
        if ((node->items && !cursor_expect(cursor, ",")) || !cursor_wrap(cursor, NODE_NAME, slot))
            return false;
        Node *parameter = *slot;
        if (!parameter || !cursor_expect_name(cursor, &parameter->name) ||
            (cursor_accept(cursor, "=") && !parse_expression(cursor, &parameter->right)))
            return false;
        slot = &parameter->next;
    }
    return parse_body(cursor, false, &node->body) && expect_tag(cursor, "endmacro");
}

static bool parse_jump(Cursor *cursor, Node *node) {
    return cursor->in_loop || error_input(cursor->err, "%s is not directly inside a loop",
                                          node->kind == NODE_BREAK ? "break" : "continue");
}

static const struct {
    const char *name;
    NodeKind kind;
    bool (*parse)(Cursor *cursor, Node *node);
} TAGS[] = {
    {"if", NODE_IF, parse_if},
    {"for", NODE_FOR, parse_for},
    {"set", NODE_SET, parse_set},
    {"macro", NODE_MACRO, parse_macro},
    {"filter", NODE_OUTPUT, parse_filter},
    {"generation", NODE_OUTPUT, parse_generation},
    {"break", NODE_BREAK, parse_jump},
    {"continue", NODE_CONTINUE, parse_jump},
};

/* ---- Lists of statements ---- */

static bool parse_statement(Cursor *cursor, Node **out) {
    if (cursor->at->kind == LEXEME_TEXT) {
        if (!cursor_wrap(cursor, NODE_CONSTANT, out))
            return false;
        (*out)->constant = value_text(cursor->at++->text);
        return cursor_wrap(cursor, NODE_OUTPUT, out);
    }
    if (cursor_accept(cursor, "{{"))
        return parse_commas(cursor, parse_expression, out) && cursor_wrap(cursor, NODE_OUTPUT, out) &&
               cursor_expect(cursor, "}}");
    for (size_t i = 0; i < COUNT_OF(TAGS); i++)
        if (accept_tag(cursor, TAGS[i].name))
            return cursor_wrap(cursor, TAGS[i].kind, out) && TAGS[i].parse(cursor, *out) &&
                   cursor_expect(cursor, "%}");
    return error_input(cursor->err, "the tag %s is not supported", span_quote(cursor->at[1].text).text);
}

static bool ends_statements(const Lexeme *next) {
    return next->kind == LEXEME_END ||
           (lexeme_is(next, "{%") && (span_starts_with(next[1].text, span_of("end")) ||
                                      lexeme_is(next + 1, "else") || lexeme_is(next + 1, "elif")));
}

static bool parse_statements(Cursor *cursor, Node **out) {
    for (; !ends_statements(cursor->at); out = &(*out)->next)
        if (!parse_statement(cursor, out))
            return false;
    return true;
}

static bool parse_all(Cursor *cursor, Node **out) {
    bool ok = parse_statements(cursor, out) &&
              (cursor->at->kind == LEXEME_END || error_input(cursor->err, "the tag %s belongs to nothing",
                                                             span_quote(cursor->at[1].text).text));
    return ok || error_context(cursor->err, "line %d", cursor->at->line);
}

bool parse_template(Span source, Arena *arena, Node **out, Error *err) {
    ByteBuffer lexemes = {0};
    bool ok = lex_template(source, arena, &lexemes, err) &&
              parse_all(&(Cursor){.at = (const Lexeme *)lexemes.data, .arena = arena, .err = err}, out);
    free(lexemes.data);
    return ok;
}
