/* What a request for text asks, in whichever API it came. Nothing here knows of connections or replicas. */
#pragma once

#include "common/option.h"
#include "coordinator/http/body.h"
#include "proto/wire.h"

typedef enum {
    QUERY_COMPLETION,
    QUERY_CHAT,
    QUERY_GENERATE,
    QUERY_GENERATE_STREAM,
    QUERY_ROOT,       /* TGI's POST / */
    QUERY_INVOCATION, /* SageMaker's, which becomes one of the others */
} QueryKind;

typedef struct {
    Buffer content; /* text, an array of int32_t, or for a chat the JSON of a Submit's `messages` */
    bool is_ids;
} QueryPrompt;

typedef struct {
    QueryKind kind;
    QueryPrompt *prompts;
    int prompt_count;
    int n; /* answers to each prompt */
    Wire__Options options;
    Buffer stops[WIRE_MAX_STOPS];
    size_t stop_count;
    int truncate; /* keep this many of the prompt's tokens; 0 keeps all */

    bool stream;
    bool echo;      /* the text begins with the prompt */
    bool details;   /* report each token: OpenAI's logprobs, TGI's details */
    bool end_usage; /* a stream ends with its usage */
} Query;

/* Sets `out->kind` even on failure, so that the error can take the right form. Call query_free either way. */
bool query_parse(QueryKind kind, Span text, Query *out, Problem *problem);

/* Frees the prompts and stop strings. The rest stays valid. */
void query_free(Query *query);

static inline Api query_api(QueryKind kind) {
    return kind == QUERY_COMPLETION || kind == QUERY_CHAT ? API_OPENAI : API_TGI;
}

/* ---- For the APIs' readers ---- */

bool openai_read(const Body *body, Query *query, Problem *problem);
bool tgi_read(const Body *body, Query *query, Problem *problem);

/* Copies `content`. At most HTTP_MAX_CHOICES prompts are taken. */
bool query_add_prompt(Query *query, Span content, bool is_ids, Problem *problem);

/* `stop` is NULL, a string or a list of them. */
bool query_take_stops(Query *query, const json_t *stop, Problem *problem);

static inline Span json_span(const json_t *string) {
    return (Span){json_string_value(string), json_string_length(string)};
}
