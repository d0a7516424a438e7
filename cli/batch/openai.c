#include "cli/batch/openai.h"

#include "cli/output.h"

#include <limits.h>

static const char *const KEYS[] = {"custom_id", "method", "url", "body"};
static const char *const URLS[] = {"/v1/chat/completions", "/v1/completions"};

static const char *find_word(const char *word, const char *const *words, size_t count) {
    for (size_t i = 0; word && i < count; i++)
        if (strcmp(word, words[i]) == 0)
            return words[i];
    return NULL;
}

/* NULL for what is no string, or holds a NUL. */
static const char *word_of(const json_t *value) {
    const char *text = json_string_value(value);
    return text && strlen(text) == json_string_length(value) ? text : NULL;
}

static json_t *parse_line(const char *text, Error *err) {
    if (*text != '{') {
        error_input(err, "each line must hold one JSON object, with custom_id, method, url and body");
        return NULL;
    }
    size_t size = strlen(text);
    JsonRules rules = {.extras = JSON_HUGE_INTEGERS, .most_values = size, .most_depth = INT_MAX};
    return json_parse_within(text, size, "the request", &rules, err);
}

bool openai_line_recognize(const char *text, bool *is_openai) {
    Error ignored;
    json_t *line = parse_line(text, &ignored);
    if (!line)
        return false;
    /* A line of our own format with a stray key fails alone. */
    bool has_prompt =
        json_member(line, "prompt") || json_member(line, "prompt_ids") || json_member(line, "messages");
    *is_openai = json_member(line, "body") || (json_member(line, "custom_id") && !has_prompt);
    json_decref(line);
    return true;
}

static bool check_members(json_t *line, Error *err) {
    const char *id = word_of(json_member(line, "custom_id")), *method = word_of(json_member(line, "method"));
    if (!id || !*id)
        return error_input(err, "it needs a custom_id, which is a string such as \"request-1\"");
    if (!method || strcmp(method, "POST") != 0)
        return error_input(err, "its method must be \"POST\"");
    if (!json_is_object(json_member(line, "body")))
        return error_input(err, "it needs a body, which is the request as an object");
    const char *key;
    const json_t *value;
    json_object_foreach(line, key, value) {
        if (!json_is_null(value) && !find_word(key, KEYS, COUNT_OF(KEYS)))
            return error_input(err, "unknown key \"%.80s\". The keys are custom_id, method, url and body",
                               key);
    }
    return true;
}

bool openai_line_read(const char *text, OpenaiLine *out, Error *err) {
    json_t *line = parse_line(text, err);
    *out = (OpenaiLine){.custom_id = json_incref(json_member(line, "custom_id")),
                        .url = find_word(word_of(json_member(line, "url")), URLS, COUNT_OF(URLS))};
    bool ok = line && check_members(line, err) &&
              (out->url || error_input(err, "its url must be \"%s\" or \"%s\"", URLS[0], URLS[1])) &&
              json_find_text((Bytes){(char *)text, strlen(text)}, "body", &out->body, err);
    json_decref(line);
    return ok;
}

void openai_line_free(OpenaiLine *line) {
    json_decref(line->custom_id);
    *line = (OpenaiLine){0};
}

/* ---- Results ---- */

bool openai_reply_read(int status, Span text, OpenaiReply *out, Error *err) {
    *out = (OpenaiReply){status, json_parse(text.data, text.size, "the coordinator's reply", err)};
    if (!out->body) {
        err->kind = ERROR_RUNTIME;
        return false;
    }
    if (status == HTTP_STATUS_OK)
        return true;
    const char *message = json_string_value(json_member(json_member(out->body, "error"), "message"));
    bool may_work_later = status == HTTP_STATUS_BUSY || status >= HTTP_STATUS_SERVER_FAULT;
    error_set(err, may_work_later ? ERROR_RUNTIME : ERROR_INPUT, "%s", message ? message : "it was refused");
    return false;
}

static json_t *settle_body(const OpenaiLine *line, const char *stamp, OpenaiReply reply) {
    json_t *body = json_incref(reply.body);
    if (reply.status != HTTP_STATUS_OK)
        return body;
    json_object_del(json_member(body, "usage"), "prompt_tokens_details");
    output_set(&body, "id", json_sprintf("%s-%s", line->url == URLS[0] ? "chatcmpl" : "cmpl", stamp));
    output_set(&body, "created", json_integer(0));
    return body;
}

json_t *openai_result(const OpenaiLine *line, const char *stamp, OpenaiReply reply, const Error *failure) {
    json_t *result = json_pack("{s:s+, s:O}", OPENAI_RESULT_KEY, OPENAI_RESULT_PREFIX, stamp, "custom_id",
                               line->custom_id);
    output_set(&result, "response",
               reply.body ? json_pack("{s:i, s:s+, s:o}", "status_code", reply.status, "request_id", "req_",
                                      stamp, "body", settle_body(line, stamp, reply))
                          : json_null());
    const char *code = failure->kind == ERROR_INPUT ? "invalid_request" : "server_error";
    output_set(&result, "error",
               reply.body
                   ? json_null()
                   : json_pack("{s:s, s:o}", "code", code, "message", output_string(failure->message)));
    return result;
}

bool openai_result_is_answer(const json_t *result) {
    return json_integer_value(json_member(json_member(result, "response"), "status_code")) == HTTP_STATUS_OK;
}
