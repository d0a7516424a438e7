/* The language of the table of formats. One pattern is matched by the parser, described for the grammar and
 * written into prompts. A character stands for itself, but for these:
 *
 *     ~, space, newline    a gap: any white space or none. It is written as nothing, a space and a newline
 *     +                    one space
 *     $                    a tool's name
 *     #                    letters and digits that make a call's id
 *     *                    words that the parser passes over, and that the grammar leaves out
 *     (...)                what may be left out. It holds no other such group
 *     (?...)               the same, and it is not written
 *
 * In a model's own patterns, and in the text that they are matched with, each special token among its marks
 * is a code: one byte that UTF-8 never has. Text that only spells such a token is therefore no mark. */
#pragma once

#include "text/calls/tape.h"
#include "text/calls/tools.h"

enum { PATTERN_FIRST_CODE = 0xf5, PATTERN_MAX_CODES = 0x100 - PATTERN_FIRST_CODE };

static inline bool pattern_is_code(char byte) {
    return (unsigned char)byte >= PATTERN_FIRST_CODE;
}

static inline bool pattern_is_blank(char byte) {
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

static inline bool pattern_is_gap(char symbol) {
    return symbol == '~' || symbol == ' ' || symbol == '\n';
}

typedef enum {
    GAPS_WIDE,
    /* Only those of PATTERN_NARROW_GAPS, and a space or nothing where the pattern has a space. A grammar
     * watches free text for a list of spellings, and the parser must find no more than it does. */
    GAPS_NARROW,
} GapWidth;

enum { PATTERN_NARROW_GAP_COUNT = 6 };
extern const char *const PATTERN_NARROW_GAPS[PATTERN_NARROW_GAP_COUNT];

/* How many of PATTERN_NARROW_GAPS the gap `symbol` stands for. */
static inline size_t pattern_count_narrow_gaps(char symbol) {
    return symbol == ' ' ? 2 : PATTERN_NARROW_GAP_COUNT;
}

typedef enum {
    MATCH_NO,
    MATCH_YES,
    MATCH_UNDECIDED, /* until there is more text. The other two never change with more */
} MatchVerdict;

typedef struct {
    Span text;
    size_t at;            /* moves past what matches */
    const ToolSet *tools; /* for $ */
    const Tool *tool;     /* that which $ matched */
} MatchCursor;

/* Matches `pattern`, and after it `then`, which has wide gaps. Looks a bounded way ahead. */
MatchVerdict pattern_match(MatchCursor *cursor, const char *pattern, GapWidth gaps, const char *then);

void pattern_write(Tape *out, const char *pattern, Span name, Span id);

/* Appends every text that the pattern matches with narrow gaps, each followed by a NUL. It has no $, # or *.
 */
void pattern_list(Tape *out, const char *pattern);
