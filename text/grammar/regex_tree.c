#include "text/grammar/regex_tree.h"

#include "text/grammar/algebra.h"
#include "text/grammar/regex_class.h"
#include "text/unicode.h"

#include <ctype.h>

enum { MAX_GROUP_DEPTH = 100, MAX_COUNT = 1000 * 1000 * 1000 };

typedef struct {
    PatternCursor cursor;
    PatternTree *tree;
    int depth;
} PatternReader;

static bool read_choice(PatternReader *reader, PatternNode *out);

static PatternNode plain(Term term) {
    return (PatternNode){.kind = PATTERN_PLAIN, .plain = term};
}

/* Makes `child` the last child of `parent`. */
static bool adopt(PatternReader *reader, PatternNode *parent, PatternNode child) {
    Terms *terms = reader->cursor.terms;
    child.previous = parent->last_child;
    parent->last_child = reader->tree->count;
    parent->looks_ahead |= child.looks_ahead;
    store_spend(terms, 8);
    LIST_PUSH(terms, *reader->tree, child);
    return terms_ok(terms, reader->cursor.err);
}

/* Reads flags such as `i` or `-s`, up to a colon or a parenthesis. */
static bool read_flags(PatternCursor *cursor, size_t start) {
    for (bool on = true;;) {
        if (pattern_take(cursor, "i"))
            cursor->ignores_case = on;
        else if (pattern_take(cursor, "s"))
            cursor->dot_is_any = on;
        else if (on && pattern_take(cursor, "-"))
            on = false;
        else if (pattern_take(cursor, "m") || pattern_take(cursor, "x") || pattern_take(cursor, "u") ||
                 pattern_take(cursor, "a"))
            return pattern_unsupported(cursor, start, "a flag other than `i` and `s`");
        else
            return true;
    }
}

static bool skip_past(PatternCursor *cursor, const char *end) {
    for (; cursor->at < cursor->text.size; cursor->at++)
        if (pattern_take(cursor, end))
            return true;
    return false;
}

static bool refuse_group(PatternCursor *cursor, size_t start) {
    static const char *const refused[][2] = {
        {"?<=", "a look-behind"},  {"?<!", "a look-behind"}, {"?P=", "a back-reference"},
        {"?>", "an atomic group"}, {"?(", "a condition"},    {"?R", "a recursion"},
    };
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        if (pattern_take(cursor, refused[i][0]))
            return !pattern_unsupported(cursor, start, refused[i][1]);
    return false;
}

/* Reads what follows an opening parenthesis. */
static bool read_group(PatternReader *reader, PatternNode *out) {
    PatternCursor *cursor = &reader->cursor, outside = *cursor;
    size_t start = cursor->at - 1;
    *out = plain(TERM_EMPTY);
    if (refuse_group(cursor, start))
        return false;
    if (pattern_take(cursor, "?#"))
        return skip_past(cursor, ")") || pattern_malformed(cursor, start, "an unclosed comment");
    PatternKind kind = PATTERN_PLAIN;
    if (pattern_take(cursor, "?=")) {
        kind = PATTERN_AHEAD;
    } else if (pattern_take(cursor, "?!")) {
        kind = PATTERN_NOT_AHEAD;
    } else if (pattern_take(cursor, "?<") || pattern_take(cursor, "?P<")) {
        if (!skip_past(cursor, ">"))
            return pattern_malformed(cursor, start, "an unclosed name");
    } else if (pattern_take(cursor, "?")) {
        if (!read_flags(cursor, start))
            return false;
        /* Flags with no pattern last to the end of the enclosing group. */
        if (pattern_take(cursor, ")"))
            return true;
        if (!pattern_take(cursor, ":"))
            return pattern_malformed(cursor, start, "an unknown kind of group");
    }
    if (++reader->depth > MAX_GROUP_DEPTH)
        return pattern_malformed(cursor, start, "groups nested more than 100 deep");
    PatternNode inner;
    if (!read_choice(reader, &inner))
        return false;
    if (!pattern_take(cursor, ")"))
        return pattern_malformed(cursor, start, "an unclosed parenthesis");
    reader->depth--;
    cursor->ignores_case = outside.ignores_case;
    cursor->dot_is_any = outside.dot_is_any;
    *out = kind == PATTERN_PLAIN ? inner : (PatternNode){.kind = kind, .looks_ahead = true};
    return kind == PATTERN_PLAIN || adopt(reader, out, inner);
}

/* A count above MAX_COUNT reads as one more than it. */
static bool take_count(PatternCursor *cursor, uint32_t *count) {
    size_t start = cursor->at;
    uint64_t value = 0;
    for (; cursor->at < cursor->text.size && isdigit((unsigned char)cursor->text.data[cursor->at]);
         cursor->at++)
        value = MIN(value * 10 + (uint64_t)(cursor->text.data[cursor->at] - '0'), MAX_COUNT + 1);
    if (cursor->at > start)
        *count = (uint32_t)value;
    return cursor->at > start;
}

/* A brace that begins no count is left, to be read as itself. */
static bool take_quantifier(PatternCursor *cursor, uint32_t *least, uint32_t *most) {
    size_t start = cursor->at;
    *least = pattern_take(cursor, "+");
    *most = TERM_NO_LIMIT;
    if (*least == 1 || pattern_take(cursor, "*"))
        return true;
    if (pattern_take(cursor, "?")) {
        *most = 1;
        return true;
    }
    if (!pattern_take(cursor, "{"))
        return false;
    bool counted = take_count(cursor, least);
    if (pattern_take(cursor, ","))
        counted |= take_count(cursor, most);
    else
        *most = *least;
    if (counted && pattern_take(cursor, "}"))
        return true;
    cursor->at = start;
    return false;
}

static bool read_atom(PatternReader *reader, PatternNode *out) {
    PatternCursor *cursor = &reader->cursor;
    size_t start = cursor->at;
    *out = plain(TERM_NOTHING);
    uint32_t least, most;
    if (take_quantifier(cursor, &least, &most))
        return pattern_malformed(cursor, start, "a quantifier with nothing to repeat");
    if (pattern_take(cursor, "("))
        return read_group(reader, out);
    if (pattern_take(cursor, "^") || pattern_take(cursor, "\\A"))
        out->kind = PATTERN_START;
    else if (pattern_take(cursor, "$") || pattern_take(cursor, "\\Z") || pattern_take(cursor, "\\z"))
        out->kind = PATTERN_END;
    else if (pattern_take(cursor, "\\b"))
        *out = (PatternNode){.kind = PATTERN_BOUNDARY, .looks_ahead = true};
    else if (pattern_take(cursor, "\\B"))
        *out = (PatternNode){.kind = PATTERN_NO_BOUNDARY, .looks_ahead = true};
    else
        return pattern_read_character(cursor, &out->plain);
    return true;
}

static bool read_repeat(PatternReader *reader, PatternNode *out) {
    PatternCursor *cursor = &reader->cursor;
    size_t atom_start = cursor->at;
    if (!read_atom(reader, out))
        return false;
    size_t start = cursor->at;
    uint32_t least, most;
    if (!take_quantifier(cursor, &least, &most))
        return true;
    if (least > MAX_COUNT || (most > MAX_COUNT && most != TERM_NO_LIMIT))
        return pattern_malformed(cursor, start, "a count above 1,000,000,000");
    if (least > most)
        return pattern_malformed(cursor, start, "counts that run backwards");
    if (pattern_take(cursor, "+"))
        return pattern_unsupported(cursor, start, "a possessive quantifier");
    /* A lazy quantifier allows the same texts. */
    pattern_take(cursor, "?");
    PatternNode body = *out;
    *out = plain(term_repeat(cursor->terms, body.plain, least, most));
    if (body.kind == PATTERN_PLAIN)
        return true;
    if (body.looks_ahead && most > MAX_UNROLLED)
        return pattern_unsupported(cursor, atom_start,
                                   "a look-ahead or a word boundary inside a long repeat");
    if (least > MAX_UNROLLED)
        return pattern_unsupported(cursor, atom_start, "an anchor inside a long repeat");
    *out = (PatternNode){.kind = PATTERN_REPEAT, .plain = out->plain, .least = least, .most = most};
    return adopt(reader, out, body);
}

/* Gives a sequence or a choice its plain term, and drops its children if they are all plain. `base` is the
 * size that the tree had before them. */
static void close_list(PatternReader *reader, PatternNode *list, uint32_t base) {
    Terms *terms = reader->cursor.terms;
    uint32_t choices = terms->gathered.count;
    bool all_plain = true;
    list->plain = TERM_EMPTY;
    for (uint32_t at = list->last_child; at != 0; at = reader->tree->at[at].previous) {
        const PatternNode *child = &reader->tree->at[at];
        all_plain &= child->kind == PATTERN_PLAIN;
        if (list->kind == PATTERN_CHOICE)
            LIST_PUSH(terms, terms->gathered, child->plain);
        else
            list->plain = term_concat(terms, child->plain, list->plain);
    }
    if (list->kind == PATTERN_CHOICE)
        list->plain = algebra_union(terms, choices);
    if (all_plain) {
        *list = plain(list->plain);
        reader->tree->count = base;
    }
}

static bool read_sequence(PatternReader *reader, PatternNode *out) {
    const PatternCursor *cursor = &reader->cursor;
    uint32_t base = reader->tree->count;
    *out = (PatternNode){.kind = PATTERN_SEQUENCE};
    while (cursor->at < cursor->text.size && cursor->text.data[cursor->at] != '|' &&
           cursor->text.data[cursor->at] != ')') {
        PatternNode part;
        if (!read_repeat(reader, &part) || !adopt(reader, out, part))
            return false;
    }
    close_list(reader, out, base);
    return true;
}

static bool read_choice(PatternReader *reader, PatternNode *out) {
    uint32_t base = reader->tree->count;
    *out = (PatternNode){.kind = PATTERN_CHOICE};
    do {
        PatternNode branch;
        if (!read_sequence(reader, &branch) || !adopt(reader, out, branch))
            return false;
    } while (pattern_take(&reader->cursor, "|"));
    close_list(reader, out, base);
    return true;
}

bool regex_read(Terms *terms, Span pattern, Spelling spelling, PatternTree *tree, uint32_t *root,
                Error *err) {
    if (utf8_valid_size(pattern) != pattern.size)
        return error_input(err, "the regular expression is not UTF-8");
    PatternReader reader = {{.terms = terms, .text = pattern, .spelling = spelling, .err = err}, tree, 0};
    PatternNode top = {0}, whole;
    /* The index 0 means no node. */
    if (!adopt(&reader, &top, top) || !read_choice(&reader, &whole) || !adopt(&reader, &top, whole))
        return false;
    *root = top.last_child;
    return reader.cursor.at == pattern.size ||
           pattern_malformed(&reader.cursor, reader.cursor.at, "a parenthesis that closes nothing");
}
