#include "text/calls/settled.h"

#include "text/calls/dialect.h"
#include "text/calls/rules.h"
#include "text/template/characters.h"
#include "text/tokenizer/fields.h"
#include "text/tokenizer/stream.h"

#include <stdlib.h>

/* Room for a mark and the white space after it, at the end of a prompt. */
enum { PROMPT_END_BYTES = 64 };

/* A plain prompt's answer has no marks. */
static const Syntax NO_SYNTAX;

/* ---- Where the prompt ends ---- */

/* At least the last `size` bytes of the prompt, with codes. */
static void put_prompt_end(const Syntax *syntax, TokenIds prompt, size_t size, Tape *out) {
    size_t first = prompt.count;
    for (size_t found = 0; first > 0 && found < size;)
        found += text_stream_token(syntax->tokenizer, prompt.ids[--first]).size;
    for (size_t i = first; i < prompt.count; i++) {
        char code = syntax_code(syntax, prompt.ids[i]);
        tape_put(out, code ? (Span){&code, 1} : text_stream_token(syntax->tokenizer, prompt.ids[i]));
    }
}

/* The end of the last match of `pattern`, or 0. */
static size_t find_last(Span text, const char *pattern) {
    for (size_t at = text.size; pattern && at-- > 0;) {
        MatchCursor cursor = {.text = text, .at = at};
        if (pattern_match(&cursor, pattern, GAPS_WIDE, "") == MATCH_YES)
            return cursor.at;
    }
    return 0;
}

static size_t count_text_bytes(const json_t *message) {
    const json_t *content = json_member(message, "content");
    size_t size = field_span(content).size;
    for (size_t i = 0; i < json_array_size(content); i++)
        size += field_span(json_member(json_array_get(content, i), "text")).size + 1;
    return size;
}

/* A mark counts only at the very end, since a user may have quoted one. A message that the model goes on with
 * is its own, so there a mark counts anywhere. */
static bool find_start(Turn *turn, const Conversation *conversation, TokenIds prompt, Error *err) {
    const ThoughtFormat *thoughts = &turn->syntax->thoughts;
    const json_t *last = json_array_get(conversation->messages, json_array_size(conversation->messages) - 1);
    size_t continued = conversation->continues ? count_text_bytes(last) : 0;
    Tape tape = {0};
    put_prompt_end(turn->syntax, prompt, thoughts->open ? continued + PROMPT_END_BYTES : 0, &tape);
    Span text = tape_span(&tape);
    while (text.size > 0 && pattern_is_blank(text.data[text.size - 1]))
        text.size--;
    size_t opened = find_last(text, thoughts->open), closed = find_last(text, thoughts->close);
    bool has_thought = closed > 0 && closed == text.size && !thoughts->resume;
    bool has_header = text.size > 0 && find_last(text, thoughts->final) == text.size;
    if (opened > closed && opened + continued >= text.size)
        turn->start = STARTS_IN_THOUGHT;
    else if (has_header || (continued > 0 && !has_thought))
        turn->start = STARTS_IN_TEXT;
    turn->may_think =
        thoughts->open && turn->start == STARTS_FRESH && !has_thought && !conversation->skips_thoughts;
    free(tape.bytes.data);
    return tape_check(&tape, err);
}

static int32_t find_last_word(const Tokenizer *tokenizer, TokenIds prompt) {
    for (size_t i = prompt.count; i-- > 0;)
        if (!tokenizer_is_special(tokenizer, prompt.ids[i]) &&
            text_stream_token(tokenizer, prompt.ids[i]).size > 0)
            return prompt.ids[i];
    return -1;
}

/* ---- The wishes ---- */

static bool settle_calls(Turn *turn, const TurnWishes *wishes, const Conversation *conversation, Error *err) {
    const json_t *tools = json_member(conversation->variables, "tools");
    const CallFormat *format = &turn->syntax->calls;
    bool has_tools = json_array_size(tools) > 0;
    if (wishes->mode == CALLS_REQUIRED && !has_tools)
        return error_input(err, "\"tool_choice\" asks for a call, and there are no \"tools\". Send some");
    bool may_ban = wishes->may_adapt && format->name && !turn->is_constrained;
    turn->mode = has_tools && (wishes->mode != CALLS_NONE || may_ban) ? wishes->mode : CALLS_OFF;
    if (!turn_has_calls(turn))
        return true;
    if (!format->name)
        return error_input(err, "the model has no chat template, so it cannot call tools. Put a "
                                "chat_template.jinja in its folder");
    for (size_t i = 0; i < json_array_size(conversation->messages); i++)
        turn->earlier_calls +=
            json_array_size(json_member(json_array_get(conversation->messages, i), "tool_calls"));
    bool needs_types = format->arguments == ARGUMENTS_TAGGED && !format->tags.other;
    /* A forced call comes at once, and the parser must look for it there. */
    if (turn->mode == CALLS_REQUIRED && turn->start == STARTS_IN_TEXT && !turn->syntax->thoughts.resume)
        turn->start = STARTS_FRESH;
    return tools_read(tools, wishes, needs_types, &turn->tools, err);
}

static bool settle(Turn *turn, const TurnWishes *wishes, TokenIds prompt, Error *err) {
    Conversation conversation = {0};
    bool ok =
        (wishes->conversation.size == 0 || (conversation_read(wishes->conversation, &conversation, err) &&
                                            find_start(turn, &conversation, prompt, err))) &&
        settle_calls(turn, wishes, &conversation, err) && rules_write(turn, wishes->constraint, err);
    conversation_free(&conversation);
    for (size_t i = 0; i < turn->tools.count; i++) {
        turn->tools.tools[i].is_held = turn->tools.tools[i].schema != NULL;
        tools_drop_schema(&turn->tools.tools[i]);
    }
    return ok;
}

Turn *turn_create(const Dialect *dialect, const TurnWishes *wishes, TokenIds prompt, Error *err) {
    Turn *turn = calloc(1, sizeof *turn);
    if (!turn) {
        error_no_memory(err);
        return NULL;
    }
    *turn = (Turn){.syntax = wishes->conversation.size > 0 ? &dialect->syntax : &NO_SYNTAX,
                   .is_serial = wishes->is_serial,
                   .is_constrained = wishes->constraint.size > 0,
                   .separates_thoughts = wishes->separates_thoughts,
                   .keeps_special = wishes->keeps_special,
                   .last_word = find_last_word(dialect->syntax.tokenizer, prompt)};
    if (settle(turn, wishes, prompt, err))
        return turn;
    turn_free(turn);
    return NULL;
}

void turn_free(Turn *turn) {
    if (!turn)
        return;
    tools_free(&turn->tools);
    free(turn->grammar.data);
    free(turn);
}

Span turn_grammar(const Turn *turn) {
    return buffer_span(&turn->grammar);
}

size_t turn_bytes(const Turn *turn) {
    return sizeof *turn + turn->tools.bytes + turn->grammar.capacity;
}
