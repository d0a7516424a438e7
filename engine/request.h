/* What goes into the engine and what comes out of it: token ids, never text. */
#pragma once

#include "common/tensor/sampling.h"
#include "engine/constraint.h"

typedef struct {
    uint64_t id;
    const int32_t *tokens; /* the prompt, then any output that another replica already made */
    int token_count;
    int prompt_count; /* how many of `tokens` are the prompt */
    int max_tokens;   /* of output in all. 0 only scores the prompt; -1 is the rest of the context */
    Sampling sampling;
    int top_logprobs;     /* alternatives to report at each position, 0 to MAX_TOP_LOGPROBS */
    bool prompt_logprobs; /* also score every prompt token but the first */
    bool ignore_eos;
    bool no_cache;        /* neither use the prefix cache nor add to it */
    uint64_t cache_space; /* requests share cached pages only within one */

    Constraint *constraint; /* or NULL. It stands before the output */
    const TokenBias *biases;
    int bias_count;
    int min_tokens;             /* of output, before which it chooses no end token */
    const int32_t *stop_tokens; /* nor any of these */
    int stop_token_count;

    int priority;    /* the lowest goes first */
    uint64_t client; /* clients take turns */
} Request;

typedef enum {
    EVENT_PROMPT_TOKEN, /* the score of a prompt token. These come first, in order */
    EVENT_TOKEN,        /* a new token. An end-of-sequence token is reported too, before EVENT_EOS */
    /* One of these ends every request that is not cancelled: */
    EVENT_LENGTH,
    EVENT_EOS,
    EVENT_FAILED,
} RequestEventKind;

/* Pointers last only as long as the call that is handed the event. */
typedef struct {
    uint64_t id;
    RequestEventKind kind;
    int position; /* of the token, counting from the prompt's first */
    TokenLogprob token;
    const TokenLogprob *top; /* the likeliest tokens at this position, best first */
    int top_count;
    int cached_tokens;  /* of the prompt, that came from the prefix cache */
    const Error *error; /* EVENT_FAILED */
} RequestEvent;

/* What a replica has in use and has done. */
typedef struct {
    int pages; /* held by running requests; cached pages that nobody uses do not count */
    uint64_t guesses, right_guesses;
} Tally;

/* What a replica can take. A request fits if its prompt has at most max_input_tokens, and its prompt and
 * max_tokens together have at most max_context. */
typedef struct {
    int vocabulary;
    int max_context, max_input_tokens;
    int max_batch_tokens;
    int max_requests; /* that run at once; more wait their turn */
    int kv_pages;
    int window;       /* the widest of any layer; 0 if there is none, or if it spans the whole context */
    int window_pages; /* in the pool of the layers with a window; 0 if they keep every page, as others do */
    int state_slots; /* of recurrent state, for running requests and for snapshots; 0 if the model has none */
    int draft_pages; /* in a draft model's KV cache; 0 if there is no such model */
} Limits;
