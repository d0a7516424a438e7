#include "text/calls/pattern.h"

#include <ctype.h>
#include <stdlib.h>

enum { MOST_BLANKS = 96, MOST_ID_BYTES = 64, MOST_WORD_BYTES = 320 };

const char *const PATTERN_NARROW_GAPS[PATTERN_NARROW_GAP_COUNT] = {"", " ", "\n", "\n\n", "\n  ", "\n    "};

/* What is left to match. */
typedef struct {
    const char *pattern, *then;
    GapWidth gaps;
} Remainder;

static MatchVerdict match_rest(MatchCursor *cursor, Remainder rest);

static MatchVerdict match_text(MatchCursor *cursor, Span wanted) {
    size_t size = MIN(wanted.size, cursor->text.size - cursor->at);
    if (memcmp(cursor->text.data + cursor->at, wanted.data, size) != 0)
        return MATCH_NO;
    cursor->at += size;
    return size == wanted.size ? MATCH_YES : MATCH_UNDECIDED;
}

static bool is_id_byte(char byte) {
    return isalnum((unsigned char)byte) || byte == '_' || byte == '-';
}

static bool is_word_byte(char byte) {
    return byte != '<' && byte != '\n' && !pattern_is_code(byte);
}

static MatchVerdict match_run(MatchCursor *cursor, bool (*belongs)(char), size_t most) {
    for (size_t count = 0; count < most; count++, cursor->at++) {
        if (cursor->at == cursor->text.size)
            return MATCH_UNDECIDED;
        if (!belongs(cursor->text.data[cursor->at]))
            break;
    }
    return MATCH_YES;
}

/* One way to go on. The cursor moves only if it matches. */
static MatchVerdict try_way(MatchCursor *cursor, Span first, Remainder rest) {
    MatchCursor trial = *cursor;
    MatchVerdict verdict = match_text(&trial, first);
    if (verdict == MATCH_YES)
        verdict = match_rest(&trial, rest);
    if (verdict == MATCH_YES)
        *cursor = trial;
    return verdict;
}

static MatchVerdict match_narrow_gap(MatchCursor *cursor, char symbol, Remainder rest) {
    MatchVerdict verdict = MATCH_NO;
    for (size_t i = 0; verdict == MATCH_NO && i < pattern_count_narrow_gaps(symbol); i++)
        verdict = try_way(cursor, span_of(PATTERN_NARROW_GAPS[i]), rest);
    return verdict;
}

/* The tools are sorted with the longest name first. */
static MatchVerdict match_name(MatchCursor *cursor, Remainder rest) {
    for (size_t i = 0; i < cursor->tools->count; i++) {
        const Tool *tool = &cursor->tools->tools[i];
        size_t end = cursor->at + tool->name.size;
        if (end < cursor->text.size && is_id_byte(cursor->text.data[end]))
            continue;
        MatchVerdict verdict = try_way(cursor, tool->name, rest);
        if (verdict == MATCH_YES && end == cursor->text.size)
            return MATCH_UNDECIDED;
        if (verdict == MATCH_YES)
            cursor->tool = tool;
        if (verdict != MATCH_NO)
            return verdict;
    }
    return MATCH_NO;
}

static MatchVerdict match_group(MatchCursor *cursor, Remainder rest) {
    MatchVerdict verdict = try_way(cursor, span_of(""), rest);
    rest.pattern = strchr(rest.pattern, ')') + 1;
    return verdict == MATCH_NO ? try_way(cursor, span_of(""), rest) : verdict;
}

static MatchVerdict match_rest(MatchCursor *cursor, Remainder rest) {
    MatchVerdict verdict = MATCH_YES;
    while (verdict == MATCH_YES && (*rest.pattern || *rest.then)) {
        if (!*rest.pattern)
            rest = (Remainder){rest.then, "", GAPS_WIDE};
        char symbol = *rest.pattern++;
        if (symbol == '$')
            return match_name(cursor, rest);
        if (symbol == '(')
            return match_group(cursor, rest);
        if (pattern_is_gap(symbol) && rest.gaps == GAPS_NARROW)
            return match_narrow_gap(cursor, symbol, rest);
        if (pattern_is_gap(symbol))
            verdict = match_run(cursor, pattern_is_blank, MOST_BLANKS);
        else if (symbol == '#')
            verdict = match_run(cursor, is_id_byte, MOST_ID_BYTES);
        else if (symbol == '*')
            verdict = match_run(cursor, is_word_byte, MOST_WORD_BYTES);
        else if (symbol != ')' && symbol != '?')
            verdict = match_text(cursor, (Span){symbol == '+' ? " " : &symbol, 1});
    }
    return verdict;
}

MatchVerdict pattern_match(MatchCursor *cursor, const char *pattern, GapWidth gaps, const char *then) {
    return try_way(cursor, span_of(""), (Remainder){pattern, then, gaps});
}

void pattern_write(Tape *out, const char *pattern, Span name, Span id) {
    for (; *pattern; pattern++) {
        if (*pattern == '?')
            pattern = strchr(pattern, ')');
        else if (*pattern == '$' || *pattern == '#')
            tape_put(out, *pattern == '$' ? name : id);
        else if (*pattern == '+')
            tape_put_byte(out, ' ');
        else if (!strchr("~*()", *pattern))
            tape_put_byte(out, *pattern);
    }
}

static void list_after(Tape *out, Tape *start, const char *pattern) {
    size_t size = start->bytes.size;
    char symbol = *pattern;
    if (!symbol) {
        tape_put(out, tape_span(start));
        tape_put_byte(out, '\0');
    } else if (pattern_is_gap(symbol)) {
        for (size_t i = 0; i < pattern_count_narrow_gaps(symbol); i++) {
            start->bytes.size = size;
            tape_print(start, PATTERN_NARROW_GAPS[i]);
            list_after(out, start, pattern + 1);
        }
    } else {
        if (symbol == '(')
            list_after(out, start, strchr(pattern, ')') + 1);
        else if (symbol != ')' && symbol != '?')
            tape_put(start, (Span){symbol == '+' ? " " : pattern, 1});
        list_after(out, start, pattern + 1);
    }
    start->bytes.size = size;
}

void pattern_list(Tape *out, const char *pattern) {
    Tape start = {0};
    list_after(out, &start, pattern);
    out->has_failed |= start.has_failed;
    free(start.bytes.data);
}
