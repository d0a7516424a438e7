/* A model's chat template, which turns a conversation into a prompt. Several threads may use it at once. */
#pragma once

#include "text/chat/conversation.h"
#include "text/tokenizer/tokenizer.h"

typedef struct Chat Chat;

/* `tokenizer` must outlive the result. A template that is missing or cannot be read is no error here, since
 * the model still takes plain prompts; rendering then fails and says why. */
Chat *chat_create(const Tokenizer *tokenizer, const TextFiles *files, Error *err);

/* Accepts NULL. */
void chat_free(Chat *chat);

/* Identifies the templates and the special tokens that they mention, whichever files hold them and whatever
 * their line ends; 0 with no template. */
uint64_t chat_digest(const Chat *chat);

/* Gives the text of transformers' apply_chat_template, for the form of the conversation that the template
 * reads. `request` is JSON, as in docs/chat.md. `out` starts as {0}, and the caller frees it, after a failure
 * too. */
bool chat_render(Chat *chat, Span request, ByteBuffer *out, Error *err);

/* The same for a conversation that is read already. It changes the conversation's variables. */
bool chat_render_conversation(Chat *chat, Conversation *conversation, ByteBuffer *out, Error *err);

/* The ids of that text. The template writes any BOS, so none is added. As tokenizer_encode otherwise. */
bool chat_encode(Chat *chat, Span request, TokenIds *out, Error *err);

/* Whether the source of either template has these words. */
bool chat_mentions(const Chat *chat, const char *words);

/* Whether either template reads a variable that turns thinking off. */
bool chat_has_thinking_switch(const Chat *chat);

/* A static line for the log, on something that a template has left out of a prompt; NULL if there is no more.
 * Each kind is given once. */
const char *chat_take_warning(Chat *chat);
