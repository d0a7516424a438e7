/* Finds the form in which a template shows the most of a conversation. */
#pragma once

#include "text/chat/form.h"
#include "text/chat/outline.h"
#include "text/template/template.h"

typedef struct {
    ChatForm form;
    Losses losses; /* in that form */
} ChatFit;

/* `knows_developer`: the template names that role. All the trials together keep to one `limits`. Where the
 * template fails in every form, the result is the usual form with no losses, and rendering will say why. */
bool chat_fit(const Template *template, bool knows_developer, const Conversation *conversation,
              TemplateLimits limits, ChatFit *out, Error *err);
