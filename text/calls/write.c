#include "text/calls/write.h"

#include "text/chat/conversation.h"
#include "text/template/characters.h"
#include "text/template/template.h"
#include "text/tokenizer/fields.h"

#include <stdio.h>
#include <stdlib.h>

static void put_pattern(Tape *out, const char *pattern) {
    pattern_write(out, pattern, span_of(""), span_of(""));
}

/* A string is written as it is. */
static void put_value(Tape *out, const json_t *value) {
    Error ignored;
    if (json_is_string(value))
        tape_put(out, field_span(value));
    else
        out->has_failed |= !template_write_json(value, &out->bytes, &ignored);
}

static void put_tagged(Tape *out, const ArgumentTags *tags, json_t *arguments) {
    Span text = field_span(arguments);
    JsonRules rules = {.extras = JSON_HUGE_INTEGERS,
                       .most_values = CONVERSATION_MAX_VALUES,
                       .most_depth = CONVERSATION_MAX_NESTING};
    Error ignored;
    json_t *object = text.size ? json_parse_within(text.data, text.size, "arguments", &rules, &ignored)
                               : json_incref(arguments);
    const char *key, *padding = tags->pads ? "\n" : "";
    const json_t *value;
    json_object_foreach(object, key, value) {
        put_pattern(out, tags->open);
        tape_print(out, key);
        put_pattern(out, tags->other && !json_is_string(value) ? tags->other : tags->string);
        tape_print(out, padding);
        put_value(out, value);
        tape_print(out, padding);
        put_pattern(out, tags->close);
    }
    put_pattern(out, tags->end);
    json_decref(object);
}

static void put_call(Tape *out, const CallFormat *format, json_t *call, size_t index) {
    const json_t *function = tools_function(call);
    json_t *arguments = json_member(function, "arguments");
    char number[24];
    snprintf(number, sizeof number, "%zu", index);
    pattern_write(out, format->shapes[0].head, field_span(json_member(function, "name")), span_of(number));
    if (format->arguments == ARGUMENTS_TAGGED)
        put_tagged(out, &format->tags, arguments);
    else if (json_is_object(arguments) || characters_strip(field_span(arguments), NULL, STRIP_BOTH).size > 0)
        put_value(out, arguments);
    else
        tape_print(out, "{}");
    put_pattern(out, format->tail);
}

bool write_calls(const Syntax *syntax, const json_t *calls, ByteBuffer *out, Error *err) {
    const CallFormat *format = &syntax->calls;
    Tape coded = {0}, spelled = {.bytes = *out};
    for (size_t i = 0; i < json_array_size(calls); i++) {
        tape_print(&coded, i > 0 && !format->again ? "\n" : "");
        put_pattern(&coded, i > 0 && format->again ? format->again : format->openings[0].pattern);
        put_call(&coded, format, json_array_get(calls, i), i);
    }
    put_pattern(&coded, format->close);
    syntax_spell(syntax, tape_span(&coded), &spelled);
    *out = spelled.bytes;
    free(coded.bytes.data);
    return tape_check(&coded, err) && tape_check(&spelled, err);
}
