/* How a model marks its thoughts and its tool calls. A format is a row of one table, and the row gives both
 * the grammar that holds the model to it and the parser (text/calls/parser.h) that reads it back. */
#pragma once

#include "text/chat/chat.h"

/* A model's format, with its marks found in the vocabulary. It never changes once made. */
typedef struct Dialect Dialect;

/* `format` is the name of a row, or NULL to find the row from the chat template and the vocabulary. Finding
 * none is no error. `tokenizer` and `chat` must outlive the result. */
Dialect *dialect_create(const Tokenizer *tokenizer, Chat *chat, const char *format, Error *err);

/* Accepts NULL. */
void dialect_free(Dialect *dialect);

/* The name of its row; NULL if it has none, as where the model has no chat template. */
const char *dialect_name(const Dialect *dialect);

typedef enum {
    THOUGHTS_NONE,
    THOUGHTS_TAGGED, /* between <think> and </think> */
    THOUGHTS_OTHER,  /* such as gpt-oss's channels, and [THINK] */
} ThoughtStyle;

ThoughtStyle dialect_thoughts(const Dialect *dialect);

typedef enum {
    CALLS_OFF,      /* the answer is not searched for calls */
    CALLS_NONE,     /* the model may not call, though its prompt may describe tools */
    CALLS_AUTO,     /* it may */
    CALLS_REQUIRED, /* it must */
} CallMode;

enum { CALLS_MAX_TOOLS = 1024, CALLS_MAX_NAME_BYTES = 256 };

/* What a request wants of the assistant's turn. */
typedef struct {
    /* The JSON that chat_render takes, from which come the "tools" in OpenAI's form, each with its `strict`,
     * and the number of earlier calls. Empty for a plain prompt, whose answer has neither thoughts nor calls.
     */
    Span conversation;
    CallMode mode;
    const Span *allowed; /* the names of the tools that may be called; none stands for all */
    size_t allowed_count;
    bool is_serial;          /* at most one call */
    bool separates_thoughts; /* or else they stay in the text, exactly as with no parser */
    Span constraint;    /* a grammar's description that the text must match, after any thoughts; or empty */
    bool keeps_special; /* the text stream spells out special tokens */
    /* The conversation may be rewritten into what the template can show, and CALLS_NONE may be enforced.
     * CALLS_AUTO and CALLS_REQUIRED imply it. */
    bool may_adapt;
} TurnWishes;

/* chat_render and chat_encode for the wishes' conversation. They give the same, unless it may be adapted or
 * has the "reasoning_effort" "none". Several threads may use them at once. */
bool dialect_render(const Dialect *dialect, const TurnWishes *wishes, ByteBuffer *out, Error *err);
bool dialect_encode(const Dialect *dialect, const TurnWishes *wishes, TokenIds *out, Error *err);

/* Fails, naming the rows, unless `format` is the name of one. */
bool dialect_check_name(const char *format, Error *err);

/* The wishes, checked and settled. It never changes once made. */
typedef struct Turn Turn;

/* `prompt` tells whether the answer starts inside a thought. Keeps nothing of either. `dialect` must outlive
 * the result. Tools that are malformed, and calls from a model with no format, are input errors. */
Turn *turn_create(const Dialect *dialect, const TurnWishes *wishes, TokenIds prompt, Error *err);

/* Accepts NULL. */
void turn_free(Turn *turn);

/* The description (text/grammar/grammar.h) of all that the model may write. Empty where it may write
 * anything.
 */
Span turn_grammar(const Turn *turn);

/* About the memory that it holds. */
size_t turn_bytes(const Turn *turn);
