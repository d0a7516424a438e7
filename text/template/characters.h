/* Valid UTF-8 as Python's str sees it. */
#pragma once

#include "text/unicode.h"

typedef enum { STRIP_LEFT = 1, STRIP_RIGHT = 2, STRIP_BOTH = 3 } StripSides;

bool character_is_space(int32_t code);
size_t characters_count(Span text);

/* The first byte of character number `index`, or the size of `text` where it has no more. */
size_t characters_offset(Span text, size_t index);

/* Drops the characters of `set` from the ends, or white space where `set` is NULL. */
Span characters_strip(Span text, const Span *set, StripSides sides);

/* The first place of `part` at or after `from`, or SIZE_MAX. */
size_t characters_find(Span text, Span part, size_t from);

/* The first line, without its end. Moves `rest` past that end. */
Span characters_take_line(Span *rest);

static inline bool span_is(Span span, const char *string) {
    return span_equals(span, span_of(string));
}

static inline Span span_from(Span span, size_t begin) {
    return span_slice(span, begin, span.size);
}
