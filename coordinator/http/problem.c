#include "coordinator/http/problem.h"

typedef struct {
    unsigned status;
    const char *type;
    const char *code; /* OpenAI's alone, as JSON */
} Wording;

static const Wording WORDINGS[][2] = {
    [PROBLEM_INVALID] = {{422, "validation", NULL}, {400, "invalid_request_error", "null"}},
    [PROBLEM_TOO_LONG] = {{422, "validation", NULL},
                          {400, "invalid_request_error", "\"context_length_exceeded\""}},
    [PROBLEM_BAD_KEY] = {{401, "unauthorized", NULL}, {401, "invalid_request_error", "\"invalid_api_key\""}},
    [PROBLEM_NO_ROUTE] = {{404, "not_found", NULL}, {404, "invalid_request_error", "\"unknown_url\""}},
    [PROBLEM_BAD_METHOD] = {{405, "method_not_allowed", NULL}, {405, "invalid_request_error", "null"}},
    [PROBLEM_TOO_LARGE] = {{413, "validation", NULL}, {413, "invalid_request_error", "null"}},
    [PROBLEM_OVERLOADED] = {{429, "overloaded", NULL}, {429, "rate_limit_error", "\"rate_limit_exceeded\""}},
    [PROBLEM_UNAVAILABLE] = {{503, "unavailable", NULL}, {503, "server_error", "null"}},
    [PROBLEM_GENERATION] = {{424, "generation", NULL}, {500, "server_error", "null"}},
};

unsigned problem_status(const Problem *problem, Api api) {
    return WORDINGS[problem->kind][api].status;
}

void problem_write(const Problem *problem, Api api, Writer *out) {
    const Wording *wording = &WORDINGS[problem->kind][api];
    writer_text(out, api == API_TGI ? "{\"error\":" : "{\"error\":{\"message\":");
    writer_text(out, "\"");
    writer_escaped(out, span_of(problem->error.message));
    /* LangChain looks for this code in the message. */
    writer_text(out, problem->kind == PROBLEM_TOO_LONG && api == API_OPENAI ? " (context_length_exceeded)\""
                                                                            : "\"");
    if (api == API_TGI) {
        writer_format(out, ",\"error_type\":\"%s\"}", wording->type);
        return;
    }
    writer_format(out, ",\"type\":\"%s\",\"param\":", wording->type);
    if (problem->parameter)
        writer_string(out, span_of(problem->parameter));
    else
        writer_text(out, "null");
    writer_format(out, ",\"code\":%s}}", wording->code);
}
