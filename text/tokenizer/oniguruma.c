#include "text/tokenizer/oniguruma.h"

#include "text/quote.h"
#include "text/tokenizer/fields.h"
#include "text/words.h"

#include <ctype.h>

/* White_Space. PCRE2's own \s also takes U+180E. */
#define SPACES "\\t-\\r\\x{85}\\p{Z}"

/* The script Han, as of Unicode 16. PCRE2's own \p{Han} also takes the punctuation that is used with it. */
#define HAN                                                                                           \
    "\\x{2e80}-\\x{2e99}\\x{2e9b}-\\x{2ef3}\\x{2f00}-\\x{2fd5}\\x{3005}\\x{3007}\\x{3021}-\\x{3029}"  \
    "\\x{3038}-\\x{303b}\\x{3400}-\\x{4dbf}\\x{4e00}-\\x{9fff}\\x{f900}-\\x{fa6d}\\x{fa70}-\\x{fad9}" \
    "\\x{16fe2}\\x{16fe3}\\x{16ff0}\\x{16ff1}\\x{20000}-\\x{2a6df}\\x{2a700}-\\x{2b739}"              \
    "\\x{2b740}-\\x{2b81d}\\x{2b820}-\\x{2cea1}\\x{2ceb0}-\\x{2ebe0}\\x{2ebf0}-\\x{2ee5d}"            \
    "\\x{2f800}-\\x{2fa1d}\\x{30000}-\\x{3134a}\\x{31350}-\\x{323af}"

/* PCRE2 has no &&, so each of Kimi's two classes is written as all that it leaves out. */
#define LETTERS_BUT(cases) "[^" cases "\\p{N}\\p{P}\\p{S}\\p{Z}\\p{C}" HAN "]"

typedef struct {
    Span rest;
    int depth; /* of character classes, which nest in Oniguruma and are flattened */
    ByteBuffer *out;
    Error *err;
} Translation;

static bool starts(const Translation *state, const char *start) {
    return span_starts_with(state->rest, span_of(start));
}

/* The byte `at` bytes ahead, or 0. */
static int peek(const Translation *state, size_t at) {
    return at < state->rest.size ? (uint8_t)state->rest.data[at] : 0;
}

static bool is_among(int byte, const char *set) {
    return byte != 0 && strchr(set, byte);
}

static bool replace(Translation *state, size_t size, Span with) {
    state->rest = span_slice(state->rest, size, state->rest.size);
    return buffer_append(state->out, with, state->err);
}

static bool keep(Translation *state, size_t size) {
    return replace(state, size, span_slice(state->rest, 0, size));
}

static bool refuse(const Translation *state, size_t size) {
    Span construct = span_slice(state->rest, 0, MIN(size, state->rest.size));
    return error_unsupported(state->err, "%s in a pattern", span_quote(construct).text);
}

/* The size of an escape such as \p{Lu}; 0 if its braces are missing. */
static size_t braced_size(const Translation *state) {
    const char *close = peek(state, 2) == '{' ? memchr(state->rest.data, '}', state->rest.size) : NULL;
    return close ? (size_t)(close + 1 - state->rest.data) : 0;
}

/* Only general categories and Han: the two disagree on what a script holds. */
static bool translate_property(Translation *state) {
    size_t size = braced_size(state);
    if (starts(state, "\\p{Han}"))
        return replace(state, size, span_of(state->depth > 0 ? HAN : "[" HAN "]"));
    bool category = (size == 5 || size == 6) && is_among(peek(state, 3), "CLMNPSZ");
    return category ? keep(state, size) : refuse(state, MAX(size, 2));
}

static bool translate_code(Translation *state) {
    if (starts(state, "\\u") && state->rest.size >= 6)
        return replace(state, 2, span_of("\\x{")) && keep(state, 4) && replace(state, 0, span_of("}"));
    if (starts(state, "\\x") && braced_size(state) > 0)
        return keep(state, braced_size(state));
    /* To Oniguruma, \x80 and above are bytes and not characters. */
    bool ascii = starts(state, "\\x") && is_among(peek(state, 2), "01234567") && isxdigit(peek(state, 3));
    return ascii ? keep(state, 4) : refuse(state, 4);
}

static bool translate_escape(Translation *state) {
    bool in_class = state->depth > 0;
    int letter = peek(state, 1);
    switch (letter) {
    case 's': return replace(state, 2, span_of(in_class ? SPACES : "[" SPACES "]"));
    case 'S': return replace(state, 2, span_of(in_class ? "\\x{180e}\\S" : "[^" SPACES "]"));
    case 'd': return replace(state, 2, span_of("\\p{Nd}"));
    case 'D': return replace(state, 2, span_of("\\P{Nd}"));
    case 'v': return replace(state, 2, span_of("\\x{b}"));
    case 'p':
    case 'P': return translate_property(state);
    case 'u':
    case 'x': return translate_code(state);
    default: break;
    }
    bool same = is_among(letter, "fnrtAzZ") || (letter != 0 && !isalnum(letter));
    return same ? keep(state, 2) : refuse(state, 2);
}

/* Flattening would make a range of a hyphen that is beside an inner bracket, and "[]" is read in two ways. */
static bool open_class(Translation *state) {
    bool inner = state->depth++ > 0;
    size_t size = starts(state, "[^") ? 2 : 1;
    if (peek(state, size) == ']')
        return refuse(state, size + 1);
    if (!inner)
        return keep(state, size);
    return is_among(peek(state, 1), "^:-") ? refuse(state, 2) : replace(state, 1, span_of(""));
}

static bool translate_in_class(Translation *state) {
    bool inner = state->depth > 1;
    if (starts(state, "&&") || starts(state, "-[") || (inner && (starts(state, "-]") || starts(state, "]-"))))
        return refuse(state, 2);
    if (!starts(state, "]"))
        return keep(state, 1);
    state->depth--;
    return replace(state, 1, span_of(inner ? "" : "]"));
}

static bool translate_group(Translation *state) {
    static const char *const SAME[] = {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};
    for (size_t i = 0; i < COUNT_OF(SAME); i++)
        if (starts(state, SAME[i]))
            return keep(state, strlen(SAME[i]));
    return is_among(peek(state, 1), "?*") ? refuse(state, 4) : keep(state, 1);
}

/* In Ruby, {,n} is a count, {n,m}+ repeats a count and {n}? makes one optional. */
static bool translate_count(Translation *state) {
    size_t end = 1;
    while (is_among(peek(state, end), "0123456789,"))
        end++;
    bool range = memchr(state->rest.data, ',', end);
    bool differs = peek(state, 1) == ',' || is_among(peek(state, end + 1), range ? "+" : "+?");
    return peek(state, end) == '}' && differs ? refuse(state, end + 2) : keep(state, end);
}

static bool translate_next(Translation *state) {
    if (state->depth == 0 && starts(state, KIMI_UPPER))
        return replace(state, strlen(KIMI_UPPER), span_of(LETTERS_BUT("\\p{Ll}")));
    if (state->depth == 0 && starts(state, KIMI_LOWER))
        return replace(state, strlen(KIMI_LOWER), span_of(LETTERS_BUT("\\p{Lu}\\p{Lt}")));
    if (starts(state, "\\"))
        return translate_escape(state);
    if (starts(state, "["))
        return open_class(state);
    if (state->depth > 0)
        return translate_in_class(state);
    if (starts(state, "("))
        return translate_group(state);
    return starts(state, "{") ? translate_count(state) : keep(state, 1);
}

bool oniguruma_translate(Span pattern, ByteBuffer *out, Error *err) {
    Translation state = {.rest = pattern, .out = out, .err = err};
    while (state.rest.size > 0)
        if (!translate_next(&state))
            return false;
    return true;
}
