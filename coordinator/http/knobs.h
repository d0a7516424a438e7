/* The fields that OpenAI's and Anthropic's APIs have in common, with what other servers add to them. */
#pragma once

#include "coordinator/http/query.h"

typedef struct {
    int max_tokens; /* each API has its own name for this one */
    int top_k, priority;
    float temperature, top_p, min_p, repetition_penalty, frequency_penalty, presence_penalty;
    OptionalUint64 seed;
    json_t *cache_salt, *chat_template_kwargs;
    bool stream;
} Knobs;

extern const Knobs DEFAULT_KNOBS;

/* Each continues a table whose struct has Knobs as its first member. The second includes the first, and is
 * for /v1/responses and /v1/messages. */
extern const Field SAMPLING_FIELDS[], KNOB_FIELDS[];

/* Adds to the query's `left_out` the sampling options that the body lacks, but not max_tokens. */
void knobs_note_left_out(const Knobs *knobs, const Body *body, Query *query);

void knobs_set_options(const Knobs *knobs, Query *query);

/* For /v1/responses and /v1/messages: does both, and sets what those APIs always want: thoughts apart, and a
 * max_tokens that is only a ceiling. */
bool knobs_apply(const Knobs *knobs, const Body *body, Query *query, Problem *problem);
