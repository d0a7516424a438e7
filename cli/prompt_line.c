/* Reads a request from a line of --input. */
#include "cli/prompt.h"

#include "text/chat/conversation.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool read_conversation(Prompt *prompt, Error *err) {
    json_t *conversation = json_object(), *value;
    bool ok = true;
    const char *key;
    json_object_foreach(prompt->line, key, value) {
        if (ok && !json_is_null(value) && conversation_has_key(key))
            ok = json_member(prompt->line, "messages")
                     ? json_object_set(conversation, key, value) == 0 || error_no_memory(err)
                     : error_input(err, "\"%s\" applies only to \"messages\". Remove it", key);
    }
    ok = ok && (json_object_size(conversation) == 0 || prompt_keep_conversation(conversation, prompt, err));
    json_decref(conversation);
    return ok;
}

static const Option *find_key(const char *key, Error *err) {
    Suggestion suggestion = {.name = key, .length = strlen(key)};
    for (const Option *option = PROMPT_OPTIONS; option < PROMPT_OPTIONS + PROMPT_OPTION_COUNT; option++) {
        if (option->offset >= offsetof(PromptOptions, input))
            continue;
        if (option_is_named(option, key, suggestion.length))
            return option;
        suggestion_offer(&suggestion, option->name);
    }
    suggestion_offer(&suggestion, "messages");
    if (suggestion.nearest)
        error_input(err, "unknown key \"%.80s\". Did you mean %s?", key, suggestion.nearest);
    else
        error_input(err, "unknown key \"%.80s\". The keys are \"id\" and the options that --help lists", key);
    return NULL;
}

static bool takes_ids(const Option *option) {
    return option->offset == offsetof(PromptOptions, prompt_ids) ||
           option->offset == offsetof(PromptOptions, stop_token_ids);
}

static bool read_scalar(const Option *option, const json_t *value, Prompt *prompt, Error *err) {
    if (json_is_string(value)) {
        const char *text = json_string_value(value);
        if (option->offset == offsetof(PromptOptions, prompt))
            prompt->request.prompt_size = json_string_length(value);
        else if (strlen(text) != json_string_length(value))
            return error_input(err, "it cannot hold a NUL");
        return option_parse(option, text, &prompt->options, err);
    }
    if (option->kind == OPTION_BORROWED || option->kind == OPTION_LIST)
        return error_input(err, "it must be %s", takes_ids(option) ? "a list" : "a string");
    if (option->kind == OPTION_UINT64 && json_is_real(value) && json_real_value(value) > 0x1p53)
        return error_input(err, "a number this large loses digits in JSON. Put it in quotes");

    char text[32] = "";
    if (json_is_real(value))
        snprintf(text, sizeof text, "%.16g", json_real_value(value));
    else if (json_dumpb(value, text, sizeof text - 1, JSON_ENCODE_ANY) >= sizeof text)
        return error_input(err, "it must be a single value");
    return option_parse(option, text, &prompt->options, err);
}

static bool read_ids(const Option *option, const json_t *value, Prompt *prompt, Error *err) {
    bool is_prompt = option->offset == offsetof(PromptOptions, prompt_ids);
    IdList list = is_prompt ? prompt_ids_of(prompt) : prompt_stop_ids_of(prompt);
    if (!is_prompt)
        prompt->options.stop_token_ids = NULL; /* the line's list replaces the flag's */
    bool ok = prompt_reserve_ids(list, json_array_size(value), err);
    for (size_t i = 0; ok && i < json_array_size(value); i++) {
        const json_t *item = json_array_get(value, i);
        ok = prompt_add_id(list, json_is_number(item) ? json_number_value(item) : -1, err);
    }
    return ok;
}

static bool read_biases(json_t *biases, Prompt *prompt, Error *err) {
    prompt->options.logit_bias = NULL; /* the line's replace the flag's */
    if (!json_is_object(biases))
        return error_input(err, "it must be an object, such as {\"7\": -100}");
    bool ok = prompt_reserve_biases(prompt, json_object_size(biases), err);
    const char *key;
    const json_t *amount;
    json_object_foreach(biases, key, amount) {
        char *end;
        long long id = strtoll(key, &end, 10);
        ok = ok && prompt_add_bias(prompt, end != key && !*end ? id : -1,
                                   json_is_number(amount) ? json_number_value(amount) : NAN, err);
    }
    return ok;
}

static bool read_schema(const json_t *schema, Prompt *prompt, Error *err) {
    if (!json_is_object(schema) && !json_is_boolean(schema))
        return error_input(err, "it must be the schema itself, such as {\"type\": \"object\"}");
    prompt->options.json_schema = prompt->schema = json_dumps(schema, JSON_COMPACT | JSON_ENCODE_ANY);
    return prompt->schema || error_no_memory(err);
}

static bool is_constraint(const Option *option) {
    return option->offset >= offsetof(PromptOptions, json_schema) &&
           option->offset <= offsetof(PromptOptions, choice);
}

static bool read_value(const Option *option, json_t *value, Prompt *prompt, Error *err) {
    if (option->offset == offsetof(PromptOptions, logit_bias))
        return read_biases(value, prompt, err);
    if (option->offset == offsetof(PromptOptions, json_schema))
        return read_schema(value, prompt, err);
    if (json_is_array(value) && takes_ids(option))
        return read_ids(option, value, prompt, err);
    if (option->offset == offsetof(PromptOptions, stop))
        prompt->options.stop.count = 0; /* the line's list replaces the flags' */
    if (!json_is_array(value) || option->kind != OPTION_LIST)
        return read_scalar(option, value, prompt, err);
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!read_scalar(option, json_array_get(value, i), prompt, err))
            return false;
    return true;
}

bool prompt_from_line(const PromptOptions *flags, const char *line, Prompt *out, Error *err) {
    *out = (Prompt){.request = LLM_REQUEST_INIT, .options = *flags};
    if (*line != '{')
        return error_input(err, "each line must hold one JSON object, such as {\"prompt\": \"Hello\"}");
    Bytes text = {(char *)line, strlen(line)};
    JsonRules rules = {.extras = JSON_HUGE_INTEGERS, .most_values = text.size, .most_depth = INT_MAX};
    out->line = json_parse_within(text.data, text.size, "the request", &rules, err);
    if (!out->line || (json_member(out->line, "id") && !json_find_text(text, "id", &out->id, err)))
        return false;
    bool given[PROMPT_OPTION_COUNT] = {0};
    bool has_constraint = false;
    const char *key;
    json_t *value;
    json_object_foreach(out->line, key, value) {
        if (json_is_null(value) || strcmp(key, "id") == 0 || conversation_has_key(key))
            continue;
        const Option *option = find_key(key, err);
        if (!option)
            return false;
        if (given[option - PROMPT_OPTIONS])
            return error_input(err, "\"%s\" is given twice. Keep one", key);
        given[option - PROMPT_OPTIONS] = true;
        option_mark_given(option, &out->options);
        if (is_constraint(option) && !has_constraint) { /* it replaces the flags', of whichever kind */
            out->options.json_schema = out->options.regex = NULL;
            out->options.choice.count = 0;
            has_constraint = true;
        }
        if (!read_value(option, value, out, err))
            return error_context(err, "%s", key);
    }
    return read_conversation(out, err) && prompt_finish(out, err);
}
