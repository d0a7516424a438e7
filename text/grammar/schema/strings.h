/* Sets of strings, and their terms. */
#pragma once

#include "text/grammar/schema/formats.h"
#include "text/grammar/schema/node.h"
#include "text/grammar/spelling.h"

/* In the order of span_order. */
typedef struct {
    const Span *items;
    size_t count;
} StringSet;

/* It is a pattern, a format or else a set. */
typedef struct {
    struct StringPattern *pattern;
    const StringFormat *format;
    StringSet set;
    bool is_negated;
} StringTest;

typedef struct StringShape {
    uint32_t least, most; /* characters */
    const StringTest *tests;
    size_t test_count;
} StringShape;

/* Formats are known only from two sides. A set that is to be written must be no larger than the true one, and
 * a set that is to be excluded or proved empty no smaller. */
typedef enum { STRINGS_SURELY, STRINGS_MAYBE } StringsSide;

/* For qsort and bsearch, over anything that begins with a Span. */
int span_order(const void *one, const void *other);

static inline Span json_span(const json_t *string) {
    return (Span){json_string_value(string), json_string_length(string)};
}

/* A fault of the pattern is reported at `keyword` of `place`, once the pattern is used. */
StringTest string_test_pattern(Schemas *schemas, Span pattern, const json_t *place, const char *keyword);

/* Sorts `items`, and keeps them. */
StringTest string_test_set(Span *items, size_t count);

const StringShape *strings_passing(Schemas *schemas, StringTest test);

/* The set that holds all strings of the shape, if it has one. */
const StringSet *strings_listed(const StringShape *shape);

bool strings_have(Schemas *schemas, const StringShape *shape, Span text, StringsSide side);

/* NULL where they plainly share no string. */
const StringShape *strings_meet(Schemas *schemas, const StringShape *one, const StringShape *other);

/* Adds shapes that together have the strings outside `shape`. */
void strings_outside(Schemas *schemas, const StringShape *shape, Shapes *out);

/* One string with no quotes, in a single way: as it is, or as JSON is usually written. */
Term string_literal(Schemas *schemas, Span text, Spelling spelling);

/* The strings with no quotes. `shape` may be NULL. From STRINGS_MAYBE come all spellings of each. */
Term strings_term(Schemas *schemas, const StringShape *shape, Spelling spelling, StringsSide side);

/* The same for all strings that a schema accepts. */
Term schema_strings_term(Schemas *schemas, Schema *schema, Spelling spelling, StringsSide side);
