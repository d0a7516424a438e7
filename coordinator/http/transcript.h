/* Builds a conversation in the form of OpenAI's chats, which is the one that templates read, from the items
 * or blocks of another API.
 *
 * Many templates insist that turns alternate, that results follow their calls at once, and that instructions
 * come first. So what comes from one role in a row becomes one message, with blank lines between its texts; a
 * user's text waits for the results that are due; and a later instruction becomes the user's text. */
#pragma once

#include "coordinator/http/query.h"

typedef enum { SPEAKER_SYSTEM, SPEAKER_USER, SPEAKER_ASSISTANT } Speaker;

/* Adding never fails: transcript_finish tells if memory has run out. */
typedef struct {
    json_t *messages, *tools;
    json_t *called; /* for each call's id, its tool's name */
    bool failed;

    /* The message that is still growing */
    bool is_open;
    Speaker speaker;
    Writer text, thought;
    json_t *calls;

    bool takes_results; /* the last of `messages` is a call or a result */
} Transcript;

void transcript_init(Transcript *transcript);
void transcript_free(Transcript *transcript);

void transcript_add_text(Transcript *transcript, Speaker speaker, Span text);
void transcript_add_thought(Transcript *transcript, Span thought);

/* `id` is a string. Takes over `arguments`, an object or the text of one, which is NULL if memory ran out. */
void transcript_add_call(Transcript *transcript, json_t *id, Span name, json_t *arguments);

/* `id` is the string that names its call. */
void transcript_add_result(Transcript *transcript, json_t *id, const Writer *text);

/* `parameters` is a schema, or NULL for none. */
void transcript_add_tool(Transcript *transcript, Span name, Span description, json_t *parameters,
                         bool is_strict);

/* Makes it the query's prompt, as query_add_conversation does. `variables` are chat_template_kwargs, or NULL.
 * With `continues`, a last message that is the assistant's text is one that the model goes on with. */
bool transcript_finish(Transcript *transcript, json_t *variables, bool continues, Query *query,
                       Problem *problem);

/* Adds `text`, after a blank line if there is some before it. */
void transcript_join(Writer *texts, Span text);

/* Refuses a block or a part of this type, which is no text. Returns false. */
bool transcript_refuse_content(const json_t *type, Problem *problem);
