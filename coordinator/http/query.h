/* What a request with a body asks, in whichever API it came. Nothing here knows of connections or replicas.
 */
#pragma once

#include "common/settings/settings.h"
#include "coordinator/http/body.h"
#include "proto/wire.h"
#include "text/calls/calls.h"

typedef enum {
    QUERY_COMPLETION,
    QUERY_CHAT,
    QUERY_RESPONSE, /* OpenAI's /v1/responses */
    QUERY_MESSAGE,  /* Anthropic's /v1/messages */
    QUERY_GENERATE,
    QUERY_GENERATE_STREAM,
    QUERY_ROOT,            /* TGI's POST / */
    QUERY_INVOCATION,      /* SageMaker's, which becomes one of the others */
    QUERY_TOKENIZE,        /* vLLM's, or where it has `inputs` it becomes the next */
    QUERY_TOKENIZE_INPUTS, /* TGI's */
    QUERY_DETOKENIZE,
    QUERY_COUNT_TOKENS, /* Anthropic's */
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

typedef enum { THINKING_UNSAID, THINKING_OFF, THINKING_ON } Thinking;

/* What an answer of /v1/responses needs of its request. Starts as {0}. */
typedef struct {
    Bytes repeated;  /* members of the request, as the inside of a JSON object */
    json_t *origins; /* of its tools, by the names that the model knows; or NULL */
} QueryNotes;

typedef struct {
    QueryKind kind;
    char *model; /* the name that it asks for, or NULL */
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

    /* These become a Submit's Wishes. */
    ByteBuffer constraint;
    const char *constraint_name;       /* the field that gave it, for errors; never freed */
    ByteBuffer bias_ids, bias_amounts; /* arrays of int32_t and of float */
    ByteBuffer cache_salt;
    Wire__Calling calling;
    ByteBuffer allowed_tools; /* their names, each with a NUL after it */
    size_t allowed_tool_count;
    bool is_serial;
    Wire__Thoughts thoughts; /* in a chat completion, --reasoning has the last word */
    bool caps_max_tokens;
    bool is_as_released; /* version 0.1 took it, so its prompt and its text stay as they were */

    /* query_add_conversation gives these two to the template. */
    Thinking thinking;
    const char *effort; /* or NULL; never freed */

    uint64_t user; /* a digest of whom the request says that it is for, or 0 */

    bool stream;
    bool echo;      /* the text begins with the prompt */
    bool details;   /* report each token: OpenAI's logprobs, TGI's details */
    bool end_usage; /* a stream ends with its usage */
    bool is_bare;   /* tokenizing adds no token of the model's own */
    Ignored ignored;
    QueryNotes notes;
} Query;

/* Sets `out->kind` even on failure, so that the error can take the right form. Call query_free either way. */
bool query_parse(QueryKind kind, Span text, Query *out, Problem *problem);

/* Frees the model's name, the prompts, the stops, the wishes and the notes. The rest stays valid. */
void query_free(Query *query);

void query_free_notes(QueryNotes *notes);

/* A Wishes message, and what it points to beside the query. */
typedef struct {
    Wire__Wishes wishes;
    Wire__Biases biases;
    ProtobufCBinaryData tools[CALLS_MAX_TOOLS];
} WishList;

void query_list_wishes(const Query *query, Reasoning reasoning, WishList *out);

static inline Api query_api(QueryKind kind) {
    switch (kind) {
    case QUERY_COMPLETION:
    case QUERY_CHAT:
    case QUERY_RESPONSE:
    case QUERY_TOKENIZE:
    case QUERY_DETOKENIZE: return API_OPENAI;
    case QUERY_MESSAGE:
    case QUERY_COUNT_TOKENS: return API_ANTHROPIC;
    default: return API_TGI;
    }
}

/* Empty where it names none. */
static inline const char *query_model(const Query *query) {
    return query->model ? query->model : "";
}

/* The others are answered by the tokenizer alone. */
static inline bool query_generates(QueryKind kind) {
    return kind < QUERY_TOKENIZE;
}

/* ---- For the APIs' readers ---- */

bool openai_read(const Body *body, Query *query, Problem *problem);
bool responses_read(const Body *body, Query *query, Problem *problem);
bool anthropic_read(const Body *body, Query *query, Problem *problem);
bool tgi_read(const Body *body, Query *query, Problem *problem);

/* The parts of OpenAI's and TGI's bodies that say what the answer must be. */
bool openai_read_constraint(const Body *body, Query *query, Problem *problem);
bool openai_read_tool_choice(const json_t *root, Query *query, Problem *problem);
bool tgi_read_grammar(json_t *grammar, const char *name, Query *query, Problem *problem);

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

/* Adds a prompt from the members of `source` that a conversation has (docs/chat.md), and passes over the
 * others. Its messages and tools are in the form of OpenAI's chats. Set `thinking` and `effort` first. */
bool query_add_conversation(Query *query, const json_t *source, Problem *problem);

/* In the readers below, `name` is the field's, for errors, and is never freed. A query has one constraint at
 * most. A NULL schema stands for any JSON object. */
bool query_take_schema(Query *query, json_t *schema, const char *name, Problem *problem);
bool query_take_regex(Query *query, json_t *pattern, const char *name, Problem *problem);
bool query_take_choices(Query *query, const json_t *choices, const char *name, Problem *problem);

/* Also takes a string that holds the schema. */
bool query_take_schema_text(Query *query, json_t *schema, const char *name, Problem *problem);

/* Adds the tool that the string `tool` names to those that may be called. With none added, all may. */
bool query_allow_tool(Query *query, const json_t *tool, const char *name, Problem *problem);

/* Sets `effort` and `thinking` from a word such as "none", "low" or "high". Accepts NULL, as do the rest. */
bool query_take_effort(Query *query, const json_t *effort, const char *name, Problem *problem);

/* OpenAI's logit_bias. */
bool query_take_biases(Query *query, json_t *biases, Problem *problem);

bool query_take_salt(Query *query, const json_t *salt, Problem *problem);

/* Requests that name different users have their own shares of the queue. */
void query_take_user(Query *query, const json_t *user);

static inline bool json_is_word(const json_t *value, const char *word) {
    return json_is_string(value) && json_string_length(value) == strlen(word) &&
           strcmp(json_string_value(value), word) == 0;
}

static inline Span json_span(const json_t *string) {
    return (Span){json_string_value(string), json_string_length(string)};
}
