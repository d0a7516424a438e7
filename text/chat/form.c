#include "text/chat/form.h"

#include "text/template/characters.h"
#include "text/template/template.h"
#include "text/tokenizer/fields.h"

#include <stdlib.h>

typedef struct {
    ChatForm form;
    JsonRules rules; /* for all the calls' arguments together */
    bool has_unparsed;
    json_t *out;
    Error *err;
} Rewriting;

/* Frees `text`. NULL unless `ok`. */
static json_t *take_string(ByteBuffer *text, bool ok) {
    json_t *string = ok ? json_stringn_nocheck(buffer_span(text).data, text->size) : NULL;
    free(text->data);
    return string;
}

/* ---- Content ---- */

bool chat_form_append_content(ByteBuffer *text, const json_t *content, Error *err) {
    bool ok = buffer_append(text, field_span(content), err);
    for (size_t i = 0; ok && i < json_array_size(content); i++)
        ok = buffer_append(text, span_of(i ? "\n" : ""), err) &&
             buffer_append(text, field_span(json_member(json_array_get(content, i), "text")), err);
    return ok;
}

static bool rewrite_content(ContentForm form, json_t *message, Error *err) {
    json_t *content = json_member(message, "content");
    if (form == CONTENT_PARTS && json_is_string(content))
        return field_set(message, "content", json_pack("[{ss sO}]", "type", "text", "text", content), err);
    ByteBuffer text = {0};
    return form != CONTENT_JOINED || !json_is_array(content) ||
           field_set(message, "content", take_string(&text, chat_form_append_content(&text, content, err)),
                     err);
}

size_t chat_form_count_instructions(const json_t *messages) {
    size_t count = 0;
    while (conversation_is_instruction(json_array_get(messages, count)))
        count++;
    return count;
}

/* The text of the first `count` messages, as paragraphs. */
static json_t *merge_contents(const json_t *messages, size_t count, Error *err) {
    ByteBuffer text = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = buffer_append(&text, span_of(i ? "\n\n" : ""), err) &&
             chat_form_append_content(&text, json_member(json_array_get(messages, i), "content"), err);
    return take_string(&text, ok);
}

/* ---- Calls ---- */

/* A model may have written broken JSON, and its client sends that back. An integer past 64 bits would lose
 * digits, so its call stays text too. */
static json_t *parse_arguments(Rewriting *rewriting, json_t *text) {
    Span source = characters_strip(field_span(text), NULL, STRIP_BOTH);
    if (source.size == 0)
        return json_object();
    Error ignored;
    json_t *parsed = json_parse_within(source.data, source.size, "arguments", &rewriting->rules, &ignored);
    if (json_is_object(parsed))
        return parsed;
    json_decref(parsed);
    rewriting->has_unparsed = true;
    return json_incref(text);
}

static json_t *rewrite_arguments(Rewriting *rewriting, json_t *arguments) {
    bool as_text = rewriting->form.calls.arguments_as_text;
    if (!arguments)
        return as_text ? json_string("{}") : json_object();
    if (json_is_string(arguments) == as_text)
        return json_incref(arguments);
    ByteBuffer text = {0};
    return as_text ? take_string(&text, template_write_json(arguments, &text, rewriting->err))
                   : parse_arguments(rewriting, arguments);
}

static bool rewrite_calls(Rewriting *rewriting, json_t *message) {
    json_t *calls = field_copy(message, "tool_calls", rewriting->err);
    for (size_t i = 0; calls && i < json_array_size(calls); i++) {
        json_t *function = conversation_copy_function(calls, i, rewriting->err);
        if (!function ||
            !field_set(function, "arguments",
                       rewrite_arguments(rewriting, json_member(function, "arguments")), rewriting->err))
            return false;
    }
    return calls != NULL;
}

/* ---- Messages ---- */

static json_t *add_copy(Rewriting *rewriting, json_t *message) {
    json_t *copy = json_copy(message);
    if (json_array_append_new(rewriting->out, copy) == 0)
        return copy;
    error_no_memory(rewriting->err);
    return NULL;
}

/* `message` is the last of the output so far. */
static bool place_calls(Rewriting *rewriting, json_t *message) {
    BesideForm form = rewriting->form.calls.beside;
    if (!rewrite_calls(rewriting, message))
        return false;
    if (!conversation_has_text(message)) {
        if (form != BESIDE_ABSENT)
            return field_set(message, "content", form == BESIDE_EMPTY ? json_string("") : json_null(),
                             rewriting->err);
        json_object_del(message, "content");
    }
    if (form != BESIDE_APART)
        return true;
    json_t *calls = json_pack("{sO sn sO}", "role", json_member(message, "role"), "content", "tool_calls",
                              json_member(message, "tool_calls"));
    json_object_del(message, "tool_calls");
    return json_array_append_new(rewriting->out, calls) == 0 || error_no_memory(rewriting->err);
}

static bool rewrite_messages(Rewriting *rewriting, const json_t *messages) {
    ChatForm form = rewriting->form;
    Error *err = rewriting->err;
    size_t merged = form.roles == ROLES_MERGED ? chat_form_count_instructions(messages) : 0;
    for (size_t i = 0; i < json_array_size(messages); i = MAX(i + 1, merged)) {
        json_t *message = add_copy(rewriting, json_array_get(messages, i));
        if (!message ||
            (i < merged && !field_set(message, "content", merge_contents(messages, merged, err), err)))
            return false;
        if (form.roles != ROLES_AS_SENT && conversation_has_role(message, "developer") &&
            !field_set(message, "role", json_string("system"), err))
            return false;
        if ((json_member(message, "tool_calls") && !place_calls(rewriting, message)) ||
            !rewrite_content(form.content, message, err))
            return false;
    }
    return true;
}

json_t *chat_form_apply(ChatForm form, const json_t *messages, bool *has_unparsed, Error *err) {
    Rewriting rewriting = {
        .form = form,
        .rules = {.most_values = CONVERSATION_MAX_VALUES, .most_depth = CONVERSATION_MAX_NESTING},
        .out = json_array(),
        .err = err};
    if (rewriting.out ? rewrite_messages(&rewriting, messages) : error_no_memory(err)) {
        *has_unparsed = rewriting.has_unparsed;
        return rewriting.out;
    }
    json_decref(rewriting.out);
    return NULL;
}
