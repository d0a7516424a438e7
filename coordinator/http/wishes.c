/* The readers of what agents ask for, which the APIs share, and the message that they fill.
 * coordinator/http/query.h declares them. */
#include "coordinator/http/query.h"

#include "common/tensor/sampling.h"
#include "coordinator/http/limits.h"
#include "text/calls/calls.h"
#include "text/digest.h"
#include "text/grammar/grammar.h"
#include "text/quote.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_BIAS = 100, MOST_ID_DIGITS = 9 };

static bool append(ByteBuffer *buffer, Span span, Problem *problem) {
    return buffer_append(buffer, span, &problem->error) || problem_no_memory(problem);
}

/* ---- Conversations ---- */

/* Templates name the switch in two ways. What the request itself has for either stays. */
static bool switch_thinking_on(json_t *chat) {
    json_t *given = json_member(chat, "chat_template_kwargs");
    if (given &&
        (!json_is_object(given) || json_member(given, "enable_thinking") || json_member(given, "thinking")))
        return true;
    json_t *variables = json_pack("{sb sb}", "enable_thinking", true, "thinking", true);
    return json_object_set_new(chat, "chat_template_kwargs", variables) == 0 &&
           (!given || json_object_update_missing(variables, given) == 0);
}

static bool add_thinking(const Query *query, json_t *chat) {
    const char *effort = query->thinking == THINKING_OFF ? "none" : query->effort;
    return (!effort || json_object_set_new(chat, "reasoning_effort", json_string(effort)) == 0) &&
           (query->thinking != THINKING_ON || switch_thinking_on(chat));
}

bool query_add_conversation(Query *query, const json_t *source, Problem *problem) {
    static const char *const KEYS[] = {"messages", "tools", "add_generation_prompt", "continue_final_message",
                                       "chat_template_kwargs"};
    if (json_array_size(json_member(source, "messages")) == 0)
        return problem_invalid(problem, "messages", "messages must be a list with at least one message");
    json_t *chat = json_object();
    bool ok = chat != NULL;
    for (size_t i = 0; ok && i < COUNT_OF(KEYS); i++) {
        json_t *value = json_member(source, KEYS[i]);
        bool is_empty_list = json_is_array(value) && json_array_size(value) == 0;
        ok = !value || is_empty_list || json_object_set(chat, KEYS[i], value) == 0;
    }
    ok = ok && add_thinking(query, chat);
    char *text = ok ? json_dumps(chat, JSON_COMPACT) : NULL;
    json_decref(chat);
    ok =
        text ? query_add_prompt(query, span_of(text), CONTENT_MESSAGES, problem) : problem_no_memory(problem);
    free(text);
    return ok;
}

bool query_take_effort(Query *query, const json_t *effort, const char *name, Problem *problem) {
    static const char *const EFFORTS[] = {"none", "minimal", "low", "medium", "high", "xhigh", "max"};
    for (size_t i = 0; i < COUNT_OF(EFFORTS); i++) {
        if (json_is_word(effort, EFFORTS[i])) {
            query->effort = EFFORTS[i];
            query->thinking = i == 0 ? THINKING_OFF : THINKING_ON;
            return true;
        }
    }
    return !effort ||
           problem_invalid(problem, name, "%s must be none, minimal, low, medium, high, xhigh or max", name);
}

bool query_allow_tool(Query *query, const json_t *tool, const char *name, Problem *problem) {
    size_t size = json_string_length(tool);
    if (size == 0 || size > CALLS_MAX_NAME_BYTES || strlen(json_string_value(tool)) != size)
        return problem_invalid(problem, name, "%s must name a tool, in a string of 1 to %d bytes", name,
                               CALLS_MAX_NAME_BYTES);
    if (query->allowed_tool_count++ == CALLS_MAX_TOOLS)
        return problem_invalid(problem, name, "%s may name %d tools at most", name, CALLS_MAX_TOOLS);
    return append(&query->allowed_tools, (Span){json_string_value(tool), size + 1}, problem);
}

/* ---- Constraints ---- */

/* Takes over `value`, which is NULL where memory ran out. */
static bool constrain(Query *query, const char *form, json_t *value, const char *name, Problem *problem) {
    json_t *description = json_pack("{ss so}", "name", name, form, value);
    char *text = description ? json_dumps(description, JSON_COMPACT) : NULL;
    json_decref(description);
    bool ok;
    if (!text)
        ok = problem_no_memory(problem);
    else if (query->constraint_name)
        ok = problem_invalid(problem, name, "%s and %s both constrain the answer; give one",
                             query->constraint_name, name);
    else if (strlen(text) > GRAMMAR_MAX_DESCRIPTION_BYTES)
        ok = problem_invalid(problem, name, "%s is larger than the limit of %zu MiB", name,
                             GRAMMAR_MAX_DESCRIPTION_BYTES / MIB);
    else
        ok = append(&query->constraint, span_of(text), problem);
    free(text);
    query->constraint_name = name;
    return ok;
}

bool query_take_schema(Query *query, json_t *schema, const char *name, Problem *problem) {
    if (schema && !json_is_object(schema) && !json_is_boolean(schema))
        return problem_invalid(problem, name, "%s must be a JSON Schema, such as {\"type\": \"object\"}",
                               name);
    json_t *value = schema ? json_incref(schema) : json_pack("{ss}", "type", "object");
    return constrain(query, "schema", value, name, problem);
}

bool query_take_schema_text(Query *query, json_t *schema, const char *name, Problem *problem) {
    if (!json_is_string(schema))
        return query_take_schema(query, schema, name, problem);
    Span text = json_span(schema);
    JsonRules rules = {.extras = JSON_HUGE_INTEGERS,
                       .most_values = text.size + 1,
                       .most_depth = HTTP_MAX_DEPTH,
                       .most_containers = HTTP_MAX_CONTAINERS};
    Error err;
    json_t *parsed = json_parse_within(text.data, text.size, name, &rules, &err);
    bool ok = parsed ? query_take_schema(query, parsed, name, problem)
                     : problem_invalid(problem, name, "%s", err.message);
    json_decref(parsed);
    return ok;
}

bool query_take_regex(Query *query, json_t *pattern, const char *name, Problem *problem) {
    if (!json_is_string(pattern))
        return problem_invalid(problem, name, "%s must be a regular expression, in a string", name);
    return constrain(query, "regex", json_incref(pattern), name, problem);
}

bool query_take_choices(Query *query, const json_t *choices, const char *name, Problem *problem) {
    bool is_sound = json_array_size(choices) > 0;
    for (size_t i = 0; i < json_array_size(choices); i++)
        is_sound &= json_is_string(json_array_get(choices, i));
    if (!is_sound)
        return problem_invalid(problem, name, "%s must be a list of one or more strings", name);
    if (json_array_size(choices) > HTTP_MAX_CONTAINERS)
        return problem_invalid(problem, name, "%s may have %d strings at most", name, HTTP_MAX_CONTAINERS);
    json_t *texts = json_array();
    for (size_t i = 0; i < json_array_size(choices); i++) {
        if (json_array_append_new(texts, json_pack("{sO}", "text", json_array_get(choices, i))) != 0) {
            json_decref(texts);
            return problem_no_memory(problem);
        }
    }
    return constrain(query, "any_of", texts, name, problem);
}

/* ---- Biases ---- */

static int compare_biases(const void *a, const void *b) {
    int32_t left = ((const TokenBias *)a)->token, right = ((const TokenBias *)b)->token;
    return (left > right) - (left < right);
}

static bool read_bias(const char *key, const json_t *amount, TokenBias *out, Problem *problem) {
    size_t digits = strspn(key, "0123456789");
    if (digits == 0 || digits > MOST_ID_DIGITS || key[digits])
        return problem_invalid(problem, "logit_bias", "logit_bias has the key %s, which is no token id",
                               span_quote(span_of(key)).text);
    if (!json_is_number(amount) || fabs(json_number_value(amount)) > MOST_BIAS)
        return problem_invalid(problem, "logit_bias", "logit_bias for %s must be a number from -%d to %d",
                               key, MOST_BIAS, MOST_BIAS);
    *out = (TokenBias){(int32_t)strtol(key, NULL, 10), (float)json_number_value(amount)};
    return true;
}

static bool keep_biases(Query *query, json_t *biases, TokenBias *list, Problem *problem) {
    size_t count = 0;
    const char *key;
    const json_t *amount;
    json_object_foreach(biases, key, amount) {
        if (!read_bias(key, amount, &list[count++], problem))
            return false;
    }
    qsort(list, count, sizeof *list, compare_biases);
    for (size_t i = 0; i < count; i++)
        if (!append(&query->bias_ids, (Span){(const char *)&list[i].token, sizeof list[i].token}, problem) ||
            !append(&query->bias_amounts, (Span){(const char *)&list[i].amount, sizeof list[i].amount},
                    problem))
            return false;
    return true;
}

bool query_take_biases(Query *query, json_t *biases, Problem *problem) {
    if (biases && !json_is_object(biases))
        return problem_invalid(problem, "logit_bias",
                               "logit_bias must be an object, such as {\"50256\": -100}");
    if (json_object_size(biases) == 0)
        return true;
    if (json_object_size(biases) > MAX_TOKEN_BIASES)
        return problem_invalid(problem, "logit_bias", "logit_bias may have %d tokens at most",
                               MAX_TOKEN_BIASES);
    TokenBias *list = calloc(json_object_size(biases), sizeof *list);
    bool ok = list ? keep_biases(query, biases, list, problem) : problem_no_memory(problem);
    free(list);
    return ok;
}

/* ---- Tenants ---- */

bool query_take_salt(Query *query, const json_t *salt, Problem *problem) {
    if (!salt)
        return true;
    if (json_string_length(salt) == 0 || json_string_length(salt) > WIRE_MAX_SALT_BYTES)
        return problem_invalid(problem, "cache_salt", "cache_salt must be a string of 1 to %d bytes",
                               WIRE_MAX_SALT_BYTES);
    query_take_user(query, salt);
    return append(&query->cache_salt, json_span(salt), problem);
}

void query_take_user(Query *query, const json_t *user) {
    if (json_is_string(user))
        query->user = digest_bytes(query->user, json_span(user));
}

/* ---- Submitting ---- */

static Wire__Thoughts place_thoughts(const Query *query, Reasoning reasoning) {
    if (query->kind != QUERY_CHAT)
        return query->thoughts;
    if (reasoning == REASONING_INLINE)
        return WIRE__THOUGHTS__INLINE;
    bool keeps_tags = reasoning == REASONING_AUTO && query->is_as_released;
    return keeps_tags ? WIRE__THOUGHTS__APART_UNLESS_TAGGED : WIRE__THOUGHTS__APART;
}

static ProtobufCBinaryData wire_of_buffer(const ByteBuffer *buffer) {
    return (ProtobufCBinaryData){buffer->size, (uint8_t *)buffer->data};
}

void query_list_wishes(const Query *query, Reasoning reasoning, WishList *out) {
    wire__biases__init(&out->biases);
    out->biases.n_ids = out->biases.n_amounts = query->bias_ids.size / sizeof(int32_t);
    out->biases.ids = (int32_t *)query->bias_ids.data;
    out->biases.amounts = (float *)query->bias_amounts.data;
    char *name = query->allowed_tools.data;
    for (size_t i = 0; i < query->allowed_tool_count; name += out->tools[i++].len + 1)
        out->tools[i] = (ProtobufCBinaryData){strlen(name), (uint8_t *)name};

    Wire__Wishes *wishes = &out->wishes;
    wire__wishes__init(wishes);
    wishes->constraint = wire_of_buffer(&query->constraint);
    wishes->biases = &out->biases;
    wishes->cache_salt = wire_of_buffer(&query->cache_salt);
    wishes->calling = query->calling;
    wishes->allowed_tools = out->tools;
    wishes->n_allowed_tools = query->allowed_tool_count;
    wishes->is_serial = query->is_serial;
    wishes->thoughts = place_thoughts(query, reasoning);
    wishes->caps_max_tokens = query->caps_max_tokens;
    wishes->may_adapt = !query->is_as_released;
}
