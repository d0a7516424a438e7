/* Parses Jinja's expressions. `*out` starts as NULL. */
#pragma once

#include "text/template/cursor.h"

bool parse_expression(Cursor *cursor, Node **out);

/* An expression with no `a if b else c` outside brackets, so that an `if` may follow it. */
bool parse_unconditional(Cursor *cursor, Node **out);

/* One `part`, or a tuple of them with commas and no brackets. */
bool parse_commas(Cursor *cursor, bool (*part)(Cursor *, Node **), Node **out);

/* Applies `name(arguments) | name ...` to `*subject`. */
bool parse_filters(Cursor *cursor, Node **subject);
