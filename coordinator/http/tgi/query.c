/* Reads the bodies of Text Generation Inference's routes, with what DJL adds to them. */
#include "coordinator/http/query.h"

#include "common/tensor/sampling.h"

#include <limits.h>

typedef struct {
    json_t *inputs, *stop, *stop_sequences, *stop_token_ids, *grammar, *cache_salt;
    int max_new_tokens, top_k, top_n_tokens, truncate, priority;
    float temperature, top_p, min_p, typical_p, repetition_penalty, frequency_penalty, presence_penalty;
    OptionalUint64 seed;
    bool stream, do_sample, return_full_text, details, decoder_input_details, skip_special_tokens,
        ignore_eos_token;
} Values;

#define MEMBER(member, field_kind) .name = #member, .kind = (field_kind), .offset = offsetof(Values, member)

static const Field REQUEST[] = {
    {MEMBER(inputs, FIELD_JSON)},
    {.name = "parameters", .kind = FIELD_OBJECT},
    {MEMBER(stream, FIELD_BOOL)},
    {.name = "options", .kind = FIELD_IGNORED}, /* the Inference API's: use_cache and wait_for_model */
    {0},
};

static const Field PARAMETERS[] = {
    {MEMBER(max_new_tokens, FIELD_INT), .min = 1, .max = INT_MAX},
    {MEMBER(do_sample, FIELD_BOOL)},
    {MEMBER(temperature, FIELD_FLOAT), .max = 1e6},
    {MEMBER(top_k, FIELD_INT), .min = -1, .max = INT_MAX},
    {MEMBER(top_p, FIELD_FLOAT), .max = 1},
    {MEMBER(typical_p, FIELD_FLOAT), .max = 1},
    {MEMBER(repetition_penalty, FIELD_FLOAT), .min = 0.01, .max = 100},
    {MEMBER(frequency_penalty, FIELD_FLOAT), .min = -2, .max = 2},
    {MEMBER(seed, FIELD_SEED)},
    {MEMBER(stop, FIELD_JSON)},
    {MEMBER(truncate, FIELD_INT), .min = 1, .max = INT_MAX},
    {MEMBER(return_full_text, FIELD_BOOL)},
    {MEMBER(details, FIELD_BOOL)},
    {MEMBER(decoder_input_details, FIELD_BOOL)},
    {MEMBER(top_n_tokens, FIELD_INT), .max = MAX_TOP_LOGPROBS},
    {MEMBER(grammar, FIELD_JSON)},
    {.name = "adapter_id", .kind = FIELD_UNBUILT},
    {.name = "best_of", .kind = FIELD_UNBUILT, .neutral = "1"},
    {.name = "watermark", .kind = FIELD_UNBUILT, .neutral = "false"},
    /* DJL's */
    {MEMBER(stop_sequences, FIELD_JSON)},
    {MEMBER(stop_token_ids, FIELD_JSON)},
    {MEMBER(skip_special_tokens, FIELD_BOOL)},
    {MEMBER(ignore_eos_token, FIELD_BOOL)},
    {MEMBER(presence_penalty, FIELD_FLOAT), .min = -2, .max = 2},
    /* vLLM's */
    {MEMBER(min_p, FIELD_FLOAT), .max = 1},
    {MEMBER(cache_salt, FIELD_JSON)},
    {MEMBER(priority, FIELD_INT), .min = INT_MIN, .max = INT_MAX},
    {0},
};

static void take_options(const json_t *parameters, const Values *values, Query *query) {
    query->echo = values->return_full_text;
    query->details = values->details || values->decoder_input_details;
    query->truncate = values->truncate;
    query->keep_special = !values->skip_special_tokens;

    /* As in TGI, whatever reshapes the distribution turns sampling on. */
    bool samples = values->do_sample || values->temperature != 1 || values->top_k > 0 || values->top_p < 1 ||
                   values->typical_p < 1;
    query_note_left_out(query, parameters);
    if (!samples && !json_member(parameters, "do_sample"))
        query->left_out |= WIRE__LEFT_OUT__DO_SAMPLE;
    if (values->max_new_tokens < 0)
        query->left_out |= WIRE__LEFT_OUT__MAX_TOKENS;

    Wire__Options *options = &query->options;
    options->max_tokens = values->max_new_tokens;
    options->has_seed = values->seed.given;
    options->seed = values->seed.value;
    options->temperature = samples ? values->temperature : 0;
    options->top_k = MAX(values->top_k, 0);
    options->top_p = values->top_p;
    options->min_p = values->min_p;
    options->priority = values->priority;
    options->has_typical_p = true;
    options->typical_p = values->typical_p;
    options->repetition_penalty = values->repetition_penalty;
    options->frequency_penalty = values->frequency_penalty;
    options->presence_penalty = values->presence_penalty;
    options->ignore_eos = values->ignore_eos_token;
    options->top_logprobs = values->top_n_tokens;
    options->prompt_logprobs = values->decoder_input_details;
}

static bool add_input(Query *query, const json_t *input, Problem *problem) {
    if (json_string_length(input) == 0)
        return problem_invalid(
            problem, "inputs",
            "inputs must be a string, and not an empty one. / and /invocations also take a list of them");
    return query_add_prompt(query, json_span(input), CONTENT_TEXT, problem);
}

/* Only the routes that answer with a list take one. */
static bool add_inputs(Query *query, const json_t *inputs, Problem *problem) {
    if (query->kind != QUERY_ROOT || json_array_size(inputs) == 0)
        return add_input(query, inputs, problem);
    if (query->stream && json_array_size(inputs) > 1)
        return problem_invalid(problem, "inputs",
                               "a stream has room for one answer; send each of the inputs alone");
    for (size_t i = 0; i < json_array_size(inputs); i++)
        if (!add_input(query, json_array_get(inputs, i), problem))
            return false;
    return true;
}

static bool check_values(const Values *values, const Query *query, Problem *problem) {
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

bool tgi_read_grammar(json_t *grammar, const char *name, Query *query, Problem *problem) {
    const json_t *type = json_member(grammar, "type");
    json_t *value = json_member(grammar, "value"), *wrapped = json_member(value, "schema");
    if (value && json_object_size(grammar) == 2) {
        if (json_is_word(type, "regex"))
            return query_take_regex(query, value, name, problem);
        if (json_is_word(type, "json") || json_is_word(type, "json_object"))
            return query_take_schema_text(query, value, name, problem);
        if (json_is_word(type, "json_schema"))
            return query_take_schema_text(query, wrapped ? wrapped : value, name, problem);
    }
    return problem_invalid(
        problem, name,
        "%s must be {\"type\": \"json\", \"value\": SCHEMA} or {\"type\": \"regex\", \"value\": PATTERN}",
        name);
}

bool tgi_read(const Body *body, Query *query, Problem *problem) {
    Values values = {.max_new_tokens = -1,
                     .temperature = 1,
                     .top_p = 1,
                     .typical_p = 1,
                     .repetition_penalty = 1,
                     .skip_special_tokens = true,
                     .return_full_text = query->kind == QUERY_ROOT};
    if (!body_read_fields(body, NULL, REQUEST, &values, problem) ||
        !body_read_fields(body, "parameters", PARAMETERS, &values, problem))
        return false;
    if (query->kind == QUERY_TOKENIZE_INPUTS && json_is_string(values.inputs))
        return query_add_prompt(query, json_span(values.inputs), CONTENT_TEXT, problem);
    query->stream = query->kind == QUERY_GENERATE_STREAM || (query->kind == QUERY_ROOT && values.stream);
    take_options(json_member(body->root, "parameters"), &values, query);
    return add_inputs(query, values.inputs, problem) && check_values(&values, query, problem) &&
           query_take_stops(query, values.stop, problem) &&
           query_take_stops(query, values.stop_sequences, problem) &&
           query_take_stop_ids(query, values.stop_token_ids, problem) &&
           query_take_salt(query, values.cache_salt, problem) &&
           (!values.grammar || tgi_read_grammar(values.grammar, "grammar", query, problem));
}
