/* No template declares what it reads, and its source is no guide: one shows calls only beside a null content,
 * and another reads parts from users but not from tools. So the conversation's outline is rendered in one
 * form after another, the likeliest first. The first form that loses nothing ends the search, and that is
 * usually the first of all. Else the earliest of those that lose least is taken. */
#include "text/chat/fit.h"

#include "text/tokenizer/fields.h"

#include <stdlib.h>

/* Copying a message or a call into a form takes as long as this many of a template's steps. */
enum { STEPS_PER_COPY = 50 };

/* As transformers documents them, as OpenAI's clients send them, and then the rest. */
static const CallForm CALL_FORMS[] = {{false, BESIDE_EMPTY}, {true, BESIDE_ABSENT}, {false, BESIDE_ABSENT},
                                      {true, BESIDE_EMPTY},  {false, BESIDE_NULL},  {true, BESIDE_NULL},
                                      {false, BESIDE_APART}, {true, BESIDE_APART}};

typedef struct {
    const Template *template;
    bool knows_developer;
    bool has_parts, has_developer, has_calls, has_text_beside_calls, has_several_instructions;
    Outline outline;
    TemplateLimits limits; /* the steps are those that are left */
    ByteBuffer text;
    bool has_best;
    ChatFit best;
} Search;

static void survey(Search *search, const Conversation *conversation) {
    for (size_t i = 0; i < json_array_size(conversation->messages); i++) {
        const json_t *message = json_array_get(conversation->messages, i);
        bool has_calls = json_member(message, "tool_calls");
        search->has_parts |= json_is_array(json_member(message, "content"));
        search->has_developer |= conversation_has_role(message, "developer");
        search->has_calls |= has_calls;
        search->has_text_beside_calls |= has_calls && conversation_has_text(message);
    }
    search->has_several_instructions = chat_form_count_instructions(conversation->messages) > 1;
}

static bool loses_less(const Losses *one, const Losses *other) {
    for (size_t kind = 0; kind < MARK_KINDS; kind++)
        if (one->lost[kind] != other->lost[kind])
            return one->lost[kind] < other->lost[kind];
    return one->garbled_calls < other->garbled_calls;
}

/* Whether the form is a new one for this conversation. A template that writes any role would write
 * "developer" too, but its model has never seen that. */
static bool applies(const Search *search, ChatForm form) {
    bool has_usual_calls = !form.calls.arguments_as_text && form.calls.beside == BESIDE_EMPTY;
    return (form.content != CONTENT_AS_SENT || search->has_parts) &&
           (form.roles != ROLES_AS_SENT || (search->has_developer && search->knows_developer)) &&
           (form.roles != ROLES_MERGED || search->has_several_instructions) &&
           (has_usual_calls || search->has_calls) &&
           (form.calls.beside != BESIDE_APART || search->has_text_beside_calls);
}

/* A form of calls that shows them all is kept, and no form changes what becomes of the tools. */
static bool may_improve(const Search *search, ChatForm form) {
    if (!search->has_best)
        return true;
    const Losses *losses = &search->best.losses;
    bool lacks_text = losses->lost[MARK_ROLE] || losses->lost[MARK_SYSTEM] || losses->lost[MARK_RESULT] ||
                      losses->lost[MARK_TEXT];
    if (losses->lost[MARK_CALL] > 0 || losses->garbled_calls > 0)
        return lacks_text || form.content != CONTENT_PARTS;
    CallForm kept = search->best.form.calls;
    return lacks_text && form.calls.arguments_as_text == kept.arguments_as_text &&
           form.calls.beside == kept.beside;
}

/* A template's own failure only rules out the form. */
static bool try_form(Search *search, ChatForm form, Error *err) {
    Outline *outline = &search->outline;
    size_t copying = STEPS_PER_COPY * (json_array_size(outline->messages) + outline_mark_count(outline));
    if (copying > search->limits.steps)
        return true;
    search->limits.steps -= copying;
    json_t *messages = chat_form_apply(form, outline->messages, &(bool){false}, err);
    if (!messages || !field_set(outline->variables, "messages", messages, err) ||
        !outline_mark_parts(messages, err))
        return false;
    search->text.size = 0;
    bool ok =
        template_render_within(search->template, outline->variables, &search->limits, &search->text, err);
    /* An outline is short, unless it has huge tools or variables, and those are not to be written many times.
     */
    search->limits.steps -= MIN(search->text.size, search->limits.steps);
    if (!ok)
        return err->kind == ERROR_INPUT;
    Losses losses = outline_find_losses(outline, buffer_span(&search->text));
    if (!losses.dumps_parts && (!search->has_best || loses_less(&losses, &search->best.losses))) {
        search->best = (ChatFit){form, losses};
        search->has_best = true;
    }
    return true;
}

static bool try_forms(Search *search, Error *err) {
    for (int content = CONTENT_AS_SENT; content <= CONTENT_PARTS; content++)
        for (int roles = ROLES_AS_SENT; roles <= ROLES_MERGED; roles++)
            for (size_t calls = 0; calls < COUNT_OF(CALL_FORMS); calls++) {
                ChatForm form = {(ContentForm)content, (RoleForm)roles, CALL_FORMS[calls]};
                if (applies(search, form) && may_improve(search, form) && !try_form(search, form, err))
                    return false;
            }
    return true;
}

bool chat_fit(const Template *template, bool knows_developer, const Conversation *conversation,
              TemplateLimits limits, ChatFit *out, Error *err) {
    Search search = {
        .template = template,
        .knows_developer = knows_developer,
        .limits = limits,
        .best.form = {CONTENT_JOINED, knows_developer ? ROLES_AS_SENT : ROLES_RENAMED, CALL_FORMS[0]}};
    survey(&search, conversation);
    Error problem;
    bool ok = outline_make(conversation, &search.outline, &problem) && try_forms(&search, &problem);
    if (!ok)
        *err = problem;
    *out = search.best;
    outline_free(&search.outline);
    free(search.text.data);
    return ok;
}
