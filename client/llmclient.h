/* libllmclient: the C client of an llm-cluster coordinator. Link with -lllmclient.
 *
 * Submit any number of requests, then read their events from llm_next. Every request that llm_submit
 * accepts ends with exactly one LLM_EVENT_DONE or LLM_EVENT_FAILED, even if the cluster dies.
 *
 * One thread at a time may use a client; separate clients are independent. Nothing here prints, exits or
 * installs a signal handler. Structs begin with their size so that later versions can add fields: start
 * those that you fill from their LLM_*_INIT. A last `LlmError *` argument may be NULL. */
#ifndef LLMCLIENT_H
#define LLMCLIENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---- */

typedef enum {
    LLM_ERROR_NONE = 0,
    LLM_ERROR_RUNTIME = 1, /* the cluster failed or time ran out; the same call may work later */
    LLM_ERROR_INPUT = 2,   /* the request or an argument is wrong */
} LlmErrorKind;

/* This layout never changes. */
typedef struct {
    LlmErrorKind kind;
    char message[1024];
} LlmError;

/* ---- Connecting ---- */

typedef struct LlmClient LlmClient;

typedef struct {
    size_t size;
    int connect_timeout_ms; /* how long a coordinator may take to appear */
    int silence_timeout_ms; /* how long one that owes an answer may say nothing at all; 2000 or more */
    const char *key_file;   /* a client's key from `llm-cluster keygen`, for a coordinator that has keys */
    const char *key_text;   /* or that file's contents. Both are read in llm_connect alone */
} LlmOptions;

#define LLM_OPTIONS_INIT \
    { .size = sizeof(LlmOptions), .connect_timeout_ms = 5000, .silence_timeout_ms = 10000 }

/* Waits until the coordinator answers. `endpoint` is HOST:PORT, [IPV6]:PORT, tcp://... or ipc://PATH; NULL
 * means 127.0.0.1:5555. `options` may be NULL. A signal handler that runs ends the wait with an error, here
 * and in llm_status. After a connection is lost, the next llm_submit or llm_status makes a new one. */
LlmClient *llm_connect(const char *endpoint, const LlmOptions *options, LlmError *error);

/* Abandons the requests in flight, which the coordinator cancels. Takes NULL. */
void llm_close(LlmClient *client);

/* The library's version, such as "0.2.0". */
const char *llm_version(void);

/* ---- Requests ---- */

enum { LLM_REST_OF_CONTEXT = -1 };

/* For LlmRequest.left_out. */
enum {
    LLM_LEFT_OUT_TEMPERATURE = 1 | 2, /* whether to sample, and how hot */
    LLM_LEFT_OUT_TOP_K = 4,
    LLM_LEFT_OUT_TOP_P = 8,
    LLM_LEFT_OUT_TYPICAL_P = 16,
    LLM_LEFT_OUT_REPETITION_PENALTY = 32,
    LLM_LEFT_OUT_MAX_TOKENS = 64,
    LLM_LEFT_OUT_MIN_P = 128,
    LLM_LEFT_OUT_ALL = 255,
};

/* Added to a token's logit. This layout never changes. */
typedef struct {
    int32_t id;
    float amount; /* from -100 to 100 */
} LlmBias;

/* Whether the model may call the "tools" of a request's `messages`. */
typedef enum {
    LLM_TOOLS_UNREAD, /* it writes what it likes, and any call stays in the text */
    LLM_TOOLS_NONE,
    LLM_TOOLS_AUTO,
    LLM_TOOLS_REQUIRED,
} LlmToolChoice;

typedef struct {
    size_t size;
    void *user; /* comes back in each of the request's events */

    /* The prompt is one of UTF-8 text, token ids and `messages`. */
    const char *prompt;
    size_t prompt_size; /* 0: up to the first NUL */
    const int32_t *prompt_ids;
    size_t prompt_id_count;

    int max_tokens; /* 0 only scores the prompt */
    int timeout_ms; /* the request fails if it has not ended by then, queueing included. 0: no limit */

    /* Applied in this order: penalties, biases, a constraint, temperature, top-k, top-p, min-p, typical-p. */
    float repetition_penalty; /* 1: off. Counts the prompt and the output */
    float frequency_penalty;  /* 0: off. This and the next count the output alone */
    float presence_penalty;
    float temperature; /* 0: greedy */
    int top_k;         /* 0: off */
    float top_p;       /* 1: off */
    uint64_t seed;
    bool has_seed;   /* if not, the coordinator picks one and reports it */
    uint32_t choice; /* tells apart several answers to one prompt and seed */

    const char *const *stop; /* the text ends before the first of these to appear */
    size_t stop_count;
    bool ignore_eos;

    int top_logprobs;     /* alternatives to report at each position, 0 to 20 */
    bool prompt_logprobs; /* report an LLM_EVENT_PROMPT_TOKEN for each prompt token but the first */
    bool no_cache;        /* neither use the replica's prefix cache nor add to it */

    /* JSON for the model's chat template: [{"role": "user", "content": "Hello"}], or an object with that as
     * its "messages" and keys such as "tools". */
    const char *messages;

    const int32_t *stop_token_ids; /* the text ends before the first of these tokens, as at a stop string */
    size_t stop_token_id_count;
    float typical_p;          /* 1 or 0: off */
    bool keep_special_tokens; /* the text spells them out, all but the one that ends the answer */

    /* A sum of LLM_LEFT_OUT_*. Where the coordinator has `--sampling-defaults model` and the model has a
     * value of its own for one of these options, that value replaces the one above. */
    unsigned left_out;

    /* A constraint is at most one of these three. An answer that ends by itself then matches it. */
    const char *json_schema; /* as JSON text; "{}" is any JSON */
    const char *regex;       /* of the whole answer */
    const char *const *choices;
    size_t choice_count;

    const LlmBias *biases; /* in any order, and 1,024 at most */
    size_t bias_count;
    float min_p;            /* 0: off */
    int min_tokens;         /* neither the model nor a stop ends the answer before so many */
    const char *cache_salt; /* cached prefixes are shared only among requests with the same one */
    int priority;           /* a lower number goes first */

    /* These need `messages`. Thoughts and calls leave the text and come as an event's `pieces`, where there
     * is `separate_thoughts`, a tool choice or a constraint. */
    LlmToolChoice tool_choice;
    const char *const *allowed_tools; /* the names of those that may be called; none stands for all */
    size_t allowed_tool_count;
    bool single_call; /* at most one */
    bool separate_thoughts;

    const char *model; /* a served name. NULL or empty: the coordinator's first model */
} LlmRequest;

#define LLM_REQUEST_INIT                                                                                    \
    {                                                                                                       \
        .size = sizeof(LlmRequest), .max_tokens = LLM_REST_OF_CONTEXT, .repetition_penalty = 1, .top_p = 1, \
        .typical_p = 1                                                                                      \
    }

/* Copies and sends the request without waiting for the coordinator, whose refusal comes as
 * LLM_EVENT_FAILED. Returns the request's id, counting up from 1, or 0 with `error`. */
uint64_t llm_submit(LlmClient *client, const LlmRequest *request, LlmError *error);

/* The same for a request in the form of OpenAI's API. `path` is "/v1/chat/completions" or "/v1/completions",
 * and `body` is JSON that asks for no stream. It has one event: LLM_EVENT_DONE with `http_status` and, as its
 * `text`, the reply's body, a refusal's too; or LLM_EVENT_FAILED if no reply came. */
uint64_t llm_post(LlmClient *client, const char *path, const char *body, size_t body_size, void *user,
                  LlmError *error);

/* Ends a request early. Tokens already on their way still arrive, and then its last event, which says
 * LLM_FINISH_CANCELLED unless it had ended anyway. An id that is not in flight is ignored. */
void llm_cancel(LlmClient *client, uint64_t id);

/* The requests whose last event llm_next has not yet returned. */
size_t llm_in_flight(const LlmClient *client);

/* ---- Events ---- */

typedef enum {
    LLM_EVENT_PROMPT_TOKEN, /* the score of a prompt token. These come first, in order */
    LLM_EVENT_TOKEN,        /* a new token, an end-of-sequence one included */
    LLM_EVENT_DONE,
    LLM_EVENT_FAILED,
} LlmEventKind;

typedef enum {
    LLM_FINISH_NONE,
    LLM_FINISH_LENGTH,
    LLM_FINISH_EOS_TOKEN,
    LLM_FINISH_STOP_SEQUENCE,
    LLM_FINISH_CANCELLED,
} LlmFinish;

/* Under the model's own distribution, before penalties and temperature. This layout never changes. */
typedef struct {
    int32_t id;
    float logprob;
} LlmToken;

typedef enum {
    LLM_PIECE_TEXT,
    LLM_PIECE_THOUGHT,
    LLM_PIECE_CALL,      /* a call begins. `text` is the tool's whole name */
    LLM_PIECE_ARGUMENTS, /* more of the newest call's. Those of a finished call join to a JSON object */
} LlmPieceKind;

/* This layout never changes. */
typedef struct {
    LlmPieceKind kind;
    const char *text; /* whole UTF-8 characters followed by a NUL */
    size_t text_size;
    const char *id; /* a call's, to send back with its result; otherwise empty */
} LlmPiece;

typedef struct {
    size_t size;
    LlmEventKind kind;
    uint64_t id;
    void *user;

    /* New output: whole UTF-8 characters followed by a NUL. Never NULL, often empty, and always empty if
     * the model has no tokenizer. The answer is the text of all events joined, LLM_EVENT_DONE's too. */
    const char *text;
    size_t text_size;

    /* LLM_EVENT_PROMPT_TOKEN and LLM_EVENT_TOKEN */
    LlmToken token;
    int position;        /* counting from the prompt's first token */
    const LlmToken *top; /* the likeliest tokens at this position, best first */
    int top_count;

    /* LLM_EVENT_DONE */
    LlmFinish finish;
    int prompt_tokens, generated_tokens;
    uint64_t seed;

    const LlmError *error; /* LLM_EVENT_FAILED */

    int cached_tokens; /* LLM_EVENT_DONE: those of the prompt that came from the prefix cache */
    bool sampled;      /* LLM_EVENT_DONE: the temperature was above 0, so the seed had a part in the answer */

    /* What is new, in order, where the answer may hold thoughts or calls and the request has them apart.
     * `text` repeats the pieces of kind LLM_PIECE_TEXT, and is all that there is where `piece_count` is 0. */
    const LlmPiece *pieces;
    int piece_count;

    /* LLM_EVENT_DONE of such a request */
    int calls, thought_tokens;
    bool is_cut_short; /* inside the last call, which must not be run */

    int http_status; /* LLM_EVENT_DONE of llm_post; 0 if it was cancelled */
} LlmEvent;

/* The next event of any request, valid until the next llm_next or llm_close. Returns NULL if nothing is in
 * flight, if `timeout_ms` passes (-1: no limit, 0: don't wait) or if a signal handler ran. */
const LlmEvent *llm_next(LlmClient *client, int timeout_ms);

/* "length", "eos_token", "stop_sequence" or "cancelled". */
const char *llm_finish_name(LlmFinish finish);

/* ---- Status ---- */

typedef enum { LLM_REPLICA_LOADING, LLM_REPLICA_READY, LLM_REPLICA_DRAINING } LlmReplicaState;

typedef struct {
    size_t size;
    int rank;
    const char *host;
    int pid, stage, threads;
    int first_layer, layer_count, first_head, head_count;
    uint64_t weight_bytes, kv_bytes;
    uint64_t state_bytes; /* recurrent state, with its snapshots */
} LlmRank;

typedef struct {
    size_t size;
    uint64_t id; /* counts up from 1 as replicas join */
    LlmReplicaState state;
    double progress; /* the share of the weights that is loaded, from 0 to 1 */
    const char *model, *family, *dtype, *device;
    bool has_tokenizer;
    int vocabulary;
    int max_context, max_input_tokens, max_batch_tokens, max_requests, kv_pages;
    int tp, pp; /* tp is the widest stage */
    int active_requests;
    const LlmRank *const *ranks;
    int rank_count;
    const char *name;  /* its --replica-name, or empty */
    int kv_pages_used; /* by running requests. A page holds 16 tokens */

    const char *served_name;   /* its --served-model-name, or empty */
    const char *model_version; /* tells apart a model and its replacement; empty for the first */
    int version_requests;      /* of that name and version: running on any replica, or waiting */
    bool is_retiring;          /* it is about to be stopped */
} LlmReplica;

/* A model that requests can ask for. */
typedef struct {
    size_t size;
    const char *name;    /* empty for one that was given none */
    const char *id;      /* what replies call it: the name, or else its path */
    const char *version; /* the `model_version` that takes new requests */
    int waiting_requests, running_requests;
    uint64_t finished_requests;
} LlmModel;

typedef struct {
    size_t size;
    const char *version;      /* the coordinator's */
    const char *last_failure; /* why a replica last failed or was lost; empty once another has joined */
    int waiting_requests;     /* not yet on a replica */
    const LlmReplica *const *replicas;
    int replica_count;
    bool draining;                         /* the coordinator takes no new request */
    uint64_t finished_requests, failovers; /* since it started */
    uint64_t draft_tokens,
        accepted_tokens; /* guesses that replicas have checked, and the right ones; likewise */

    const LlmModel *const *models; /* the first takes the requests that name none */
    int model_count;               /* 0 from a coordinator of version 0.1 */

    int max_queue, max_concurrent_requests; /* its settings; 0 for no limit, and from version 0.1 */
    bool awaits_replica; /* `serve` has one on its way, and requests wait for it however long that takes */
} LlmStatus;

/* Asks the coordinator and waits for its answer; events that arrive meanwhile are kept for llm_next. The
 * result is independent of the client, and no string in it is NULL. */
LlmStatus *llm_status(LlmClient *client, LlmError *error);
void llm_status_free(LlmStatus *status);

/* "loading", "ready" or "draining". */
const char *llm_replica_state_name(LlmReplicaState state);

#ifdef __cplusplus
}
#endif
#endif
