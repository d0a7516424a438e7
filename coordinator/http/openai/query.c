/* Reads the bodies of /v1/completions and /v1/chat/completions, and vLLM's of /tokenize and /detokenize. */
#include "coordinator/http/query.h"

#include "common/tensor/sampling.h"
#include "coordinator/http/knobs.h"
#include "coordinator/http/limits.h"

#include <limits.h>
#include <stdlib.h>

enum { ABSENT = -1, DEFAULT_COMPLETION_TOKENS = 16 };

typedef struct {
    Knobs knobs;
    json_t *prompt, *messages, *tokens, *stop, *stop_token_ids, *logit_bias, *user, *safety_identifier,
        *reasoning_effort, *read_elsewhere;
    int n, best_of, max_completion_tokens, min_tokens, top_logprobs;
    float typical_p;
    bool include_usage, echo, logprobs, ignore_eos, skip_special_tokens, add_special_tokens,
        parallel_tool_calls;
} Values;

#define MEMBER(member, field_kind) .name = #member, .kind = (field_kind), .offset = offsetof(Values, member)
#define READ_ELSEWHERE(key) .name = (key), .kind = FIELD_JSON, .offset = offsetof(Values, read_elsewhere)

static const Field SHARED[] = {
    {.name = "max_tokens", .kind = FIELD_INT, .offset = offsetof(Values, knobs.max_tokens), .max = INT_MAX},
    {MEMBER(n, FIELD_INT), .min = 1, .max = HTTP_MAX_CHOICES},
    {MEMBER(stop, FIELD_JSON)},
    {.name = "stream_options", .kind = FIELD_OBJECT},
    {MEMBER(user, FIELD_JSON)},
    {MEMBER(logit_bias, FIELD_JSON)},
    {READ_ELSEWHERE("response_format")},
    /* What other servers add to the API */
    {MEMBER(typical_p, FIELD_FLOAT), .max = 1},
    {MEMBER(ignore_eos, FIELD_BOOL)},
    {MEMBER(stop_token_ids, FIELD_JSON)},
    {MEMBER(skip_special_tokens, FIELD_BOOL)},
    {MEMBER(min_tokens, FIELD_INT), .max = INT_MAX},
    {READ_ELSEWHERE("structured_outputs")},
    {READ_ELSEWHERE("guided_json")},
    {READ_ELSEWHERE("guided_regex")},
    {READ_ELSEWHERE("guided_choice")},
    {.name = "guided_decoding_backend", .kind = FIELD_IGNORED},
    {.name = "guided_grammar", .kind = FIELD_UNBUILT},
    {.name = "guided_whitespace_pattern", .kind = FIELD_UNBUILT},
    {.name = "structural_tag", .kind = FIELD_UNBUILT},
    {.more = SAMPLING_FIELDS},
};

static const Field COMPLETION[] = {
    {MEMBER(prompt, FIELD_JSON)},
    {MEMBER(echo, FIELD_BOOL)},
    {MEMBER(best_of, FIELD_INT), .min = 1, .max = INT_MAX},
    {.name = "logprobs",
     .kind = FIELD_INT,
     .offset = offsetof(Values, top_logprobs),
     .max = MAX_TOP_LOGPROBS},
    {.name = "suffix", .kind = FIELD_UNBUILT, .neutral = "\"\""},
    {.more = SHARED},
};

static const Field CHAT[] = {
    {MEMBER(messages, FIELD_JSON)},
    {MEMBER(max_completion_tokens, FIELD_INT), .max = INT_MAX},
    {MEMBER(logprobs, FIELD_BOOL)},
    {MEMBER(top_logprobs, FIELD_INT), .max = MAX_TOP_LOGPROBS},
    {READ_ELSEWHERE("tools")},
    {READ_ELSEWHERE("tool_choice")},
    {MEMBER(parallel_tool_calls, FIELD_BOOL)},
    {MEMBER(reasoning_effort, FIELD_JSON)},
    {MEMBER(safety_identifier, FIELD_JSON)},
    {READ_ELSEWHERE("add_generation_prompt")},
    {READ_ELSEWHERE("continue_final_message")},
    {READ_ELSEWHERE("chat_template_kwargs")},
    {.name = "metadata", .kind = FIELD_IGNORED},
    {.name = "prediction", .kind = FIELD_IGNORED},
    {.name = "prompt_cache_key", .kind = FIELD_IGNORED},
    {.name = "prompt_cache_options", .kind = FIELD_IGNORED},
    {.name = "prompt_cache_retention", .kind = FIELD_IGNORED},
    {.name = "service_tier", .kind = FIELD_IGNORED},
    {.name = "audio", .kind = FIELD_UNBUILT},
    {.name = "function_call", .kind = FIELD_UNBUILT, .neutral = "\"none\""},
    {.name = "functions", .kind = FIELD_UNBUILT, .neutral = "[]"},
    {.name = "modalities", .kind = FIELD_UNBUILT, .neutral = "[\"text\"]"},
    {.name = "moderation", .kind = FIELD_UNBUILT},
    {.name = "store", .kind = FIELD_UNBUILT, .neutral = "false"},
    {.name = "verbosity", .kind = FIELD_UNBUILT, .neutral = "\"medium\""},
    {.name = "web_search_options", .kind = FIELD_UNBUILT},
    {.more = SHARED},
};

static const Field STREAM_OPTIONS[] = {
    {MEMBER(include_usage, FIELD_BOOL)},
    {.name = "include_obfuscation", .kind = FIELD_IGNORED},
    {.name = "continuous_usage_stats", .kind = FIELD_IGNORED},
    {0},
};

static const Field TOKENIZE_PROMPT[] = {
    {MEMBER(prompt, FIELD_JSON)},
    {MEMBER(add_special_tokens, FIELD_BOOL)},
    {.name = "model", .kind = FIELD_IGNORED},
    {.name = "return_token_strs", .kind = FIELD_UNBUILT, .neutral = "false"},
    {0},
};

static const Field TOKENIZE_MESSAGES[] = {
    {MEMBER(messages, FIELD_JSON)},
    {READ_ELSEWHERE("tools")},
    {READ_ELSEWHERE("add_generation_prompt")},
    {READ_ELSEWHERE("continue_final_message")},
    {READ_ELSEWHERE("chat_template_kwargs")},
    {.name = "add_special_tokens", .kind = FIELD_UNBUILT, .neutral = "false"},
    {.more = TOKENIZE_PROMPT},
};

static const Field DETOKENIZE[] = {
    {MEMBER(tokens, FIELD_JSON)},
    {MEMBER(skip_special_tokens, FIELD_BOOL)},
    {.name = "model", .kind = FIELD_IGNORED},
    {0},
};

/* ---- Completions ---- */

static bool refuse_prompt(Problem *problem) {
    return problem_invalid(problem, "prompt",
                           "prompt must be a string or a list of token ids, or a list of either, and no list "
                           "may be empty");
}

static bool add_ids(Query *query, const json_t *list, const char *name, Problem *problem) {
    return query_add_prompt(query, span_of(""), CONTENT_IDS, problem) &&
           query_read_ids(list, name, &query->prompts[query->prompt_count - 1].content, problem);
}

static bool add_prompt(Query *query, const json_t *prompt, Problem *problem) {
    if (json_is_string(prompt))
        return query_add_prompt(query, json_span(prompt), CONTENT_TEXT, problem);
    return json_array_size(prompt) > 0 ? add_ids(query, prompt, "prompt", problem) : refuse_prompt(problem);
}

static bool take_completion(Values *values, Query *query, Problem *problem) {
    if (values->best_of != ABSENT && values->best_of != 1 && values->best_of != values->n)
        return problem_invalid(
            problem, "best_of",
            "best_of is not built in this server; ask for n answers with logprobs, and choose");
    if (values->knobs.max_tokens == ABSENT)
        values->knobs.max_tokens = DEFAULT_COMPLETION_TOKENS;
    values->logprobs = values->top_logprobs != ABSENT;
    const json_t *first = json_array_get(values->prompt, 0);
    if (!first || json_is_number(first))
        return add_prompt(query, values->prompt, problem);
    for (size_t i = 0; i < json_array_size(values->prompt); i++)
        if (!add_prompt(query, json_array_get(values->prompt, i), problem))
            return false;
    return true;
}

/* ---- Chats ---- */

static bool is_as_released(const json_t *root, const Values *values, const Query *query) {
    static const char *const NEWER[] = {
        "typical_p", "stop_token_ids",   "skip_special_tokens", "cache_salt",
        "priority",  "reasoning_effort", "structured_outputs",  "guided_decoding_backend"};
    for (size_t i = 0; i < COUNT_OF(NEWER); i++)
        if (json_member(root, NEWER[i]))
            return false;
    return !query->constraint_name && query->calling < WIRE__CALLING__ALLOWED && query->bias_ids.size == 0 &&
           values->knobs.min_p == 0 && values->min_tokens == 0;
}

static bool take_chat(const Body *body, Values *values, Query *query, Problem *problem) {
    if (values->top_logprobs > 0 && !values->logprobs)
        return problem_invalid(problem, "top_logprobs", "top_logprobs needs logprobs to be true");
    if (values->max_completion_tokens != ABSENT) {
        if (values->knobs.max_tokens != ABSENT && values->knobs.max_tokens != values->max_completion_tokens)
            return problem_invalid(problem, "max_tokens",
                                   "max_tokens and max_completion_tokens differ; give one");
        values->knobs.max_tokens = values->max_completion_tokens;
    }
    query->is_serial = !values->parallel_tool_calls;
    if (!query_take_effort(query, values->reasoning_effort, "reasoning_effort", problem) ||
        !openai_read_tool_choice(body->root, query, problem))
        return false;
    query->is_as_released = is_as_released(body->root, values, query);
    if (query->is_as_released)
        query->calling = WIRE__CALLING__UNREAD; /* such a client reads any call out of the text itself */
    return query_add_conversation(query, body->root, problem);
}

/* ---- Tokens ---- */

static bool read_tokenize(const Body *body, Query *query, Problem *problem) {
    Values values = {.add_special_tokens = true};
    bool is_chat = json_member(body->root, "messages") != NULL;
    if (!body_read_fields(body, NULL, is_chat ? TOKENIZE_MESSAGES : TOKENIZE_PROMPT, &values, problem))
        return false;
    if (is_chat ? values.prompt != NULL : !json_is_string(values.prompt))
        return problem_invalid(problem, "prompt",
                               "give one of prompt and inputs, which are strings, or else messages");
    query->is_bare = !values.add_special_tokens;
    if (json_array_size(json_member(body->root, "tools")) > 0)
        query->calling = WIRE__CALLING__ALLOWED; /* so the prompt is that of a chat with these tools */
    return is_chat ? query_add_conversation(query, body->root, problem)
                   : add_prompt(query, values.prompt, problem);
}

static bool read_detokenize(const Body *body, Query *query, Problem *problem) {
    Values values = {0};
    if (!body_read_fields(body, NULL, DETOKENIZE, &values, problem))
        return false;
    query->keep_special = !values.skip_special_tokens;
    return add_ids(query, values.tokens, "tokens", problem);
}

/* ---- Completions and chats alike ---- */

static void note_left_out(const Body *body, const Values *values, Query *query) {
    knobs_note_left_out(&values->knobs, body, query);
    if (values->knobs.max_tokens == ABSENT && values->max_completion_tokens == ABSENT)
        query->left_out |= WIRE__LEFT_OUT__MAX_TOKENS;
}

static void take_options(const Values *values, Query *query) {
    query->n = values->n;
    query->stream = values->knobs.stream;
    query->end_usage = values->include_usage;
    query->echo = values->echo;
    query->details = values->logprobs;
    query->keep_special = !values->skip_special_tokens;

    knobs_set_options(&values->knobs, query);
    Wire__Options *options = &query->options;
    options->min_tokens = values->min_tokens;
    options->has_typical_p = true;
    options->typical_p = values->typical_p;
    options->top_logprobs = MAX(values->top_logprobs, 0);
    options->prompt_logprobs = values->echo && values->logprobs;
    options->ignore_eos = values->ignore_eos;
}

bool openai_read(const Body *body, Query *query, Problem *problem) {
    if (!query_generates(query->kind))
        return (query->kind == QUERY_TOKENIZE ? read_tokenize : read_detokenize)(body, query, problem);
    bool is_chat = query->kind == QUERY_CHAT;
    Values values = {.knobs = DEFAULT_KNOBS,
                     .n = 1,
                     .best_of = ABSENT,
                     .max_completion_tokens = ABSENT,
                     .top_logprobs = ABSENT,
                     .typical_p = 1,
                     .skip_special_tokens = true,
                     .parallel_tool_calls = true};
    if (!body_read_fields(body, NULL, is_chat ? CHAT : COMPLETION, &values, problem) ||
        !body_read_fields(body, "stream_options", STREAM_OPTIONS, &values, problem))
        return false;
    note_left_out(body, &values, query);
    query_take_user(query, values.user);
    query_take_user(query, values.safety_identifier);
    if (!query_take_biases(query, values.logit_bias, problem) ||
        !query_take_salt(query, values.knobs.cache_salt, problem) ||
        !openai_read_constraint(body, query, problem) || !query_take_stops(query, values.stop, problem) ||
        !query_take_stop_ids(query, values.stop_token_ids, problem) ||
        !(is_chat ? take_chat(body, &values, query, problem) : take_completion(&values, query, problem)))
        return false;
    take_options(&values, query);
    return true;
}
