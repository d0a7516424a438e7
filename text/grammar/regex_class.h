/* The cursor over a regular expression, and the parts of its syntax that stand for one character. */
#pragma once

#include "text/grammar/spelling.h"

typedef struct {
    Terms *terms;
    Span text; /* valid UTF-8 */
    size_t at;
    Spelling spelling;
    bool ignores_case, dot_is_any;
    Error *err;
} PatternCursor;

/* Steps over `word` if it comes next. */
bool pattern_take(PatternCursor *cursor, const char *word);

/* Each is false, with an error that quotes the pattern from `at` on. */
bool pattern_malformed(const PatternCursor *cursor, size_t at, const char *fault);
bool pattern_unsupported(const PatternCursor *cursor, size_t at, const char *construct);

/* Reads a literal, a dot, an escape or a class in brackets. The cursor is not at the end. */
bool pattern_read_character(PatternCursor *cursor, Term *out);
