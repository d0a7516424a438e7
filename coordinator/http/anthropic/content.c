#include "coordinator/http/anthropic/content.h"

#include "text/tokenizer/fields.h"

/* Claude Code's first system block. It is meant for Anthropic's servers, and some versions change it with
 * each request, after which nothing of the prompt would be found in the prefix cache. */
#define BILLING_HEADER "x-anthropic-billing-header"

typedef struct {
    const Body *body;
    Transcript *transcript;
    Problem *problem;
} Reader;

/* The members of a message, or of a block of any type. */
typedef struct {
    json_t *role, *content, *text, *thinking, *id, *name, *input, *tool_use_id;
    bool is_error;
} Values;

#define MEMBER(member, field_kind) .name = #member, .kind = (field_kind), .offset = offsetof(Values, member)

static const Field MESSAGE[] = {
    {MEMBER(role, FIELD_STRING), .is_required = true},
    {MEMBER(content, FIELD_JSON), .is_required = true},
    {0},
};

/* Every prefix is cached, whatever cache_control says. */
static const Field BLOCK[] = {
    {.name = "type", .kind = FIELD_IGNORED},
    {.name = "cache_control", .kind = FIELD_IGNORED},
    {0},
};

static const Field TEXT[] = {{MEMBER(text, FIELD_STRING), .is_required = true}, {.more = BLOCK}};

static const Field THINKING[] = {
    {MEMBER(thinking, FIELD_STRING), .is_required = true},
    {.name = "signature", .kind = FIELD_IGNORED},
    {.more = BLOCK},
};

static const Field TOOL_USE[] = {
    {MEMBER(id, FIELD_STRING), .is_required = true},
    {MEMBER(name, FIELD_STRING), .is_required = true},
    {MEMBER(input, FIELD_MEMBERS), .is_required = true},
    {.more = BLOCK},
};

static const Field TOOL_RESULT[] = {
    {MEMBER(tool_use_id, FIELD_STRING), .is_required = true},
    {MEMBER(content, FIELD_JSON)},
    {MEMBER(is_error, FIELD_BOOL)},
    {.more = BLOCK},
};

static bool read_values(const Reader *reader, json_t *object, const Field *table, Values *out) {
    *out = (Values){0};
    return body_read_object(reader->body, object, table, out, reader->problem);
}

static bool refuse_content(const Reader *reader) {
    return problem_invalid(reader->problem, NULL, "content must be a string or a list of blocks");
}

static bool read_text(const Reader *reader, json_t *block, Span *out) {
    const json_t *type = json_member(block, "type");
    Values values;
    *out = span_of("");
    if (!json_is_word(type, "text"))
        return transcript_refuse_content(type, reader->problem);
    if (!read_values(reader, block, TEXT, &values))
        return false;
    *out = json_span(values.text);
    return true;
}

static bool join_texts(const Reader *reader, const json_t *content, Writer *out) {
    if (content && !json_is_string(content) && !json_is_array(content))
        return refuse_content(reader);
    writer_span(out, field_span(content));
    for (size_t i = 0; i < json_array_size(content); i++) {
        Span text;
        if (!read_text(reader, json_array_get(content, i), &text))
            return error_context(&reader->problem->error, "content[%zu]", i);
        transcript_join(out, text);
    }
    return true;
}

static bool read_result(const Reader *reader, json_t *block) {
    Values values;
    if (!read_values(reader, block, TOOL_RESULT, &values))
        return false;
    Writer words = {0}, text = {0};
    bool ok = join_texts(reader, values.content, &words);
    writer_text(&text, values.is_error ? "Error: " : ""); /* templates have no other place for it */
    writer_move(&text, &words);
    if (ok)
        transcript_add_result(reader->transcript, values.tool_use_id, &text);
    writer_free(&words);
    writer_free(&text);
    return ok;
}

static bool read_block(const Reader *reader, Speaker speaker, json_t *block) {
    const json_t *type = json_member(block, "type");
    bool is_call = json_is_word(type, "tool_use"), is_thought = json_is_word(type, "thinking");
    Values values;
    if (json_is_word(type, "tool_result"))
        return speaker == SPEAKER_USER
                   ? read_result(reader, block)
                   : problem_invalid(reader->problem, NULL, "a tool_result belongs in a user's message");
    if (json_is_word(type, "redacted_thinking")) {
        ignored_add(reader->body->ignored, "redacted_thinking");
        return true;
    }
    if (!is_call && !is_thought) {
        Span text;
        if (!read_text(reader, block, &text))
            return false;
        transcript_add_text(reader->transcript, speaker, text);
        return true;
    }
    if (speaker != SPEAKER_ASSISTANT)
        return problem_invalid(reader->problem, NULL, "a %s block belongs in an assistant's message",
                               json_string_value(type));
    if (!read_values(reader, block, is_call ? TOOL_USE : THINKING, &values))
        return false;
    if (is_call)
        transcript_add_call(reader->transcript, values.id, json_span(values.name), json_incref(values.input));
    else
        transcript_add_thought(reader->transcript, json_span(values.thinking));
    return true;
}

static bool read_message(const Reader *reader, json_t *message) {
    Values values;
    if (!read_values(reader, message, MESSAGE, &values))
        return false;
    Speaker speaker = SPEAKER_USER;
    if (json_is_word(values.role, "assistant"))
        speaker = SPEAKER_ASSISTANT;
    else if (json_is_word(values.role, "system"))
        speaker = SPEAKER_SYSTEM;
    else if (!json_is_word(values.role, "user"))
        return problem_invalid(reader->problem, NULL, "role must be user, assistant or system");
    if (!json_is_string(values.content) && !json_is_array(values.content))
        return refuse_content(reader);
    if (json_array_size(values.content) == 0)
        transcript_add_text(reader->transcript, speaker, field_span(values.content));
    for (size_t i = 0; i < json_array_size(values.content); i++)
        if (!read_block(reader, speaker, json_array_get(values.content, i)))
            return error_context(&reader->problem->error, "content[%zu]", i);
    return true;
}

static bool read_system(const Reader *reader, json_t *system) {
    if (system && !json_is_string(system) && !json_is_array(system))
        return problem_invalid(reader->problem, "system", "system must be a string or a list of text blocks");
    transcript_add_text(reader->transcript, SPEAKER_SYSTEM, field_span(system));
    for (size_t i = 0; i < json_array_size(system); i++) {
        Span text;
        if (!read_text(reader, json_array_get(system, i), &text))
            return error_context(&reader->problem->error, "system[%zu]", i);
        if (i > 0 || !span_starts_with(text, span_of(BILLING_HEADER)))
            transcript_add_text(reader->transcript, SPEAKER_SYSTEM, text);
    }
    return true;
}

bool anthropic_read_content(const Body *body, json_t *system, const json_t *messages, Transcript *transcript,
                            Problem *problem) {
    Reader reader = {body, transcript, problem};
    if (json_array_size(messages) == 0)
        return problem_invalid(problem, "messages", "messages must be a list with at least one message");
    if (!read_system(&reader, system))
        return false;
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (!read_message(&reader, json_array_get(messages, i)))
            return error_context(&problem->error, "messages[%zu]", i);
    return true;
}
