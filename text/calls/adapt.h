/* Rewrites a conversation so that the model's template shows all of a tool loop. docs/tools.md lists how. */
#pragma once

#include "text/calls/dialect.h"
#include "text/chat/conversation.h"

/* Changes the conversation's messages and tools in place. `offers_tools` is false where no call is wanted. */
bool adapt_conversation(const Dialect *dialect, Conversation *conversation, bool offers_tools, Error *err);
