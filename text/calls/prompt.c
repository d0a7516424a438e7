#include "text/calls/adapt.h"

#include "text/template/characters.h"

#include <stdlib.h>

static bool ends_with(Span text, Span end) {
    return text.size >= end.size && span_equals(span_from(text, text.size - end.size), end);
}

/* Appends a mark as it is written. */
static void put_mark(const Syntax *syntax, const char *pattern, Tape *out) {
    Tape coded = {0};
    pattern_write(&coded, pattern, span_of(""), span_of(""));
    syntax_spell(syntax, tape_span(&coded), out);
    out->has_failed |= coded.has_failed;
    free(coded.bytes.data);
}

static bool ends_with_mark(const Syntax *syntax, const char *pattern, Tape *prompt) {
    Tape mark = {0};
    put_mark(syntax, pattern, &mark);
    bool does = ends_with(characters_strip(tape_span(prompt), NULL, STRIP_RIGHT), tape_span(&mark));
    prompt->has_failed |= mark.has_failed;
    free(mark.bytes.data);
    return does;
}

/* For a template with no switch for thinking, or one that it ignores, the prompt gets a thought that is over.
 */
static bool skip_thought(const Dialect *dialect, bool may_call, ByteBuffer *text, Error *err) {
    const Syntax *syntax = &dialect->syntax;
    const ThoughtFormat *thoughts = &syntax->thoughts;
    Tape prompt = {.bytes = *text};
    if (thoughts->resume) {
        if (!may_call && ends_with_mark(syntax, thoughts->resume, &prompt))
            put_mark(syntax, thoughts->final, &prompt);
    } else if (!ends_with_mark(syntax, thoughts->close, &prompt)) {
        bool is_open = ends_with_mark(syntax, thoughts->open, &prompt);
        bool will_open = !is_open && thoughts->style == THOUGHTS_TAGGED &&
                         chat_mentions(dialect->chat, "</think>") && !chat_has_thinking_switch(dialect->chat);
        if (will_open) {
            put_mark(syntax, thoughts->open, &prompt);
            tape_print(&prompt, "\n");
        }
        if (is_open || will_open) {
            tape_print(&prompt, "\n");
            put_mark(syntax, thoughts->close, &prompt);
            tape_print(&prompt, "\n\n");
        }
    }
    *text = prompt.bytes;
    return tape_check(&prompt, err);
}

bool dialect_render(const Dialect *dialect, const TurnWishes *wishes, ByteBuffer *out, Error *err) {
    bool may_call = wishes->mode == CALLS_AUTO || wishes->mode == CALLS_REQUIRED;
    bool adapts = (may_call || wishes->may_adapt) && dialect->syntax.calls.name;
    Conversation conversation = {0};
    bool ok = conversation_read(wishes->conversation, &conversation, err);
    may_call &= json_array_size(json_member(conversation.variables, "tools")) > 0;
    ok = ok && (!adapts || adapt_conversation(dialect, &conversation, may_call, err)) &&
         chat_render_conversation(dialect->chat, &conversation, out, err);
    bool opens_answer = json_is_true(json_member(conversation.variables, "add_generation_prompt"));
    if (ok && conversation.skips_thoughts && opens_answer && dialect->syntax.thoughts.open)
        ok = skip_thought(dialect, may_call, out, err);
    conversation_free(&conversation);
    return ok;
}

bool dialect_encode(const Dialect *dialect, const TurnWishes *wishes, TokenIds *out, Error *err) {
    *out = (TokenIds){0};
    ByteBuffer text = {0};
    bool ok = dialect_render(dialect, wishes, &text, err) &&
              tokenizer_encode(dialect->syntax.tokenizer, text.data, text.size, ENCODE_BARE, out, err);
    free(text.data);
    return ok;
}
