/* Gathers one request's events, and prints them as text or as a JSON line. */
#pragma once

#include "client/llmclient.h"
#include "text/buffer.h"
#include "json/json.h"

typedef struct {
    json_t *ids, *logprobs, *top; /* arrays with an item for each token; `top` only if asked for */
} ScoredTokens;

/* Starts as {0}, and must not move once opened. */
typedef struct {
    int line; /* of --input, or 0 */
    bool ended;
    Error failure; /* of kind ERROR_NONE if it has not failed */

    Bytes id; /* the JSON of the line's own, which is echoed. It is borrowed, and may be empty */
    FILE *text_stream;
    Bytes text;
    size_t printed; /* bytes of `text` */
    bool ids_as_text, wants_top, wants_prompt, is_sampled;
    ScoredTokens prompt, output;
    ByteBuffer thoughts;
    ByteBuffer calls; /* the id, the name and the arguments of each, with a NUL before each of those */
    LlmEvent done;
} PrintedAnswer;

/* With `ids_as_text`, for a model with no tokenizer, the text is the ids with commas between. */
bool answer_open(PrintedAnswer *answer, const LlmRequest *request, bool ids_as_text, Error *err);
void answer_add(PrintedAnswer *answer, const LlmEvent *event);

/* Prints the text that is new since the last call, and a newline once it has ended. */
bool answer_print_text(PrintedAnswer *answer, Error *err);

/* The JSON of one that has ended, but for its id. NULL means that memory ran out. */
json_t *answer_describe(PrintedAnswer *answer);

void answer_free(PrintedAnswer *answer);
