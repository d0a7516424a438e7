/* Reads the bodies of Text Generation Inference's routes. */
#include "coordinator/http/query.h"

#include "common/sampling.h"

#include <limits.h>

typedef struct {
    json_t *inputs, *parameters, *stop;
    int max_new_tokens, top_k, top_n_tokens, truncate;
    float temperature, top_p, repetition_penalty, frequency_penalty;
    OptionalUint64 seed;
    bool stream, do_sample, return_full_text, details, decoder_input_details;
} Values;

#define MEMBER(member, field_kind) .name = #member, .kind = (field_kind), .offset = offsetof(Values, member)

static const Field REQUEST[] = {
    {MEMBER(inputs, FIELD_JSON)},
    {MEMBER(parameters, FIELD_JSON)},
    {MEMBER(stream, FIELD_BOOL)},
    {.name = "options", .kind = FIELD_IGNORED}, /* the Inference API's: use_cache and wait_for_model */
    {0},
};

static const Field PARAMETERS[] = {
    {MEMBER(max_new_tokens, FIELD_INT), .min = 1, .max = INT_MAX},
    {MEMBER(do_sample, FIELD_BOOL)},
    {MEMBER(temperature, FIELD_FLOAT), .max = 1e6},
    {MEMBER(top_k, FIELD_INT), .min = 1, .max = INT_MAX},
    {MEMBER(top_p, FIELD_FLOAT), .max = 1},
    {MEMBER(repetition_penalty, FIELD_FLOAT), .min = 0.01, .max = 100},
    {MEMBER(frequency_penalty, FIELD_FLOAT), .min = -2, .max = 2},
    {MEMBER(seed, FIELD_SEED)},
    {MEMBER(stop, FIELD_JSON)},
    {MEMBER(truncate, FIELD_INT), .min = 1, .max = INT_MAX},
    {MEMBER(return_full_text, FIELD_BOOL)},
    {MEMBER(details, FIELD_BOOL)},
    {MEMBER(decoder_input_details, FIELD_BOOL)},
    {MEMBER(top_n_tokens, FIELD_INT), .max = MAX_TOP_LOGPROBS},
    {.name = "adapter_id", .kind = FIELD_UNBUILT},
    {.name = "best_of", .kind = FIELD_UNBUILT, .neutral = "1"},
    {.name = "grammar", .kind = FIELD_UNBUILT},
    {.name = "typical_p", .kind = FIELD_UNBUILT, .neutral = "1"},
    {.name = "watermark", .kind = FIELD_UNBUILT, .neutral = "false"},
    {0},
};

static void take_options(const Values *values, Query *query) {
    query->echo = values->return_full_text;
    query->details = values->details || values->decoder_input_details;
    query->truncate = values->truncate;

    /* As in TGI, whatever reshapes the distribution turns sampling on. */
    bool samples = values->do_sample || values->temperature != 1 || values->top_k > 0 || values->top_p < 1;
    Wire__Options *options = &query->options;
    options->max_tokens = values->max_new_tokens;
    options->has_seed = values->seed.given;
    options->seed = values->seed.value;
    options->temperature = samples ? values->temperature : 0;
    options->top_k = values->top_k;
    options->top_p = values->top_p;
    options->repetition_penalty = values->repetition_penalty;
    options->frequency_penalty = values->frequency_penalty;
    options->top_logprobs = values->top_n_tokens;
    options->prompt_logprobs = values->decoder_input_details;
}

static bool check_values(const Values *values, const Query *query, Problem *problem) {
    if (json_string_length(values->inputs) == 0)
        return problem_invalid(problem, "inputs", "inputs must be a string, and not an empty one");
    if (values->temperature == 0)
        return problem_invalid(problem, "temperature",
                               "temperature must be above 0; leave it out for the likeliest tokens");
    if (values->stream && !query->stream)
        return problem_invalid(problem, "stream", "/generate does not stream; use /generate_stream");
    if (values->decoder_input_details && query->stream)
        return problem_invalid(problem, "decoder_input_details",
                               "a stream has no place for decoder_input_details; leave one of them out");
    return true;
}

bool tgi_read(const Body *body, Query *query, Problem *problem) {
    Values values = {.max_new_tokens = -1,
                     .temperature = 1,
                     .top_p = 1,
                     .repetition_penalty = 1,
                     .return_full_text = query->kind == QUERY_ROOT};
    if (!body_read_fields(body, body->root, REQUEST, &values, problem))
        return false;
    if (values.parameters && !json_is_object(values.parameters))
        return problem_invalid(problem, "parameters", "parameters must be an object");
    query->stream = query->kind == QUERY_GENERATE_STREAM || (query->kind == QUERY_ROOT && values.stream);
    if (!body_read_fields(body, values.parameters, PARAMETERS, &values, problem) ||
        !check_values(&values, query, problem))
        return false;
    take_options(&values, query);
    return query_take_stops(query, values.stop, problem) &&
           query_add_prompt(query, json_span(values.inputs), false, problem);
}
