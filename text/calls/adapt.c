#include "text/calls/adapt.h"

#include "text/calls/write.h"
#include "text/chat/form.h"
#include "text/digest.h"
#include "text/template/characters.h"
#include "text/template/template.h"
#include "text/tokenizer/fields.h"

#include <ctype.h>
#include <stdlib.h>

#define EXAMPLE_CALL "[{\"name\": \"tool_name\", \"arguments\": {\"argument_name\": \"value\"}}]"

/* ---- Text ---- */

static void put_content(Tape *out, const json_t *message) {
    Error ignored;
    out->has_failed |= !chat_form_append_content(&out->bytes, json_member(message, "content"), &ignored);
}

static void end_paragraph(Tape *text) {
    tape_print(text, text->bytes.size > 0 ? "\n\n" : "");
}

/* Frees `text`. */
static bool set_text(json_t *message, const char *key, Tape *text, Error *err) {
    Span span = tape_span(text);
    bool ok =
        tape_check(text, err) && field_set(message, key, json_stringn_nocheck(span.data, span.size), err);
    free(text->bytes.data);
    return ok;
}

static bool add(json_t *list, json_t *item, Error *err) {
    return json_array_append(list, item) == 0 || error_no_memory(err);
}

/* ---- Ids ---- */

static bool is_nine_letters(Span id) {
    for (size_t i = 0; i < id.size; i++)
        if (!isalnum((unsigned char)id.data[i]))
            return false;
    return id.size == 9;
}

/* `renamed` maps the ids that were sent to those that replace them. */
static bool settle_call(IdStyle style, json_t *call, size_t number, json_t *renamed, Error *err) {
    Span id = field_span(json_member(call, "id"));
    if (!json_member(call, "type") && !field_set(call, "type", json_string("function"), err))
        return false;
    if (style == IDS_NINE ? is_nine_letters(id) : style == IDS_FREE && id.size > 0)
        return true;
    ByteBuffer text = {0};
    Span name = field_span(json_member(tools_function(call), "name"));
    bool ok = format_write_id(style, name, number, digest_bytes(0, id), &text, err);
    json_t *new_id = ok ? json_stringn_nocheck(text.data, text.size) : NULL;
    ok = ok && (json_object_setn(renamed, id.data, id.size, new_id) == 0 || error_no_memory(err)) &&
         field_set(call, "id", json_incref(new_id), err);
    json_decref(new_id);
    free(text.data);
    return ok;
}

/* A result with no id answers `call`, the one in its place. */
static bool settle_result(json_t *result, const json_t *call, const json_t *renamed, Error *err) {
    Span id = field_span(json_member(result, "tool_call_id"));
    json_t *new_id = id.size > 0 ? json_object_getn(renamed, id.data, id.size) : json_member(call, "id");
    return !new_id || field_set(result, "tool_call_id", json_incref(new_id), err);
}

static bool settle_ids(IdStyle style, const json_t *messages, Error *err) {
    json_t *renamed = json_object();
    const json_t *calls = NULL;
    bool ok = renamed || error_no_memory(err);
    for (size_t i = 0, number = 0, answered = 0; ok && i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        if (conversation_has_role(message, "tool")) {
            ok = settle_result(message, json_array_get(calls, answered++), renamed, err);
            continue;
        }
        calls = json_member(message, "tool_calls");
        answered = 0;
        for (size_t j = 0; ok && j < json_array_size(calls); j++)
            ok = settle_call(style, json_array_get(calls, j), number++, renamed, err);
    }
    json_decref(renamed);
    return ok;
}

/* ---- Calls that the template shows ---- */

static bool drop_text_into_thought(json_t *message, Error *err) {
    Tape thought = {0};
    tape_put(&thought, field_span(json_member(message, "thinking")));
    end_paragraph(&thought);
    put_content(&thought, message);
    json_object_del(message, "content");
    return set_text(message, "thinking", &thought, err);
}

/* Each call of the message at `*index` becomes a message, followed by its result. Moves past those results.
 */
static bool split_calls(const json_t *messages, size_t *index, json_t *out, Error *err) {
    json_t *first = json_array_get(messages, *index), *calls = json_incref(json_member(first, "tool_calls"));
    json_t *waiting = json_object(), *result;
    bool ok = waiting || error_no_memory(err);
    /* Results whose ids repeat are not told apart, and stay after all the calls. */
    while (ok && conversation_has_role(result = json_array_get(messages, *index + 1), "tool")) {
        Span id = field_span(json_member(result, "tool_call_id"));
        if (json_object_getn(waiting, id.data, id.size))
            break;
        ok = json_object_setn(waiting, id.data, id.size, result) == 0 || error_no_memory(err);
        ++*index;
    }
    for (size_t i = 0; ok && i < json_array_size(calls); i++) {
        json_t *call = json_array_get(calls, i),
               *message = i == 0 ? json_incref(first) : json_pack("{ss}", "role", "assistant");
        Span id = field_span(json_member(call, "id"));
        result = json_object_getn(waiting, id.data, id.size);
        ok = field_set(message, "tool_calls", json_pack("[O]", call), err) && add(out, message, err) &&
             (!result || add(out, result, err));
        json_object_deln(waiting, id.data, id.size);
        json_decref(message);
    }
    for (void *left = json_object_iter(waiting); ok && left; left = json_object_iter_next(waiting, left))
        ok = add(out, json_object_iter_value(left), err);
    json_decref(waiting);
    json_decref(calls);
    return ok;
}

static bool fit_calls(const Dialect *dialect, const json_t *messages, json_t *out, Error *err) {
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        size_t count = json_array_size(json_member(message, "tool_calls"));
        bool has_both = count > 0 && conversation_has_text(message) && json_member(message, "thinking");
        ok = (!has_both || dialect->shows.text_and_thought || drop_text_into_thought(message, err)) &&
             (count > 1 && !dialect->shows.parallel_calls ? split_calls(messages, &i, out, err)
                                                          : add(out, message, err));
    }
    return ok;
}

/* ---- Calls that it does not show ---- */

static bool spell_out_calls(const Dialect *dialect, json_t *message, Error *err) {
    Tape text = {0};
    Error ignored;
    put_content(&text, message);
    end_paragraph(&text);
    text.has_failed |=
        !write_calls(&dialect->syntax, json_member(message, "tool_calls"), &text.bytes, &ignored);
    json_object_del(message, "tool_calls");
    return set_text(message, "content", &text, err);
}

static bool is_result_for_user(const Dialect *dialect, const json_t *message) {
    return conversation_has_role(message, "tool") && !dialect->shows.calls &&
           !dialect->syntax.calls.result_role;
}

static bool spell_out_all(const Dialect *dialect, const json_t *messages, json_t *out, Error *err) {
    const char *role = dialect->syntax.calls.result_role;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        if ((json_member(message, "tool_calls") && !spell_out_calls(dialect, message, err)) ||
            (role && conversation_has_role(message, "tool") &&
             !field_set(message, "role", json_string(role), err)) ||
            !add(out, message, err))
            return false;
    }
    return true;
}

/* ---- Roles that it does not show ---- */

/* Whether the message at `index` must go into a user's turn. `leading` counts the instructions at the start.
 */
static bool is_stray(const Dialect *dialect, const json_t *messages, size_t index, size_t leading) {
    const json_t *message = json_array_get(messages, index);
    if (!conversation_is_instruction(message))
        return is_result_for_user(dialect, message);
    if (index < leading)
        return !dialect->shows.system;
    return !dialect->shows.later_system;
}

static void put_paragraph(const Dialect *dialect, Tape *text, const json_t *message) {
    bool is_result = is_result_for_user(dialect, message);
    end_paragraph(text);
    tape_print(text, is_result ? "<tool_response>\n" : "");
    put_content(text, message);
    tape_print(text, is_result ? "\n</tool_response>" : "");
}

/* Many templates want the roles to alternate, so strays join the user's messages beside them. After a result
 * that the template shows, they join that. */
static bool gather_strays(const Dialect *dialect, const json_t *messages, json_t *out, Error *err) {
    size_t count = json_array_size(messages), leading = chat_form_count_instructions(messages);
    for (size_t i = 0, end; i < count; i = end) {
        json_t *first = json_array_get(messages, i);
        bool is_first_stray = is_stray(dialect, messages, i, leading), has_stray = is_first_stray;
        bool is_users = is_first_stray || conversation_has_role(first, "user");
        for (end = i + 1; end < count && (is_users || conversation_has_role(first, "tool")); end++) {
            if (is_stray(dialect, messages, end, leading))
                has_stray = true;
            else if (!has_stray || !is_users || !conversation_has_role(json_array_get(messages, end), "user"))
                break;
        }
        Tape text = {0};
        for (size_t j = i; has_stray && j < end; j++)
            put_paragraph(dialect, &text, json_array_get(messages, j));
        if ((has_stray && !set_text(first, "content", &text, err)) ||
            (is_first_stray && !field_set(first, "role", json_string("user"), err)) || !add(out, first, err))
            return false;
    }
    return true;
}

/* ---- Tools ---- */

/* Templates take both for granted. */
static bool complete_tools(const json_t *tools, Error *err) {
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_t *function = tools_function(json_array_get(tools, i));
        if (json_is_object(function) &&
            ((!json_member(function, "description") &&
              !field_set(function, "description", json_string(""), err)) ||
             (!json_member(function, "parameters") &&
              !field_set(function, "parameters", json_pack("{ss s{}}", "type", "object", "properties"),
                         err))))
            return false;
    }
    return true;
}

static void put_tools(Tape *out, const json_t *tools, const char *separator) {
    Error ignored;
    for (size_t i = 0; i < json_array_size(tools); i++) {
        tape_print(out, i > 0 ? separator : "");
        out->has_failed |=
            !template_write_json(tools_function(json_array_get(tools, i)), &out->bytes, &ignored);
    }
}

static void put_how_to_call(const Dialect *dialect, Tape *out) {
    json_t *example = json_loads(EXAMPLE_CALL, 0, NULL);
    Error ignored;
    tape_print(out, "To call a tool, reply in exactly this form:\n");
    out->has_failed |= !example || !write_calls(&dialect->syntax, example, &out->bytes, &ignored);
    tape_print(out, "\nIts result will then be sent to you. If you need no tool, or have the result, answer "
                    "in plain words.");
    json_decref(example);
}

static bool describe_tools(const Dialect *dialect, const json_t *tools, json_t *messages, Error *err) {
    if (chat_form_count_instructions(messages) == 0 &&
        json_array_insert_new(messages, 0, json_pack("{ss}", "role", "system")) != 0)
        return error_no_memory(err);
    json_t *system = json_array_get(messages, 0);
    Tape text = {0}, list = {0};
    put_content(&text, system);
    end_paragraph(&text);
    if (dialect->shows.tools_in_system) {
        tape_print(&list, "[");
        put_tools(&list, tools, ", ");
        tape_print(&list, "]");
        text.has_failed |= !set_text(system, "tools", &list, err);
    } else {
        tape_print(&text, "You can use these tools:\n");
        put_tools(&text, tools, "\n");
        end_paragraph(&text);
    }
    put_how_to_call(dialect, &text);
    return set_text(system, "content", &text, err);
}

static bool fit_tools(const Dialect *dialect, Conversation *conversation, bool offers_tools, Error *err) {
    const json_t *tools = json_member(conversation->variables, "tools");
    if (json_array_size(tools) == 0)
        return true;
    if (dialect->shows.tools)
        return complete_tools(tools, err);
    conversation->has_tools = false;
    return (!offers_tools || describe_tools(dialect, tools, conversation->messages, err)) &&
           field_set(conversation->variables, "tools", json_null(), err);
}

typedef bool MessagePass(const Dialect *dialect, const json_t *messages, json_t *out, Error *err);

static bool rewrite(const Dialect *dialect, MessagePass *pass, Conversation *conversation, Error *err) {
    json_t *messages = json_array();
    bool ok = messages ? pass(dialect, conversation->messages, messages, err) : error_no_memory(err);
    json_decref(conversation->messages);
    conversation->messages = messages;
    return ok;
}

bool adapt_conversation(const Dialect *dialect, Conversation *conversation, bool offers_tools, Error *err) {
    return fit_tools(dialect, conversation, offers_tools, err) &&
           settle_ids(dialect->syntax.calls.ids, conversation->messages, err) &&
           rewrite(dialect, dialect->shows.calls ? fit_calls : spell_out_all, conversation, err) &&
           rewrite(dialect, gather_strays, conversation, err);
}
