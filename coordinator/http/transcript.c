#include "coordinator/http/transcript.h"

#include "text/calls/calls.h"
#include "text/quote.h"
#include "text/tokenizer/fields.h"

void transcript_init(Transcript *transcript) {
    *transcript = (Transcript){.messages = json_array(), .tools = json_array(), .called = json_object()};
    transcript->failed = !transcript->messages || !transcript->tools || !transcript->called;
}

void transcript_free(Transcript *transcript) {
    json_decref(transcript->messages);
    json_decref(transcript->tools);
    json_decref(transcript->called);
    json_decref(transcript->calls);
    writer_free(&transcript->text);
    writer_free(&transcript->thought);
}

/* Takes over `item`. Jansson fails where either is NULL. */
static void append(Transcript *transcript, json_t *list, json_t *item) {
    transcript->failed |= json_array_append_new(list, item) != 0;
}

static json_t *make_string(Transcript *transcript, const Writer *text) {
    Span span = buffer_span(&text->buffer);
    json_t *string = json_stringn_nocheck(span.data, span.size);
    transcript->failed |= text->failed || !string;
    return string;
}

void transcript_join(Writer *texts, Span text) {
    if (texts->buffer.size > 0 && text.size > 0)
        writer_text(texts, "\n\n");
    writer_span(texts, text);
}

/* ---- Messages ---- */

static void close_message(Transcript *transcript) {
    static const char *const ROLES[] = {"system", "user", "assistant"};
    if (!transcript->is_open)
        return;
    json_t *thought =
        transcript->thought.buffer.size > 0 ? make_string(transcript, &transcript->thought) : NULL;
    transcript->failed |= transcript->thought.failed;
    transcript->takes_results = transcript->calls != NULL;
    append(transcript, transcript->messages,
           json_pack("{ss so so* so*}", "role", ROLES[transcript->speaker], "content",
                     make_string(transcript, &transcript->text), "reasoning_content", thought, "tool_calls",
                     transcript->calls));
    transcript->calls = NULL;
    transcript->text.buffer.size = transcript->thought.buffer.size = 0;
    transcript->is_open = false;
}

static void turn_to(Transcript *transcript, Speaker speaker) {
    if (transcript->speaker != speaker)
        close_message(transcript);
    transcript->speaker = speaker;
    transcript->is_open = true;
}

void transcript_add_text(Transcript *transcript, Speaker speaker, Span text) {
    if (speaker == SPEAKER_SYSTEM && text.size == 0)
        return; /* or it would displace the template's own */
    bool has_begun = json_array_size(transcript->messages) > 0 || transcript->speaker != SPEAKER_SYSTEM;
    turn_to(transcript, speaker == SPEAKER_SYSTEM && has_begun ? SPEAKER_USER : speaker);
    transcript_join(&transcript->text, text);
}

void transcript_add_thought(Transcript *transcript, Span thought) {
    if (thought.size == 0)
        return;
    turn_to(transcript, SPEAKER_ASSISTANT);
    transcript_join(&transcript->thought, thought);
}

void transcript_add_call(Transcript *transcript, json_t *id, Span name, json_t *arguments) {
    turn_to(transcript, SPEAKER_ASSISTANT);
    if (!transcript->calls)
        transcript->calls = json_array();
    json_t *tool = json_stringn_nocheck(name.data, name.size);
    /* Each result repeats the name, so one that no tool can have is not kept for them. */
    if (name.size <= CALLS_MAX_NAME_BYTES)
        transcript->failed |= json_object_set(transcript->called, json_string_value(id), tool) != 0;
    append(transcript, transcript->calls,
           json_pack("{sO ss s{so so}}", "id", id, "type", "function", "function", "name", tool, "arguments",
                     arguments));
}

void transcript_add_result(Transcript *transcript, json_t *id, const Writer *text) {
    bool user_waits = transcript->speaker == SPEAKER_USER && transcript->takes_results;
    if (!user_waits)
        close_message(transcript);
    /* Some templates show the tool's name, which these APIs give only with the call. */
    json_t *tool = json_object_get(transcript->called, json_string_value(id));
    append(transcript, transcript->messages,
           json_pack("{ss sO sO* so}", "role", "tool", "tool_call_id", id, "name", tool, "content",
                     make_string(transcript, text)));
    transcript->takes_results = true;
}

/* ---- The whole ---- */

/* Templates fail on a tool that lacks a description or parameters, so empty ones stand in. */
void transcript_add_tool(Transcript *transcript, Span name, Span description, json_t *parameters,
                         bool is_strict) {
    json_t *schema =
        parameters ? json_incref(parameters) : json_pack("{ss s{}}", "type", "object", "properties");
    append(transcript, transcript->tools,
           json_pack("{ss s{ss% ss% so so*}}", "type", "function", "function", "name", name.data, name.size,
                     "description", description.data, description.size, "parameters", schema, "strict",
                     is_strict ? json_true() : NULL));
}

bool transcript_finish(Transcript *transcript, json_t *variables, bool continues, Query *query,
                       Problem *problem) {
    continues &= transcript->is_open && transcript->speaker == SPEAKER_ASSISTANT && !transcript->calls;
    bool has_text = transcript->text.buffer.size > 0;
    if (!continues || has_text)
        close_message(transcript); /* an empty beginning is the same as none */
    json_t *chat = json_pack("{sO sO sO* so*}", "messages", transcript->messages, "tools", transcript->tools,
                             "chat_template_kwargs", variables, "continue_final_message",
                             continues && has_text ? json_true() : NULL);
    bool ok = chat && !transcript->failed && !transcript->text.failed
                  ? query_add_conversation(query, chat, problem)
                  : problem_no_memory(problem);
    json_decref(chat);
    return ok;
}

bool transcript_refuse_content(const json_t *type, Problem *problem) {
    if (!json_is_string(type))
        return problem_invalid(problem, NULL, "it must be an object with a type");
    return problem_invalid(
        problem, NULL,
        "content of type %s cannot be served, as this server's models read only text; send "
        "its text, or leave it out",
        span_quote(field_span(type)).text);
}
