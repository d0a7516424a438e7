/* Values as text, spelled as Python spells them. */
#pragma once

#include "text/template/value.h"

/* str(value) */
bool print_value(Run *run, Value value, Value *out);

/* str(value), repr(value) or ascii(value), where `conversion` is s, r or a. */
bool print_converted(Run *run, Value value, char conversion, Value *out);

/* The arguments of json.dumps. */
typedef struct {
    bool ensure_ascii, sort_keys, has_indent;
    Span indent, item_separator, key_separator;
} JsonStyle;

bool print_json(Run *run, Value value, const JsonStyle *style, Value *out);

/* The value with HTML's special characters escaped, unless it is markup already. */
bool print_markup(Run *run, Value value, Value *out);
