/* Clients write a conversation in several forms, and each template reads only some of them. */
#pragma once

#include "text/chat/conversation.h"

typedef enum {
    CONTENT_AS_SENT,
    CONTENT_JOINED, /* a list of parts becomes one string, with newlines between them */
    CONTENT_PARTS,  /* a string becomes a list of one part */
} ContentForm;

typedef enum {
    ROLES_AS_SENT,
    ROLES_RENAMED, /* "developer" becomes "system" */
    ROLES_MERGED,  /* that too, and the system messages at the start become one */
} RoleForm;

/* The content of a message that has tool calls. */
typedef enum {
    BESIDE_EMPTY,  /* "" where it has no text */
    BESIDE_ABSENT, /* left out where it has no text, as transformers does with a null */
    BESIDE_NULL,   /* null where it has no text */
    BESIDE_APART,  /* always null: any text goes before it, in a message of its own */
} BesideForm;

typedef struct {
    bool arguments_as_text; /* a call's arguments are a string of JSON, and not an object */
    BesideForm beside;
} CallForm;

typedef struct {
    ContentForm content;
    RoleForm roles;
    CallForm calls;
} ChatForm;

/* A new list of the messages of a Conversation, in this form. The messages are copies, but what they hold may
 * be shared. Arguments that should be parsed but are no JSON object stay text, and set `*has_unparsed`. */
json_t *chat_form_apply(ChatForm form, const json_t *messages, bool *has_unparsed, Error *err);

/* The number of system and developer messages at the start. */
size_t chat_form_count_instructions(const json_t *messages);

/* Appends a message's content, with newlines between any parts. */
bool chat_form_append_content(ByteBuffer *text, const json_t *content, Error *err);
