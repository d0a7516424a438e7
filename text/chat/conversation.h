/* A chat request, checked and turned into a template's variables as transformers does it. docs/chat.md gives
 * the form. */
#pragma once

#include "text/buffer.h"
#include "json/json.h"

enum { CONVERSATION_MAX_VALUES = 200000, CONVERSATION_MAX_NESTING = 64 };

/* Starts as {0}, and ends with conversation_free, after a failure too. */
typedef struct {
    /* Each has a role, and no null. Its content is a string or a list of one or more text parts, and may be
     * absent beside calls. Any "tool_calls" is a list of one or more objects. */
    json_t *messages;
    json_t *variables;   /* an object. Its "messages" are to be set by conversation_set_messages */
    json_t *effort;      /* its "reasoning_effort", or NULL */
    bool skips_thoughts; /* that is "none" */
    bool is_probe;       /* no user sent it, so what its template leaves out gets no warning */
    bool has_tools;
    bool continues; /* the prompt is to end inside the last message */
} Conversation;

/* Whether a request may have this key. */
bool conversation_has_key(const char *key);

bool conversation_read(Span request, Conversation *out, Error *err);

void conversation_free(Conversation *conversation);

/* Takes over `messages`, which are copies of its own in the form that the template is to get. */
bool conversation_set_messages(Conversation *conversation, json_t *messages, Error *err);

/* Where the conversation continues, cuts the rendered `text` after the last message's words. */
bool conversation_cut(const Conversation *conversation, ByteBuffer *text, Error *err);

/* ---- One message ---- */

bool conversation_has_role(const json_t *message, const char *role);

/* Whether it is from the system or the developer. False for NULL. */
bool conversation_is_instruction(const json_t *message);

bool conversation_has_text(const json_t *message);

/* Replaces a call or a tool in `list` by a copy. Gives the object with its name, to be changed: its
 * "function", or else itself. */
json_t *conversation_copy_function(json_t *list, size_t index, Error *err);
