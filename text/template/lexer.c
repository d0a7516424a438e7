#include "text/template/lexer.h"

#include "text/quote.h"

#include <ctype.h>
#include <stdlib.h>
#include <utf8proc.h>

typedef struct {
    Span rest; /* followed by a NUL */
    const char *begin;
    int line;
    Arena *arena;
    ByteBuffer *out;
    Error *err;
} Lexer;

/* Jinja reads every kind of line end as LF, and drops one from the end. */
static bool copy_source(Span source, Lexer *lexer) {
    char *copy = arena_take(lexer->arena, source.size + 1, lexer->err);
    if (!copy)
        return false;
    size_t size = 0;
    for (size_t at = 0; at < source.size; at++) {
        at += span_starts_with(span_from(source, at), span_of("\r\n"));
        copy[size++] = (char)(source.data[at] == '\r' ? '\n' : source.data[at]);
    }
    if (size > 0 && copy[size - 1] == '\n')
        copy[--size] = '\0';
    lexer->rest = (Span){copy, size};
    lexer->begin = copy;
    return true;
}

static Span advance(Lexer *lexer, size_t size) {
    Span passed = span_slice(lexer->rest, 0, size);
    for (size_t at = 0; at < size; at++)
        lexer->line += passed.data[at] == '\n';
    lexer->rest = span_from(lexer->rest, size);
    return passed;
}

static bool skip(Lexer *lexer, const char *text) {
    bool found = span_starts_with(lexer->rest, span_of(text));
    advance(lexer, found ? strlen(text) : 0);
    return found;
}

static void skip_space(Lexer *lexer) {
    advance(lexer, lexer->rest.size - characters_strip(lexer->rest, NULL, STRIP_LEFT).size);
}

static bool emit(Lexer *lexer, LexemeKind kind, Span text) {
    Lexeme lexeme = {kind, lexer->line, text};
    return buffer_append(lexer->out, (Span){(const char *)&lexeme, sizeof lexeme}, lexer->err);
}

/* ---- Inside a tag ---- */

/* Reads up to `most` digits of a number in `base`, and returns how many there were. */
static size_t read_digits(const char *text, size_t most, int base, int64_t *out) {
    char digits[9] = {0};
    size_t count = MIN(most, strspn(text, base == 8 ? "01234567" : "0123456789abcdefABCDEF"));
    memcpy(digits, text, count);
    *out = strtoll(digits, NULL, base);
    return count;
}

/* Reads what follows a backslash, as Python does. What it writes is never longer than what it reads. */
static bool read_escape(Lexer *lexer, char **out) {
    static const char LETTERS[] = "\\'\"abfnrtv", MEANINGS[] = "\\'\"\a\b\f\n\r\t\v";
    char letter = *lexer->rest.data;
    const char *simple = letter ? strchr(LETTERS, letter) : NULL;
    size_t hex_digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    int64_t code = simple ? MEANINGS[simple - LETTERS] : '\\';
    if (skip(lexer, "\n"))
        return true;
    if (letter == 'N')
        return error_input(lexer->err, "the escape \\N is not supported");
    if (hex_digits) {
        if (read_digits(lexer->rest.data + 1, hex_digits, 16, &code) < hex_digits || code > 0x10ffff ||
            !utf8proc_codepoint_valid((int32_t)code))
            return error_input(lexer->err, "the escape \\%c is not followed by a character's code", letter);
        advance(lexer, 1 + hex_digits);
    } else if (letter >= '0' && letter <= '7')
        advance(lexer, read_digits(lexer->rest.data, 3, 8, &code));
    else if (simple)
        advance(lexer, 1);
    *out += utf8proc_encode_char((int32_t)code, (uint8_t *)*out);
    return true;
}

static bool lex_string(Lexer *lexer) {
    Span rest = lexer->rest;
    size_t close = 1;
    while (close < rest.size && rest.data[close] != rest.data[0])
        close += rest.data[close] == '\\' ? 2 : 1;
    if (close >= rest.size)
        return error_input(lexer->err, "a string has no closing quote");
    char *text = arena_take(lexer->arena, close, lexer->err), *end = text;
    if (!text)
        return false;
    for (advance(lexer, 1); lexer->rest.data < rest.data + close;) {
        if (!skip(lexer, "\\"))
            *end++ = *advance(lexer, 1).data;
        else if (!read_escape(lexer, &end))
            return false;
    }
    advance(lexer, 1);
    return emit(lexer, LEXEME_STRING, (Span){text, (size_t)(end - text)});
}

static size_t number_size(const char *text) {
    static const char DIGITS[] = "0123456789";
    size_t size = strspn(text, DIGITS);
    if (text[-1] == '.') /* the index in items.0.1 */
        return size;
    if (text[size] == '.' && isdigit((unsigned char)text[size + 1]))
        size += 1 + strspn(text + size + 1, DIGITS);
    if (text[size] != 'e' && text[size] != 'E')
        return size;
    size_t exponent = size + 1 + (text[size + 1] == '-' || text[size + 1] == '+');
    return isdigit((unsigned char)text[exponent]) ? exponent + strspn(text + exponent, DIGITS) : size;
}

static size_t name_size(Span text) {
    size_t size = 0;
    while (size < text.size && unicode_is_word(utf8_at(text, size).code))
        size += utf8_at(text, size).size;
    return size;
}

static size_t symbol_size(Span text) {
    static const char *const PAIRS[] = {"//", "**", "==", "!=", "<=", ">="};
    for (size_t i = 0; i < COUNT_OF(PAIRS); i++)
        if (span_starts_with(text, span_of(PAIRS[i])))
            return 2;
    return text.data[0] && strchr("+-*/%~<>=.,:|()[]{}", text.data[0]);
}

static bool lex_word(Lexer *lexer) {
    Span rest = lexer->rest;
    if (rest.data[0] == '"' || rest.data[0] == '\'')
        return lex_string(lexer);
    if (isdigit((unsigned char)rest.data[0]))
        return emit(lexer, LEXEME_NUMBER, advance(lexer, number_size(rest.data)));
    if (name_size(rest) > 0)
        return emit(lexer, LEXEME_NAME, advance(lexer, name_size(rest)));
    if (symbol_size(rest) > 0)
        return emit(lexer, LEXEME_SYMBOL, advance(lexer, symbol_size(rest)));
    return error_input(lexer->err, "the character %s is out of place",
                       span_quote(span_slice(rest, 0, utf8_at(rest, 0).size)).text);
}

/* Passes the end of a tag, such as %} or -%}, and the white space that goes with it. */
static bool skip_close(Lexer *lexer, const char *close) {
    bool is_output = close[0] == '}';
    char sign = lexer->rest.data[0];
    bool has_sign = sign == '-' || (sign == '+' && !is_output);
    if (!span_starts_with(span_from(lexer->rest, has_sign), span_of(close)))
        return false;
    advance(lexer, has_sign + strlen(close));
    if (sign == '-')
        skip_space(lexer);
    else if (!has_sign && !is_output)
        skip(lexer, "\n");
    return true;
}

static bool lex_tag(Lexer *lexer, const char *open, const char *close) {
    int first_line = lexer->line, braces = 0;
    if (!emit(lexer, LEXEME_SYMBOL, span_of(open)))
        return false;
    for (skip_space(lexer); lexer->rest.size > 0; skip_space(lexer)) {
        Lexer before = *lexer;
        if (braces <= 0 && skip_close(lexer, close))
            return emit(&before, LEXEME_SYMBOL, span_of(close));
        braces += (lexer->rest.data[0] == '{') - (lexer->rest.data[0] == '}');
        if (!lex_word(lexer))
            return false;
    }
    lexer->line = first_line;
    return error_input(lexer->err, "%s has no %s", open, close);
}

static bool skip_comment(Lexer *lexer) {
    size_t close = characters_find(lexer->rest, span_of("#}"), 0);
    if (close == SIZE_MAX)
        return error_input(lexer->err, "{# has no #}");
    advance(lexer, close > 0 ? close - 1 : 0);
    while (!skip_close(lexer, "#}"))
        advance(lexer, 1);
    return true;
}

/* ---- Between tags ---- */

static size_t text_size(Span rest) {
    size_t size = 0;
    while (size < rest.size &&
           !(rest.data[size] == '{' && rest.data[size + 1] && strchr("{%#", rest.data[size + 1])))
        size++;
    return size;
}

/* Drops the white space between the start of the last line and the end of `text`, if that is all it has. */
static Span drop_indent(const Lexer *lexer, Span text) {
    const char *newline = memrchr(text.data, '\n', text.size);
    size_t start = newline ? (size_t)(newline + 1 - text.data) : 0;
    bool starts_line = newline || text.data == lexer->begin || text.data[-1] == '\n';
    if (starts_line && characters_strip(span_from(text, start), NULL, STRIP_LEFT).size == 0)
        text.size = start;
    return text;
}

static bool lex_text_and_tag(Lexer *lexer) {
    Span text = advance(lexer, text_size(lexer->rest));
    if (lexer->rest.size == 0)
        return emit(lexer, LEXEME_TEXT, text);
    char kind = advance(lexer, 2).data[1];
    if (skip(lexer, "-"))
        text = characters_strip(text, NULL, STRIP_RIGHT);
    else if (!skip(lexer, "+") && kind != '{')
        text = drop_indent(lexer, text);
    if (text.size > 0 && !emit(lexer, LEXEME_TEXT, text))
        return false;
    return kind == '#'   ? skip_comment(lexer)
           : kind == '%' ? lex_tag(lexer, "{%", "%}")
                         : lex_tag(lexer, "{{", "}}");
}

bool lex_template(Span source, Arena *arena, ByteBuffer *out, Error *err) {
    Lexer lexer = {.line = 1, .arena = arena, .out = out, .err = err};
    if (!copy_source(source, &lexer))
        return false;
    while (lexer.rest.size > 0)
        if (!lex_text_and_tag(&lexer))
            return error_context(err, "line %d", lexer.line);
    return emit(&lexer, LEXEME_END, lexer.rest);
}
