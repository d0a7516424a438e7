/* Recursive descent, from the tightest binding to the loosest. */
#include "text/template/expression.h"

static bool make_constant(Cursor *cursor, Value value, Node **out) {
    if (!cursor_wrap(cursor, NODE_CONSTANT, out))
        return false;
    (*out)->constant = value;
    return true;
}

/* ---- Literals ---- */

/* Strings that stand side by side are one. */
static bool parse_strings(Cursor *cursor, Node **out) {
    size_t size = 0;
    for (const Lexeme *part = cursor->at; part->kind == LEXEME_STRING; part++)
        size += part->text.size;
    char *text = arena_take(cursor->arena, size, cursor->err);
    if (!text)
        return false;
    for (char *end = text; cursor->at->kind == LEXEME_STRING; cursor->at++)
        end = mempcpy(end, cursor->at->text.data, cursor->at->text.size);
    return make_constant(cursor, value_text((Span){text, size}), out);
}

static bool parse_number(Cursor *cursor, Node **out) {
    Value number;
    if (!value_parse_number(cursor->at->text, &number))
        return error_input(cursor->err, "a number past 64 bits is not supported");
    cursor->at++;
    return make_constant(cursor, number, out);
}

static bool parse_name(Cursor *cursor, Node **out) {
    if (cursor_accept(cursor, "true") || cursor_accept(cursor, "True"))
        return make_constant(cursor, value_bool(true), out);
    if (cursor_accept(cursor, "false") || cursor_accept(cursor, "False"))
        return make_constant(cursor, value_bool(false), out);
    if (cursor_accept(cursor, "none") || cursor_accept(cursor, "None"))
        return make_constant(cursor, value_none(), out);
    return cursor_wrap(cursor, NODE_NAME, out) && cursor_expect_name(cursor, &(*out)->name);
}

static bool parse_argument(Cursor *cursor, Node **out) {
    if (lexeme_is(cursor->at, "*") || lexeme_is(cursor->at, "**"))
        return error_input(cursor->err, "unpacking arguments with * or ** is not supported");
    Span keyword = {"", 0};
    if (cursor->at->kind == LEXEME_NAME && lexeme_is(cursor->at + 1, "=")) {
        keyword = cursor->at->text;
        cursor->at += 2;
    }
    if (!parse_expression(cursor, out))
        return false;
    (*out)->keyword = keyword;
    return true;
}

static bool parse_pair(Cursor *cursor, Node **out) {
    return parse_expression(cursor, out) && cursor_expect(cursor, ":") &&
           parse_expression(cursor, &(*out)->next);
}

/* What follows an opening bracket, up to and with `close`. */
static bool parse_items(Cursor *cursor, bool (*item)(Cursor *, Node **), const char *close, Node **items) {
    while (!cursor_accept(cursor, close)) {
        if (!item(cursor, items))
            return false;
        while (*items)
            items = &(*items)->next;
        if (!cursor_accept(cursor, ","))
            return cursor_expect(cursor, close);
    }
    return true;
}

static bool parse_primary(Cursor *cursor, Node **out) {
    switch (cursor->at->kind) {
    case LEXEME_STRING: return parse_strings(cursor, out);
    case LEXEME_NUMBER: return parse_number(cursor, out);
    case LEXEME_NAME: return parse_name(cursor, out);
    default: break;
    }
    if (cursor_accept(cursor, "["))
        return cursor_wrap(cursor, NODE_LIST, out) &&
               parse_items(cursor, parse_expression, "]", &(*out)->items);
    if (cursor_accept(cursor, "{"))
        return cursor_wrap(cursor, NODE_MAP, out) && parse_items(cursor, parse_pair, "}", &(*out)->items);
    if (!cursor_accept(cursor, "(")) {
        cursor_report(cursor, "a value");
        return false;
    }
    if (cursor_accept(cursor, ")"))
        return cursor_wrap(cursor, NODE_TUPLE, out);
    return parse_commas(cursor, parse_expression, out) && cursor_expect(cursor, ")");
}

/* ---- What follows a value ---- */

static bool parse_bound(Cursor *cursor, Node **out) {
    bool is_left_out = lexeme_is(cursor->at, ":") || lexeme_is(cursor->at, "]");
    return is_left_out ? make_constant(cursor, value_none(), out) : parse_expression(cursor, out);
}

static bool parse_subscript(Cursor *cursor, Node **subject) {
    Node *first = NULL;
    if (!parse_bound(cursor, &first) || !cursor_wrap(cursor, NODE_ITEM, subject))
        return false;
    if (!cursor_accept(cursor, ":")) {
        (*subject)->right = first;
        return cursor_expect(cursor, "]");
    }
    (*subject)->kind = NODE_SLICE;
    (*subject)->items = first;
    if (!parse_bound(cursor, &first->next))
        return false;
    Node **step = &first->next->next;
    return (cursor_accept(cursor, ":") ? parse_bound(cursor, step)
                                       : make_constant(cursor, value_none(), step)) &&
           cursor_expect(cursor, "]");
}

static bool parse_attribute(Cursor *cursor, Node **subject) {
    if (cursor->at->kind == LEXEME_NUMBER)
        return cursor_wrap(cursor, NODE_ITEM, subject) && parse_number(cursor, &(*subject)->right);
    return cursor_wrap(cursor, NODE_ATTRIBUTE, subject) && cursor_expect_name(cursor, &(*subject)->name);
}

static bool parse_postfixes(Cursor *cursor, Node **subject) {
    for (bool ok = true; ok;) {
        if (cursor_accept(cursor, "."))
            ok = parse_attribute(cursor, subject);
        else if (cursor_accept(cursor, "["))
            ok = parse_subscript(cursor, subject);
        else if (cursor_accept(cursor, "("))
            ok = cursor_wrap(cursor, NODE_CALL, subject) &&
                 parse_items(cursor, parse_argument, ")", &(*subject)->items);
        else
            return true;
    }
    return false;
}

bool parse_filters(Cursor *cursor, Node **subject) {
    do {
        if (!cursor_wrap(cursor, NODE_FILTER, subject) || !cursor_expect_name(cursor, &(*subject)->name) ||
            (cursor_accept(cursor, "(") && !parse_items(cursor, parse_argument, ")", &(*subject)->items)))
            return false;
    } while (cursor_accept(cursor, "|"));
    return true;
}

/* As in `x is divisibleby 3`. */
static bool starts_bare_argument(const Lexeme *next) {
    if (next->kind == LEXEME_SYMBOL)
        return lexeme_is(next, "[") || lexeme_is(next, "{");
    return !lexeme_is(next, "else") && !lexeme_is(next, "or") && !lexeme_is(next, "and");
}

static bool parse_test(Cursor *cursor, Node **subject) {
    bool negated = cursor_accept(cursor, "not");
    bool ok = cursor_wrap(cursor, NODE_TEST, subject) && cursor_expect_name(cursor, &(*subject)->name);
    if (ok && cursor_accept(cursor, "("))
        ok = parse_items(cursor, parse_argument, ")", &(*subject)->items);
    else if (ok && starts_bare_argument(cursor->at))
        ok = parse_primary(cursor, &(*subject)->items) && parse_postfixes(cursor, &(*subject)->items);
    return ok && (!negated || cursor_wrap(cursor, NODE_NOT, subject));
}

/* ---- Operators ---- */

/* -x is read as x * -1, and +x as x * 1. */
static bool parse_signed(Cursor *cursor, Node **out) {
    bool negative = cursor_accept(cursor, "-");
    if (!negative && !cursor_accept(cursor, "+"))
        return parse_primary(cursor, out) && parse_postfixes(cursor, out);
    if (!cursor_descend(cursor) || !parse_signed(cursor, out) || !cursor_wrap(cursor, NODE_BINARY, out))
        return false;
    cursor->depth--;
    (*out)->operation = OPERATION_MULTIPLY;
    return make_constant(cursor, value_int(negative ? -1 : 1), &(*out)->right);
}

static bool parse_operand(Cursor *cursor, Node **out) {
    for (bool ok = parse_signed(cursor, out); ok;) {
        if (cursor_accept(cursor, "|"))
            ok = parse_filters(cursor, out);
        else if (cursor_accept(cursor, "is"))
            ok = parse_test(cursor, out);
        else
            return true;
    }
    return false;
}

/* Passes the next lexemes if they spell an operation from `first` to `last`. */
static bool accept_operation(Cursor *cursor, Operation first, Operation last, Operation *out) {
    for (*out = first; *out <= last; ++*out) {
        if (*out == OPERATION_NOT_IN && lexeme_is(cursor->at, "not") && lexeme_is(cursor->at + 1, "in")) {
            cursor->at += 2;
            return true;
        }
        if (cursor_accept(cursor, operation_symbol(*out)))
            return true;
    }
    return false;
}

static bool parse_arithmetic(Cursor *cursor, size_t level, Node **out) {
    static const Operation LEVELS[][2] = {{OPERATION_ADD, OPERATION_SUBTRACT},
                                          {OPERATION_JOIN, OPERATION_JOIN},
                                          {OPERATION_MULTIPLY, OPERATION_REMAINDER},
                                          {OPERATION_POWER, OPERATION_POWER}};
    if (level == COUNT_OF(LEVELS))
        return parse_operand(cursor, out);
    if (!parse_arithmetic(cursor, level + 1, out))
        return false;
    for (Operation operation; accept_operation(cursor, LEVELS[level][0], LEVELS[level][1], &operation);) {
        if (!cursor_wrap(cursor, NODE_BINARY, out) || !parse_arithmetic(cursor, level + 1, &(*out)->right))
            return false;
        (*out)->operation = operation;
    }
    return true;
}

/* a < b < c is read as a < b and b < c. */
static bool parse_comparison(Cursor *cursor, Node **out) {
    if (!parse_arithmetic(cursor, 0, out))
        return false;
    Node *last_operand = NULL;
    for (Operation operation; accept_operation(cursor, OPERATION_EQUAL, OPERATION_NOT_IN, &operation);) {
        Node **slot = out;
        if (last_operand) {
            if (!cursor_wrap(cursor, NODE_AND, out))
                return false;
            slot = &(*out)->right;
            *slot = last_operand;
        }
        if (!cursor_wrap(cursor, NODE_BINARY, slot) || !parse_arithmetic(cursor, 0, &(*slot)->right))
            return false;
        (*slot)->operation = operation;
        last_operand = (*slot)->right;
    }
    return true;
}

static bool parse_negation(Cursor *cursor, Node **out) {
    if (!cursor_descend(cursor))
        return false;
    bool ok = cursor_accept(cursor, "not") ? parse_negation(cursor, out) && cursor_wrap(cursor, NODE_NOT, out)
                                           : parse_comparison(cursor, out);
    cursor->depth--;
    return ok;
}

static bool parse_conjunction(Cursor *cursor, Node **out) {
    bool ok = parse_negation(cursor, out);
    while (ok && cursor_accept(cursor, "and"))
        ok = cursor_wrap(cursor, NODE_AND, out) && parse_negation(cursor, &(*out)->right);
    return ok;
}

bool parse_unconditional(Cursor *cursor, Node **out) {
    bool ok = parse_conjunction(cursor, out);
    while (ok && cursor_accept(cursor, "or"))
        ok = cursor_wrap(cursor, NODE_OR, out) && parse_conjunction(cursor, &(*out)->right);
    return ok;
}

bool parse_expression(Cursor *cursor, Node **out) {
    bool ok = parse_unconditional(cursor, out);
    while (ok && cursor_accept(cursor, "if")) {
        ok = cursor_wrap(cursor, NODE_CONDITIONAL, out) && parse_unconditional(cursor, &(*out)->condition);
        if (ok && cursor_accept(cursor, "else")) {
            out = &(*out)->right;
            ok = parse_unconditional(cursor, out);
        }
    }
    return ok;
}

bool parse_commas(Cursor *cursor, bool (*part)(Cursor *, Node **), Node **out) {
    Node *last = NULL;
    if (!part(cursor, &last))
        return false;
    if (!lexeme_is(cursor->at, ",")) {
        *out = last;
        return true;
    }
    if (!cursor_wrap(cursor, NODE_TUPLE, out))
        return false;
    for ((*out)->items = last; cursor_accept(cursor, ","); last = last->next) {
        if (lexeme_is(cursor->at, ")") || lexeme_is(cursor->at, "%}") || lexeme_is(cursor->at, "}}"))
            break;
        if (!part(cursor, &last->next))
            return false;
    }
    return true;
}
