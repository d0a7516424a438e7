#include "text/grammar/regex_class.h"

#include "text/grammar/code_set.h"
#include "text/quote.h"
#include "text/unicode.h"

#include <ctype.h>
#include <stdlib.h>

/* In place of a code point, for an escape such as \d that has added its own members to the set. */
enum { MANY_CODES = -1 };

static Span rest_of(const PatternCursor *cursor, size_t at) {
    return span_slice(cursor->text, at, cursor->text.size);
}

bool pattern_take(PatternCursor *cursor, const char *word) {
    bool found = span_starts_with(rest_of(cursor, cursor->at), span_of(word));
    cursor->at += found ? strlen(word) : 0;
    return found;
}

bool pattern_malformed(const PatternCursor *cursor, size_t at, const char *fault) {
    return error_input(cursor->err, "the regular expression has %s at byte %zu, %s", fault, at,
                       span_quote(rest_of(cursor, at)).text);
}

bool pattern_unsupported(const PatternCursor *cursor, size_t at, const char *construct) {
    return error_input(cursor->err,
                       "the regular expression has %s at byte %zu, %s, which cannot be enforced; write it "
                       "without one",
                       construct, at, span_quote(rest_of(cursor, at)).text);
}

/* The next byte, or 0 at the end. */
static unsigned char peek(const PatternCursor *cursor) {
    return cursor->at < cursor->text.size ? (unsigned char)cursor->text.data[cursor->at] : 0;
}

static int32_t take_code(PatternCursor *cursor) {
    Utf8Char character = utf8_at(cursor->text, cursor->at);
    cursor->at += character.size;
    return character.code;
}

static bool take_digits(PatternCursor *cursor, int radix, int least, int most, int32_t *code) {
    int64_t value = 0;
    int count = 0;
    for (; count < most && isxdigit(peek(cursor)); count++, cursor->at++) {
        int digit = isdigit(peek(cursor)) ? peek(cursor) - '0' : tolower(peek(cursor)) - 'a' + 10;
        if (digit >= radix)
            break;
        value = value * radix + digit;
    }
    *code = (int32_t)MIN(value, CODE_POINT_MAX);
    return count >= least && value <= CODE_POINT_MAX;
}

/* Reads what follows \x, \u or \U. A pair of surrogates is one character. */
static bool take_hex_code(PatternCursor *cursor, int digits, int32_t *code) {
    if (pattern_take(cursor, "{"))
        return take_digits(cursor, 16, 1, 8, code) && pattern_take(cursor, "}");
    if (!take_digits(cursor, 16, digits, digits, code))
        return false;
    size_t after = cursor->at;
    int32_t low;
    if (*code >> 10 == 0xD800 >> 10 && pattern_take(cursor, "\\u") && take_digits(cursor, 16, 4, 4, &low) &&
        low >> 10 == 0xDC00 >> 10)
        *code = 0x10000 + ((*code & 0x3FF) << 10) + (low & 0x3FF);
    else
        cursor->at = after;
    return true;
}

static bool read_property(PatternCursor *cursor, size_t start, CodeSet *set) {
    bool braced = pattern_take(cursor, "{");
    Span name = rest_of(cursor, cursor->at);
    const char *close = braced ? memchr(name.data, '}', name.size) : NULL;
    if (braced ? !close : name.size == 0)
        return pattern_malformed(cursor, start, "an unfinished Unicode property");
    name.size = braced ? (size_t)(close - name.data) : 1;
    cursor->at += name.size + braced;
    return code_set_add_property(cursor->terms, set, name) ||
           pattern_unsupported(cursor, start, "a Unicode property other than a general category");
}

/* Adds the class of \d, \w, \s or \p, or for a capital letter its complement. */
static bool read_named_class(PatternCursor *cursor, size_t start, int letter, CodeSet *set) {
    static const struct {
        char letter;
        CodeRange codes;
    } members[] = {
        {'d', {'0', '9'}},       {'w', {'0', '9'}},       {'w', {'A', 'Z'}},       {'w', {'_', '_'}},
        {'w', {'a', 'z'}},       {'s', {'\t', '\r'}},     {'s', {' ', ' '}},       {'s', {0xA0, 0xA0}},
        {'s', {0x1680, 0x1680}}, {'s', {0x2000, 0x200A}}, {'s', {0x2028, 0x2029}}, {'s', {0x202F, 0x202F}},
        {'s', {0x205F, 0x205F}}, {'s', {0x3000, 0x3000}}, {'s', {0xFEFF, 0xFEFF}},
    };
    CodeSet named = {0};
    bool ok = tolower(letter) != 'p' || read_property(cursor, start, &named);
    for (size_t i = 0; i < COUNT_OF(members); i++)
        if (members[i].letter == tolower(letter))
            code_set_add(cursor->terms, &named, members[i].codes.first, members[i].codes.last);
    /* Otherwise \W would hold the Kelvin sign, and so `k` too. */
    if (cursor->ignores_case && letter == 'W')
        code_set_fold(cursor->terms, &named);
    if (isupper(letter))
        code_set_invert(cursor->terms, &named);
    for (uint32_t i = 0; i < named.count; i++)
        code_set_add(cursor->terms, set, named.at[i].first, named.at[i].last);
    free(named.at);
    return ok;
}

/* Reads what follows a backslash. A \b comes here only from inside brackets, where it is a backspace. */
static bool read_escape(PatternCursor *cursor, CodeSet *set, int32_t *code) {
    static const char letters[] = "abfnrtv", controls[] = "\a\b\f\n\r\t\v";
    size_t start = cursor->at - 1;
    if (cursor->at == cursor->text.size)
        return pattern_malformed(cursor, start, "a backslash with nothing after it");
    int32_t letter = *code = take_code(cursor);
    if (letter >= 0x80 || !isalnum(letter))
        return true;
    if (strchr("dDwWsSpP", letter)) {
        *code = MANY_CODES;
        return read_named_class(cursor, start, letter, set);
    }
    if (strchr(letters, letter)) {
        *code = (unsigned char)controls[strchr(letters, letter) - letters];
        return true;
    }
    if (letter == 'x' || letter == 'u' || letter == 'U')
        return take_hex_code(cursor,
                             letter == 'x'   ? 2
                             : letter == 'u' ? 4
                                             : 8,
                             code) ||
               pattern_malformed(cursor, start, "a malformed code point");
    if (letter == '0')
        return take_digits(cursor, 8, 0, 2, code);
    if (letter == 'c' && peek(cursor) < 0x80 && isalpha(peek(cursor))) {
        *code = take_code(cursor) % 32;
        return true;
    }
    if (isdigit(letter) || letter == 'k')
        return pattern_unsupported(cursor, start, "a back-reference");
    return pattern_malformed(cursor, start, "an unknown escape");
}

static bool read_member(PatternCursor *cursor, CodeSet *set, int32_t *code) {
    if (pattern_take(cursor, "\\"))
        return read_escape(cursor, set, code);
    *code = take_code(cursor);
    return true;
}

static bool at_posix_class(const PatternCursor *cursor) {
    PatternCursor ahead = *cursor;
    if (!pattern_take(&ahead, "[:") || !islower(peek(&ahead)))
        return false;
    while (islower(peek(&ahead)))
        ahead.at++;
    return pattern_take(&ahead, ":]");
}

/* Reads the members of a class, and its closing bracket. */
static bool read_members(PatternCursor *cursor, size_t start, CodeSet *set) {
    while (!pattern_take(cursor, "]") && cursor->terms->fault == TERMS_FINE) {
        size_t member = cursor->at;
        int32_t first, last;
        if (member == cursor->text.size)
            return pattern_malformed(cursor, start, "an unclosed bracket");
        if (at_posix_class(cursor))
            return pattern_unsupported(cursor, member, "a POSIX class");
        if (!read_member(cursor, set, &first))
            return false;
        last = first;
        Span rest = rest_of(cursor, cursor->at);
        if (first != MANY_CODES && rest.size >= 2 && rest.data[0] == '-' && rest.data[1] != ']') {
            cursor->at++;
            if (!read_member(cursor, set, &last))
                return false;
            /* Next to a class such as \w, a hyphen is itself. */
            if (last == MANY_CODES) {
                code_set_add(cursor->terms, set, '-', '-');
                last = first;
            }
        }
        if (last < first)
            return pattern_malformed(cursor, member, "a range that runs backwards");
        if (first != MANY_CODES)
            code_set_add(cursor->terms, set, first, last);
    }
    return true;
}

bool pattern_read_character(PatternCursor *cursor, Term *out) {
    static const CodeRange within_line[] = {
        {0, '\n' - 1}, {'\n' + 1, '\r' - 1}, {'\r' + 1, 0x2027}, {0x202A, CODE_POINT_MAX}};
    Terms *terms = cursor->terms;
    if (pattern_take(cursor, ".")) {
        *out = cursor->dot_is_any ? spell_any_character(terms, cursor->spelling)
                                  : spell_class(terms, within_line, COUNT_OF(within_line), cursor->spelling);
        return true;
    }
    size_t start = cursor->at;
    bool bracketed = pattern_take(cursor, "["), negated = bracketed && pattern_take(cursor, "^");
    CodeSet set = {0};
    int32_t code = MANY_CODES;
    bool ok = bracketed ? read_members(cursor, start, &set) : read_member(cursor, &set, &code);
    if (ok && code != MANY_CODES && !cursor->ignores_case) {
        *out = spell_character(terms, code, cursor->spelling);
    } else if (ok) {
        if (code != MANY_CODES)
            code_set_add(terms, &set, code, code);
        if (cursor->ignores_case)
            code_set_fold(terms, &set);
        if (negated)
            code_set_invert(terms, &set);
        *out = spell_class(terms, set.at, set.count, cursor->spelling);
    }
    free(set.at);
    return ok;
}
