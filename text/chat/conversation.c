#include "text/chat/conversation.h"

#include "common/file.h"
#include "text/quote.h"
#include "text/template/characters.h"
#include "text/tokenizer/fields.h"
#include "text/tokenizer/tokenizer.h"

#include <stdlib.h>

/* Follows the last message's words through the template. Its space shows whether the template trims them. */
#define END_MARK "CONTINUE_FINAL_MESSAGE_TAG"
#define CALL_EXAMPLE "[{\"type\": \"function\", \"function\": {\"name\": \"f\", \"arguments\": \"{}\"}}]"
#define EXAMPLE "[{\"role\": \"user\", \"content\": \"Hello\"}]"

/* ---- Messages ---- */

bool conversation_has_role(const json_t *message, const char *role) {
    return span_is(field_span(json_member(message, "role")), role);
}

bool conversation_is_instruction(const json_t *message) {
    return conversation_has_role(message, "system") || conversation_has_role(message, "developer");
}

bool conversation_has_text(const json_t *message) {
    const json_t *content = json_member(message, "content");
    for (size_t i = 0; i < json_array_size(content); i++)
        if (field_span(json_member(json_array_get(content, i), "text")).size > 0)
            return true;
    return field_span(content).size > 0;
}

json_t *conversation_copy_function(json_t *list, size_t index, Error *err) {
    json_t *entry = field_copy_item(list, index, err);
    return json_is_object(json_member(entry, "function")) ? field_copy(entry, "function", err) : entry;
}

static bool check_part(const json_t *part, Error *err) {
    Span type = field_span(json_member(part, "type"));
    if (type.size > 0 && !span_is(type, "text"))
        return error_input(err, "a part of type %s is not supported. Send only text", span_quote(type).text);
    return json_is_string(json_member(part, "text")) ||
           error_input(err,
                       "each part of \"content\" must be like {\"type\": \"text\", \"text\": \"Hello\"}");
}

static bool read_content(json_t *message, Error *err) {
    const json_t *content = json_member(message, "content");
    for (size_t i = 0; i < json_array_size(content); i++)
        if (!check_part(json_array_get(content, i), err))
            return false;
    if (json_is_array(content))
        return json_array_size(content) > 0 || field_set(message, "content", json_string(""), err);
    return json_is_string(content) || (!content && json_member(message, "tool_calls")) ||
           error_input(err, "it must have a \"content\" that is a string or a list of text parts");
}

/* Clients send an empty list for no calls, and many templates take any list for a call. */
static bool read_calls(json_t *message, Error *err) {
    const json_t *calls = json_member(message, "tool_calls"),
                 *old_call = json_member(message, "function_call");
    if (old_call && !json_is_object(old_call))
        return error_input(err, "\"function_call\" must be an object, {...}");
    bool is_valid = !calls || json_is_array(calls);
    for (size_t i = 0; i < json_array_size(calls); i++)
        is_valid &= json_is_object(json_array_get(calls, i));
    if (!is_valid)
        return error_input(err, "\"tool_calls\" must be a list, such as " CALL_EXAMPLE);
    if (json_array_size(calls) > 0)
        return true;
    json_object_del(message, "tool_calls");
    return json_member(message, "content") || field_set(message, "content", json_string(""), err);
}

/* Templates look for the model's reasoning under two names, and clients send it under three. */
static bool alias_reasoning(json_t *message, Error *err) {
    static const char *const NAMES[] = {"reasoning_content", "thinking", "reasoning"};
    json_t *reasoning = NULL;
    for (size_t i = 0; !reasoning && i < COUNT_OF(NAMES); i++)
        reasoning = json_member(message, NAMES[i]);
    for (size_t i = 0; reasoning && i < 2; i++)
        if (!json_member(message, NAMES[i]) && !field_set(message, NAMES[i], json_incref(reasoning), err))
            return false;
    return true;
}

static bool read_message(json_t *message, Error *err) {
    if (field_span(json_member(message, "role")).size == 0)
        return error_input(err, "it must be an object with a \"role\", such as \"user\"");
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(message, next, key, value) {
        if (json_is_null(value))
            json_object_del(message, key);
    }
    return read_content(message, err) && read_calls(message, err) && alias_reasoning(message, err);
}

static bool read_messages(json_t *messages, Error *err) {
    if (json_array_size(messages) == 0)
        return error_input(err, "\"messages\" must be a list of one or more, such as " EXAMPLE);
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (!read_message(json_array_get(messages, i), err))
            return error_context(err, "messages[%zu]", i);
    return true;
}

/* ---- The request ---- */

bool conversation_has_key(const char *key) {
    static const char *const KEYS[] = {
        "messages",        "tools", "add_generation_prompt", "continue_final_message", "chat_template_kwargs",
        "reasoning_effort"};
    for (size_t i = 0; i < COUNT_OF(KEYS); i++)
        if (strcmp(key, KEYS[i]) == 0)
            return true;
    return false;
}

static bool check_keys(json_t *request, Error *err) {
    const char *key;
    const json_t *value;
    json_object_foreach(request, key, value) {
        if (!conversation_has_key(key))
            return error_input(
                err, "the conversation has the unknown key %s. Give a list of messages, such as " EXAMPLE,
                span_quote(span_of(key)).text);
    }
    return true;
}

static bool read_extras(json_t *extras, json_t *variables, Error *err) {
    if (extras && !json_is_object(extras))
        return error_input(err, "\"chat_template_kwargs\" must be an object, {...}");
    const char *key;
    json_t *value;
    json_object_foreach(extras, key, value) {
        if (json_object_get(variables, key) && strcmp(key, "documents") != 0)
            return error_input(err, "\"chat_template_kwargs\" cannot hold \"%s\". Move it beside them", key);
        if (!field_set(variables, key, json_incref(value), err))
            return false;
    }
    return true;
}

static bool read_effort(json_t *effort, Conversation *out, Error *err) {
    if (effort && field_span(effort).size == 0)
        return error_input(err, "\"reasoning_effort\" must be a word, such as \"none\", \"low\" or \"high\"");
    out->effort = json_incref(effort);
    out->skips_thoughts = span_is(field_span(effort), "none");
    return true;
}

static bool read_request(json_t *request, Conversation *out, Error *err) {
    json_t *messages = json_member(request, "messages"), *tools = json_member(request, "tools");
    if (!check_keys(request, err) || !read_messages(messages, err) ||
        !read_effort(json_member(request, "reasoning_effort"), out, err) ||
        !field_flag(request, "continue_final_message", &out->continues, err))
        return false;
    bool add_prompt = !out->continues;
    if (!field_flag(request, "add_generation_prompt", &add_prompt, err))
        return false;
    if (out->continues && add_prompt)
        return error_input(
            err, "\"continue_final_message\" and \"add_generation_prompt\" are both true. Keep one");
    if (tools && !json_is_array(tools))
        return error_input(err, "\"tools\" must be a list, [...]");
    if (out->continues && !json_member(json_array_get(messages, json_array_size(messages) - 1), "content"))
        return error_input(err, "the last message has no \"content\" to continue");
    out->has_tools = tools != NULL;
    out->messages = json_incref(messages);
    out->variables = json_pack("{sn sO? sn sb}", "messages", "tools", tools, "documents",
                               "add_generation_prompt", add_prompt);
    return (out->variables || error_no_memory(err)) &&
           read_extras(json_member(request, "chat_template_kwargs"), out->variables, err);
}

bool conversation_read(Span request, Conversation *out, Error *err) {
    if (request.size > TOKENIZER_MAX_TEXT_BYTES)
        return error_input(err, "the conversation is larger than the limit of %s. Send a shorter one",
                           size_text(TOKENIZER_MAX_TEXT_BYTES).text);
    JsonRules rules = {.extras = JSON_HUGE_INTEGERS,
                       .most_values = CONVERSATION_MAX_VALUES,
                       .most_depth = CONVERSATION_MAX_NESTING};
    json_t *json = json_parse_within(request.data, request.size, "the conversation", &rules, err);
    if (!json)
        return false;
    if (json_is_array(json))
        json = json_pack("{so}", "messages", json);
    bool ok = json ? read_request(json, out, err) : error_no_memory(err);
    json_decref(json);
    return ok;
}

void conversation_free(Conversation *conversation) {
    json_decref(conversation->messages);
    json_decref(conversation->variables);
    json_decref(conversation->effort);
}

/* ---- Continuing the last message ---- */

static bool mark_end(json_t *holder, const char *key, Error *err) {
    ByteBuffer text = {0};
    bool ok = buffer_append(&text, field_span(json_member(holder, key)), err) &&
              buffer_append(&text, span_of(END_MARK " "), err) &&
              field_set(holder, key, json_stringn(text.data, text.size), err);
    free(text.data);
    return ok;
}

bool conversation_set_messages(Conversation *conversation, json_t *messages, Error *err) {
    if (!field_set(conversation->variables, "messages", messages, err))
        return false;
    if (!conversation->continues)
        return true;
    json_t *last = json_array_get(messages, json_array_size(messages) - 1),
           *parts = json_member(last, "content");
    return json_is_array(parts) ? mark_end(json_array_get(parts, json_array_size(parts) - 1), "text", err)
                                : mark_end(last, "content", err);
}

bool conversation_cut(const Conversation *conversation, ByteBuffer *text, Error *err) {
    if (!conversation->continues)
        return true;
    Span all = buffer_span(text), mark = span_of(END_MARK);
    size_t last = SIZE_MAX;
    for (size_t at = 0; (at = characters_find(all, mark, at)) != SIZE_MAX; at += mark.size)
        last = at;
    if (last == SIZE_MAX)
        return error_input(
            err, "the model's chat template leaves out the last message, so it cannot be continued");
    bool is_trimmed = all.data[last + mark.size] != ' ';
    text->size = is_trimmed ? characters_strip(span_slice(all, 0, last), NULL, STRIP_RIGHT).size : last;
    text->data[text->size] = '\0';
    return true;
}
