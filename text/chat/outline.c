#include "text/chat/outline.h"

#include "text/template/characters.h"
#include "text/tokenizer/fields.h"

#include <stdio.h>
#include <stdlib.h>

/* A mark is this and its number. It is all digits, which no escaping or change of case touches. */
#define MARK_START "73059184"
#define PART_KEY MARK_START "9999999"
enum { NUMBER_DIGITS = 7, PART_NUMBER = 9999999 };
_Static_assert(2 * CONVERSATION_MAX_VALUES < PART_NUMBER, "every mark must have a number of its own");

typedef struct {
    MarkKind kind;
    size_t message;
    bool was_text; /* of a call: its arguments came as a string */
    bool is_shown, is_garbled;
} Mark;

size_t outline_mark_count(const Outline *outline) {
    return outline->marks.size / sizeof(Mark);
}

/* ---- Making ---- */

static json_t *add_mark(Outline *outline, Mark mark, Error *err) {
    char text[32];
    snprintf(text, sizeof text, MARK_START "%0*zu", NUMBER_DIGITS, outline_mark_count(outline));
    return buffer_append(&outline->marks, (Span){(const char *)&mark, sizeof mark}, err) ? json_string(text)
                                                                                         : NULL;
}

/* An empty text stays as it is. */
static bool mark_text(Outline *outline, json_t *object, const char *key, Mark mark, Error *err) {
    return field_span(json_member(object, key)).size == 0 ||
           field_set(object, key, add_mark(outline, mark, err), err);
}

static bool mark_content(Outline *outline, json_t *message, Mark mark, Error *err) {
    if (!json_is_array(json_member(message, "content")))
        return mark_text(outline, message, "content", mark, err);
    json_t *parts = field_copy(message, "content", err);
    for (size_t i = 0; parts && i < json_array_size(parts); i++) {
        json_t *part = field_copy_item(parts, i, err);
        if (!part || !mark_text(outline, part, "text", mark, err))
            return false;
    }
    return parts != NULL;
}

/* The name stays, since a template may look it up among the tools. */
static bool mark_arguments(Outline *outline, json_t *function, Mark mark, Error *err) {
    mark.was_text = json_is_string(json_member(function, "arguments"));
    json_t *text = add_mark(outline, mark, err);
    const char *key = field_span(text).data;
    json_t *arguments = mark.kind == MARK_FUNCTION_CALL && mark.was_text
                            ? json_sprintf("{\"%s\": \"%s\"}", key, key)
                            : json_pack("{sO}", key, text);
    json_decref(text);
    return field_set(function, "arguments", arguments, err);
}

static bool mark_calls(Outline *outline, json_t *message, size_t index, Error *err) {
    if (json_member(message, "function_call")) {
        json_t *function = field_copy(message, "function_call", err);
        if (!function ||
            !mark_arguments(outline, function, (Mark){MARK_FUNCTION_CALL, .message = index}, err))
            return false;
    }
    if (!json_member(message, "tool_calls"))
        return true;
    json_t *calls = field_copy(message, "tool_calls", err);
    for (size_t i = 0; calls && i < json_array_size(calls); i++) {
        json_t *function = conversation_copy_function(calls, i, err);
        if (!function || !mark_arguments(outline, function, (Mark){MARK_CALL, .message = index}, err))
            return false;
    }
    return calls != NULL;
}

static MarkKind kind_of(const json_t *message, size_t index) {
    if (conversation_has_role(message, "tool"))
        return MARK_RESULT;
    if (index > 0 && conversation_has_role(message, "system"))
        return MARK_SYSTEM;
    bool is_usual = conversation_has_role(message, "user") || conversation_has_role(message, "assistant") ||
                    (index == 0 && conversation_is_instruction(message));
    return is_usual ? MARK_TEXT : MARK_ROLE;
}

static bool mark_tools(Outline *outline, Error *err) {
    if (!json_is_object(json_array_get(json_member(outline->variables, "tools"), 0)))
        return true;
    json_t *tools = field_copy(outline->variables, "tools", err);
    json_t *function = tools ? conversation_copy_function(tools, 0, err) : NULL;
    return function &&
           field_set(function, "description", add_mark(outline, (Mark){.kind = MARK_TOOLS}, err), err);
}

bool outline_make(const Conversation *conversation, Outline *out, Error *err) {
    out->variables = json_copy(conversation->variables);
    out->messages = json_copy(conversation->messages);
    if (!out->variables || !out->messages)
        return error_no_memory(err);
    for (size_t i = 0; i < json_array_size(out->messages); i++) {
        json_t *message = field_copy_item(out->messages, i, err);
        if (!message || !mark_content(out, message, (Mark){kind_of(message, i), .message = i}, err) ||
            !mark_calls(out, message, i, err))
            return false;
    }
    return mark_tools(out, err);
}

void outline_free(Outline *outline) {
    json_decref(outline->variables);
    json_decref(outline->messages);
    free(outline->marks.data);
}

bool outline_mark_parts(const json_t *messages, Error *err) {
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *parts = json_member(json_array_get(messages, i), "content");
        for (size_t j = 0; j < json_array_size(parts); j++)
            if (!field_set(json_array_get(parts, j), PART_KEY, json_true(), err))
                return false;
    }
    return true;
}

/* ---- Reading ---- */

/* SIZE_MAX unless `text` starts with a mark's number. */
static size_t read_number(Span text) {
    size_t number = 0;
    for (size_t i = 0; i < NUMBER_DIGITS; i++) {
        if (i == text.size || text.data[i] < '0' || text.data[i] > '9')
            return SIZE_MAX;
        number = 10 * number + (size_t)(text.data[i] - '0');
    }
    return number;
}

static void note_shown(Mark *mark, Span after) {
    mark->is_shown = true;
    mark->is_garbled |=
        mark->kind == MARK_CALL && (span_starts_with(after, span_of("\\\"")) ||
                                    (mark->was_text && span_starts_with(after, span_of("':"))));
}

Losses outline_find_losses(Outline *outline, Span text) {
    Mark *marks = (Mark *)outline->marks.data;
    size_t count = outline_mark_count(outline);
    Losses losses = {0};
    for (size_t at; (at = characters_find(text, span_of(MARK_START), 0)) != SIZE_MAX;) {
        text = span_from(text, at + strlen(MARK_START));
        size_t number = read_number(text);
        losses.dumps_parts |= number == PART_NUMBER;
        if (number < count)
            note_shown(&marks[number], span_from(text, NUMBER_DIGITS));
    }
    for (size_t i = 0; i < count; i++) {
        Mark *mark = &marks[i];
        if (!mark->is_shown && losses.lost[mark->kind]++ == 0)
            losses.first_message[mark->kind] = mark->message;
        losses.garbled_calls += mark->is_garbled;
        mark->is_shown = mark->is_garbled = false;
    }
    return losses;
}
