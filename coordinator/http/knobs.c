#include "coordinator/http/knobs.h"

#include <limits.h>

#define MEMBER(member, field_kind) .name = #member, .kind = (field_kind), .offset = offsetof(Knobs, member)

const Knobs DEFAULT_KNOBS = {.max_tokens = -1, .temperature = 1, .top_p = 1, .repetition_penalty = 1};

const Field SAMPLING_FIELDS[] = {
    {.name = "model", .kind = FIELD_IGNORED},
    {MEMBER(stream, FIELD_BOOL)},
    {MEMBER(temperature, FIELD_FLOAT), .max = 2},
    {MEMBER(top_p, FIELD_FLOAT), .max = 1},
    {MEMBER(top_k, FIELD_INT), .min = -1, .max = INT_MAX},
    {MEMBER(min_p, FIELD_FLOAT), .max = 1},
    {MEMBER(repetition_penalty, FIELD_FLOAT), .min = 0.01, .max = 100},
    {MEMBER(frequency_penalty, FIELD_FLOAT), .min = -2, .max = 2},
    {MEMBER(presence_penalty, FIELD_FLOAT), .min = -2, .max = 2},
    {MEMBER(seed, FIELD_SEED), .min = -1},
    {MEMBER(priority, FIELD_INT), .min = INT_MIN, .max = INT_MAX},
    {MEMBER(cache_salt, FIELD_JSON)},
    {0},
};

const Field KNOB_FIELDS[] = {
    {.name = "service_tier", .kind = FIELD_IGNORED},
    {MEMBER(chat_template_kwargs, FIELD_JSON)},
    {.more = SAMPLING_FIELDS},
};

void knobs_note_left_out(const Knobs *knobs, const Body *body, Query *query) {
    query_note_left_out(query, body->root);
    if (!json_member(body->root, "temperature") && knobs->top_p > 0)
        query->left_out |= WIRE__LEFT_OUT__DO_SAMPLE;
}

void knobs_set_options(const Knobs *knobs, Query *query) {
    Wire__Options *options = &query->options;
    options->max_tokens = knobs->max_tokens;
    options->has_seed = knobs->seed.given;
    options->seed = knobs->seed.value;
    options->temperature = knobs->top_p > 0 ? knobs->temperature : 0; /* only the likeliest is left */
    options->top_p = knobs->top_p > 0 ? knobs->top_p : 1;
    options->top_k = MAX(knobs->top_k, 0);
    options->min_p = knobs->min_p;
    options->repetition_penalty = knobs->repetition_penalty;
    options->frequency_penalty = knobs->frequency_penalty;
    options->presence_penalty = knobs->presence_penalty;
    options->priority = knobs->priority;
}

bool knobs_apply(const Knobs *knobs, const Body *body, Query *query, Problem *problem) {
    query->stream = knobs->stream && query_generates(query->kind);
    query->thoughts = WIRE__THOUGHTS__APART;
    query->caps_max_tokens = true;
    knobs_note_left_out(knobs, body, query);
    if (knobs->max_tokens < 0)
        query->left_out |= WIRE__LEFT_OUT__MAX_TOKENS;
    knobs_set_options(knobs, query);
    return query_take_salt(query, knobs->cache_salt, problem);
}
