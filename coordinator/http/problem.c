#include "coordinator/http/problem.h"

typedef struct {
    unsigned status;
    const char *type;
    const char *code; /* OpenAI's alone, or NULL */
} Wording;

#define INVALID "invalid_request_error"

/* A row has TGI's, OpenAI's and Anthropic's. */
static const Wording WORDINGS[][3] = {
    [PROBLEM_INVALID] = {{422, "validation", NULL}, {400, INVALID, NULL}, {400, INVALID, NULL}},
    [PROBLEM_TOO_LONG] = {{422, "validation", NULL},
                          {400, INVALID, "context_length_exceeded"},
                          {400, INVALID, NULL}},
    [PROBLEM_BAD_KEY] = {{401, "unauthorized", NULL},
                         {401, INVALID, "invalid_api_key"},
                         {401, "authentication_error", NULL}},
    [PROBLEM_NO_ROUTE] = {{404, "not_found", NULL},
                          {404, INVALID, "unknown_url"},
                          {404, "not_found_error", NULL}},
    [PROBLEM_NO_MODEL] = {{404, "not_found", NULL},
                          {404, INVALID, "model_not_found"},
                          {404, "not_found_error", NULL}},
    [PROBLEM_BAD_METHOD] = {{405, "method_not_allowed", NULL}, {405, INVALID, NULL}, {405, INVALID, NULL}},
    [PROBLEM_TOO_LARGE] = {{413, "validation", NULL}, {413, INVALID, NULL}, {413, "request_too_large", NULL}},
    [PROBLEM_OVERLOADED] = {{429, "overloaded", NULL},
                            {429, "rate_limit_error", "rate_limit_exceeded"},
                            {429, "rate_limit_error", NULL}},
    [PROBLEM_UNAVAILABLE] = {{503, "unavailable", NULL},
                             {503, "server_error", NULL},
                             {503, "overloaded_error", NULL}},
    [PROBLEM_GENERATION] = {{424, "generation", NULL}, {500, "server_error", NULL}, {500, "api_error", NULL}},
};

unsigned problem_status(const Problem *problem, Api api) {
    return WORDINGS[problem->kind][api].status;
}

static void write_string_or_null(const char *text, Writer *out) {
    if (text)
        writer_string(out, span_of(text));
    else
        writer_text(out, "null");
}

static void write_tgi(const Problem *problem, const Wording *wording, Writer *out) {
    writer_text(out, "{\"error\":");
    writer_string(out, span_of(problem->error.message));
    writer_format(out, ",\"error_type\":\"%s\"}", wording->type);
}

static void write_openai(const Problem *problem, const Wording *wording, Writer *out) {
    writer_text(out, "{\"error\":{\"message\":\"");
    writer_escaped(out, span_of(problem->error.message));
    if (problem->kind == PROBLEM_TOO_LONG)
        writer_format(out, " (%s)", wording->code); /* LangChain looks for this code in the message */
    writer_format(out, "\",\"type\":\"%s\",\"param\":", wording->type);
    write_string_or_null(problem->parameter, out);
    writer_text(out, ",\"code\":");
    write_string_or_null(wording->code, out);
    writer_text(out, "}}");
}

static void write_anthropic(const Problem *problem, const Wording *wording, Writer *out) {
    writer_format(out, "{\"type\":\"error\",\"error\":{\"type\":\"%s\",\"message\":\"", wording->type);
    /* This API has no code for it. Agents compact their history when they find these very words. */
    if (problem->kind == PROBLEM_TOO_LONG)
        writer_format(out, "prompt is too long: %zu tokens > %d maximum; ", problem->prompt_tokens,
                      problem->most_tokens);
    writer_escaped(out, span_of(problem->error.message));
    writer_text(out, "\"}}");
}

void problem_write(const Problem *problem, Api api, Writer *out) {
    const Wording *wording = &WORDINGS[problem->kind][api];
    switch (api) {
    case API_TGI: write_tgi(problem, wording, out); break;
    case API_OPENAI: write_openai(problem, wording, out); break;
    case API_ANTHROPIC: write_anthropic(problem, wording, out); break;
    }
}
