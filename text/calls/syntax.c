#include "text/calls/syntax.h"

#include "text/template/characters.h"
#include "text/tokenizer/stream.h"

#include <stdlib.h>

char syntax_code(const Syntax *syntax, int32_t token) {
    for (size_t i = 0; i < syntax->token_count; i++)
        if (syntax->tokens[i] == token)
            return (char)(PATTERN_FIRST_CODE + i);
    return 0;
}

int32_t syntax_token(const Syntax *syntax, char code) {
    return syntax->tokens[(unsigned char)code - PATTERN_FIRST_CODE];
}

const char *syntax_find_code(const char *pattern) {
    for (; *pattern; pattern++)
        if (pattern_is_code(*pattern))
            return pattern;
    return NULL;
}

void syntax_encode(const Syntax *syntax, Span text, Tape *out) {
    while (text.size > 0) {
        char byte = text.data[0];
        size_t size = 0;
        for (size_t i = 0; i < syntax->token_count; i++) {
            Span spelling = text_stream_token(syntax->tokenizer, syntax->tokens[i]);
            if (spelling.size > size && span_starts_with(text, spelling)) {
                byte = syntax_code(syntax, syntax->tokens[i]);
                size = spelling.size;
            }
        }
        tape_put_byte(out, byte);
        text = span_from(text, MAX(size, 1));
    }
}

void syntax_spell(const Syntax *syntax, Span text, Tape *out) {
    for (size_t i = 0; i < text.size; i++)
        tape_put(out, pattern_is_code(text.data[i])
                          ? text_stream_token(syntax->tokenizer, syntax_token(syntax, text.data[i]))
                          : span_slice(text, i, i + 1));
}

static bool note_tokens(Syntax *syntax, const char *pattern, Error *err) {
    TokenIds ids;
    bool ok = tokenizer_encode(syntax->tokenizer, pattern, strlen(pattern), ENCODE_BARE, &ids, err);
    for (size_t i = 0; ok && i < ids.count; i++) {
        int32_t token = ids.ids[i];
        Span spelling = text_stream_token(syntax->tokenizer, token);
        /* A token for unknown text is special too, and has another spelling. */
        bool is_mark = tokenizer_is_special(syntax->tokenizer, token) && spelling.size > 0 &&
                       characters_find(span_of(pattern), spelling, 0) != SIZE_MAX;
        if (!is_mark || syntax_code(syntax, token))
            continue;
        ok = syntax->token_count < PATTERN_MAX_CODES ||
             error_input(err, "the marks of the model's tool calls are more than %d special tokens",
                         PATTERN_MAX_CODES);
        if (ok)
            syntax->tokens[syntax->token_count++] = token;
    }
    free(ids.ids);
    return ok;
}

/* Points `*pattern` at a copy with codes, followed by `more`, which has them already. */
static bool adopt_with(Syntax *syntax, const char **pattern, const char *more, Error *err) {
    if (!*pattern)
        return true;
    if (!note_tokens(syntax, *pattern, err))
        return false;
    Tape copy = {0};
    syntax_encode(syntax, span_of(*pattern), &copy);
    tape_print(&copy, more);
    *pattern = copy.bytes.data;
    if (tape_check(&copy, err) &&
        buffer_append(&syntax->owned, (Span){(const char *)pattern, sizeof *pattern}, err))
        return true;
    free(copy.bytes.data);
    return false;
}

static bool adopt(Syntax *syntax, const char **pattern, Error *err) {
    return adopt_with(syntax, pattern, "", err);
}

static bool adopt_or_empty(Syntax *syntax, const char **pattern, Error *err) {
    *pattern = *pattern ? *pattern : "";
    return adopt(syntax, pattern, err);
}

/* In free text, a grammar can watch for a special token but not for what comes before one. So where such a
 * token is inside an opening, the opening may also begin there. */
static bool adopt_openings(Syntax *syntax, Error *err) {
    CallOpening *openings = syntax->calls.openings;
    size_t count = 0;
    for (; count < FORMAT_MAX_OPENINGS && openings[count].pattern; count++)
        if (!adopt(syntax, &openings[count].pattern, err))
            return false;
    const char *code = count > 0 ? syntax_find_code(openings[0].pattern) : NULL;
    if (code && code != openings[0].pattern && count < FORMAT_MAX_OPENINGS)
        openings[count] = (CallOpening){code, openings[0].place};
    return true;
}

static bool adopt_tags(Syntax *syntax, Error *err) {
    ArgumentTags *tags = &syntax->calls.tags;
    syntax->to_key = syntax->to_end = tags->close;
    syntax->to_mistake = tags->mistake ? tags->close : NULL;
    return adopt(syntax, &tags->open, err) && adopt(syntax, &tags->string, err) &&
           adopt(syntax, &tags->other, err) && adopt(syntax, &tags->close, err) &&
           adopt(syntax, &tags->end, err) && adopt(syntax, &tags->mistake, err) &&
           adopt_with(syntax, &syntax->to_key, tags->open, err) &&
           adopt_with(syntax, &syntax->to_end, tags->end, err) &&
           adopt_with(syntax, &syntax->to_mistake, tags->mistake, err);
}

static bool adopt_calls(Syntax *syntax, Error *err) {
    CallFormat *calls = &syntax->calls;
    for (size_t i = 0; i < FORMAT_MAX_SHAPES; i++)
        if (!adopt(syntax, &calls->shapes[i].head, err) ||
            !adopt_or_empty(syntax, &calls->shapes[i].late, err))
            return false;
    return adopt_openings(syntax, err) && adopt_or_empty(syntax, &calls->tail, err) &&
           adopt_or_empty(syntax, &calls->close, err) && adopt(syntax, &calls->again, err) &&
           adopt(syntax, &calls->quote, err) && adopt_tags(syntax, err);
}

static bool adopt_thoughts(Syntax *syntax, Error *err) {
    ThoughtFormat *thoughts = &syntax->thoughts;
    return adopt(syntax, &thoughts->open, err) && adopt(syntax, &thoughts->close, err) &&
           adopt(syntax, &thoughts->resume, err) && adopt(syntax, &thoughts->header, err) &&
           adopt(syntax, &thoughts->aside, err) && adopt(syntax, &thoughts->final, err);
}

bool syntax_make(const Tokenizer *tokenizer, const CallFormat *calls, const ThoughtFormat *thoughts,
                 Syntax *out, Error *err) {
    *out = (Syntax){.tokenizer = tokenizer,
                    .calls = calls ? *calls : (CallFormat){0},
                    .thoughts = thoughts ? *thoughts : (ThoughtFormat){0}};
    return (!calls || adopt_calls(out, err)) && adopt_thoughts(out, err);
}

void syntax_free(Syntax *syntax) {
    char **strings = (char **)syntax->owned.data;
    for (size_t i = 0; i < syntax->owned.size / sizeof *strings; i++)
        free(strings[i]);
    free(syntax->owned.data);
    *syntax = (Syntax){0};
}
