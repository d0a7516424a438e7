/* The fields that /v1/responses and /v1/messages have in common, with what other servers add to those APIs.
 */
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

/* Continues a table whose struct has Knobs as its first member. */
extern const Field KNOB_FIELDS[];

/* Also sets what both APIs always want: thoughts apart, and a max_tokens that is only a ceiling. */
bool knobs_apply(const Knobs *knobs, const Body *body, Query *query, Problem *problem);
