/* What a request with a body asks, in whichever API it came. Nothing here knows of connections or replicas.
 */
#pragma once

#include "common/settings/option.h"
#include "coordinator/http/body.h"
#include "proto/wire.h"

typedef enum {
    QUERY_COMPLETION,
    QUERY_CHAT,
    QUERY_GENERATE,
    QUERY_GENERATE_STREAM,
    QUERY_ROOT,            /* TGI's POST / */
    QUERY_INVOCATION,      /* SageMaker's, which becomes one of the others */
    QUERY_TOKENIZE,        /* vLLM's, or where it has `inputs` it becomes the next */
    QUERY_TOKENIZE_INPUTS, /* TGI's */
    QUERY_DETOKENIZE,
} QueryKind;

typedef enum {
    CONTENT_TEXT,
    CONTENT_IDS,      /* an array of int32_t */
    CONTENT_MESSAGES, /* the JSON of a Submit's `messages` */
} ContentKind;

typedef struct {
    ByteBuffer content;
    ContentKind kind;
} QueryPrompt;

typedef struct {
    QueryKind kind;
    QueryPrompt *prompts;
    int prompt_count;
    int n; /* answers to each prompt */
    Wire__Options options;
    uint32_t left_out; /* as in a Submit */
    ByteBuffer stops[WIRE_MAX_STOPS];
    size_t stop_count;
    ByteBuffer stop_ids; /* an array of int32_t */
    bool keep_special;   /* the text spells out special tokens */
    int truncate;        /* keep this many of the prompt's tokens; 0 keeps all */

    bool stream;
    bool echo;      /* the text begins with the prompt */
    bool details;   /* report each token: OpenAI's logprobs, TGI's details */
    bool end_usage; /* a stream ends with its usage */
    bool is_bare;   /* tokenizing adds no token of the model's own */
    Ignored ignored;
} Query;

/* Sets `out->kind` even on failure, so that the error can take the right form. Call query_free either way. */
bool query_parse(QueryKind kind, Span text, Query *out, Problem *problem);

/* Frees the prompts and the stops. The rest stays valid. */
void query_free(Query *query);

static inline Api query_api(QueryKind kind) {
    bool is_openai =
        kind == QUERY_COMPLETION || kind == QUERY_CHAT || kind == QUERY_TOKENIZE || kind == QUERY_DETOKENIZE;
    return is_openai ? API_OPENAI : API_TGI;
}

/* The others are answered by the tokenizer alone. */
static inline bool query_generates(QueryKind kind) {
    return kind < QUERY_TOKENIZE;
}

/* ---- For the APIs' readers ---- */

bool openai_read(const Body *body, Query *query, Problem *problem);
bool tgi_read(const Body *body, Query *query, Problem *problem);

/* Copies `content`. At most HTTP_MAX_CHOICES prompts are taken. */
bool query_add_prompt(Query *query, Span content, ContentKind kind, Problem *problem);

/* Appends the items of the member `name`, which must be a list of token ids, to an array of int32_t. */
bool query_read_ids(const json_t *list, const char *name, ByteBuffer *out, Problem *problem);

/* `stop` is NULL, a string or a list of them. */
bool query_take_stops(Query *query, const json_t *stop, Problem *problem);

/* `ids` is NULL or a list. */
bool query_take_stop_ids(Query *query, const json_t *ids, Problem *problem);

/* Adds to `left_out` those that both APIs name alike, and that `parameters` lacks. It may be NULL. */
void query_note_left_out(Query *query, const json_t *parameters);

static inline Span json_span(const json_t *string) {
    return (Span){json_string_value(string), json_string_length(string)};
}
