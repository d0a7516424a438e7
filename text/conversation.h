/* A chat request, checked and turned into a template's variables as transformers does it. docs/chat.md gives
 * the form. */
#pragma once

#include "text/buffer.h"
#include "json/json.h"

/* Starts as {0}. */
typedef struct {
    json_t *variables; /* an object, which the caller releases, after a failure too */
    bool has_tools;
    bool continues; /* the prompt is to end inside the last message */
} Conversation;

/* Whether a request may have this key. */
bool conversation_has_key(const char *key);

bool conversation_read(Span request, Conversation *out, Error *err);

/* Where the conversation continues, cuts the rendered `text` after the last message's words. */
bool conversation_cut(const Conversation *conversation, Buffer *text, Error *err);
