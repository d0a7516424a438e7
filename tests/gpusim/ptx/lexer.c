#include "tests/gpusim/ptx/lexer.h"

#include "tests/gpusim/report.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const char *skip_blanks(const char *at) {
    for (;;) {
        while (isspace((unsigned char)*at))
            at++;
        if (at[0] != '/' || (at[1] != '/' && at[1] != '*'))
            return at;
        const char *closer = at[1] == '/' ? "\n" : "*/", *end = strstr(at + 2, closer);
        at = end ? end + strlen(closer) : at + strlen(at);
    }
}

static const char *word_end(const char *at) {
    for (;; at++) {
        if (at[0] == ':' && at[1] == ':')
            at++;
        else if (!isalnum((unsigned char)*at) && *at != '_' && *at != '$' && *at != '%' && *at != '.')
            return at;
    }
}

Lexer lexer_start(const char *text) {
    const char *start = skip_blanks(text), *end = *start == '"' ? strchrnul(start + 1, '"') : word_end(start);
    if (*end && (end == start || *start == '"'))
        end++;
    return (Lexer){{start, (int)(end - start)}};
}

Token lexer_take(Lexer *lexer) {
    Token token = lexer->next;
    report_unless(token.length, FAULT_UNMODELLED, "PTX that ends too early");
    *lexer = lexer_start(token.text + token.length);
    return token;
}

bool lexer_accept(Lexer *lexer, const char *text) {
    if (!token_is(lexer->next, text))
        return false;
    lexer_take(lexer);
    return true;
}

void lexer_expect(Lexer *lexer, const char *text) {
    if (!lexer_accept(lexer, text))
        token_refuse(lexer->next);
}

uint64_t lexer_number(Lexer *lexer) {
    bool negative = lexer_accept(lexer, "-");
    Token token = lexer_take(lexer);
    bool is_float = token.text[0] == '0' && token.length > 2 && strchr("fFdD", token.text[1]);
    char *end;
    uint64_t value = is_float ? strtoull(token.text + 2, &end, 16) : strtoull(token.text, &end, 0);
    if (end + (*end == 'U') != token.text + token.length || (is_float && negative))
        token_refuse(token);
    return negative ? 0 - value : value;
}

void token_refuse(Token token) {
    report(FAULT_UNMODELLED, "the PTX `%.*s`", token.length, token.text);
}

bool token_is(Token token, const char *text) {
    return token_equals(token, (Token){text, (int)strlen(text)});
}

bool token_equals(Token a, Token b) {
    return a.length == b.length && memcmp(a.text, b.text, (size_t)a.length) == 0;
}

bool token_starts_number(Token token) {
    return isdigit((unsigned char)token.text[0]) || token.text[0] == '-';
}

size_t token_type_size(Token token) {
    if (token_is(token, ".pred"))
        return 1;
    if (token.text[0] != '.')
        return 0;
    char *end;
    size_t size = strtoul(token.text + 1 + strspn(token.text + 1, "bfsu"), &end, 10) / 8;
    if (strncmp(end, "x2", 2) == 0) {
        size *= 2;
        end += 2;
    }
    return end == token.text + token.length && size <= 8 ? size : 0;
}
