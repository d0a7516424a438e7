/* The lines of OpenAI's batch format. What is inside a body is the coordinator's to read and to word. */
#pragma once

#include "text/buffer.h"
#include "json/json.h"

enum { HTTP_STATUS_OK = 200, HTTP_STATUS_BUSY = 429, HTTP_STATUS_SERVER_FAULT = 500 };

/* False where the line is no JSON object, and so tells nothing of its file's format. */
bool openai_line_recognize(const char *text, bool *is_openai);

typedef struct {
    json_t *custom_id; /* a string with no NUL */
    const char *url;   /* never freed */
    Bytes body;        /* in the line's text, so that a number keeps its digits */
} OpenaiLine;

/* Free `out` even on failure. */
bool openai_line_read(const char *text, OpenaiLine *out, Error *err);
void openai_line_free(OpenaiLine *line);

typedef struct {
    int status;
    json_t *body; /* NULL where no reply came */
} OpenaiReply;

/* A reply that refuses the request is kept in `out`, and fails with its message. */
bool openai_reply_read(int status, Span text, OpenaiReply *out, Error *err);

/* The line of results, or NULL if memory ran out. `failure` is used where there is no reply. Whatever in the
 * reply depends on the clock, on chance or on the cache is replaced, so that only `stamp` sets the line apart
 * from another run's. */
json_t *openai_result(const OpenaiLine *line, const char *stamp, OpenaiReply reply, const Error *failure);

/* Whether a line of results holds an answer. */
bool openai_result_is_answer(const json_t *result);

#define OPENAI_RESULT_KEY "id"
#define OPENAI_RESULT_PREFIX "batch_req_"
