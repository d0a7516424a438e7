#include "coordinator/http/responses/input.h"

#include "text/quote.h"
#include "text/tokenizer/fields.h"

/* The members of an item or a part of any type. */
typedef struct {
    json_t *role, *content, *summary, *call_id, *name, *group, *arguments, *input, *output, *tools, *text;
} Values;

#define MEMBER(member, field_kind) .name = #member, .kind = (field_kind), .offset = offsetof(Values, member)
#define AS(key, member) .name = (key), .kind = FIELD_STRING, .offset = offsetof(Values, member)

/* Clients send our own items back, with what we and they have added. */
static const Field ITEM[] = {
    {.name = "type", .kind = FIELD_IGNORED},
    {.name = "id", .kind = FIELD_IGNORED},
    {.name = "status", .kind = FIELD_IGNORED},
    {0},
};

static const Field PART[] = {
    {MEMBER(text, FIELD_STRING), .is_required = true},
    {.name = "annotations", .kind = FIELD_IGNORED},
    {.name = "logprobs", .kind = FIELD_IGNORED},
    {.name = "parsed", .kind = FIELD_IGNORED},
    {.more = ITEM},
};

static const Field REFUSAL[] = {{AS("refusal", text), .is_required = true}, {.more = ITEM}};

static const Field MESSAGE[] = {
    {MEMBER(role, FIELD_STRING), .is_required = true},
    {MEMBER(content, FIELD_JSON), .is_required = true},
    {.more = ITEM},
};

static const Field REASONING[] = {
    {MEMBER(content, FIELD_LIST)}, {MEMBER(summary, FIELD_LIST)}, {.more = ITEM}};

static const Field CALL[] = {
    {MEMBER(call_id, FIELD_STRING), .is_required = true},
    {MEMBER(name, FIELD_STRING), .is_required = true},
    {AS("namespace", group)},
    {.more = ITEM},
};

static const Field FUNCTION_CALL[] = {
    {MEMBER(arguments, FIELD_STRING), .is_required = true},
    {.name = "parsed_arguments", .kind = FIELD_IGNORED},
    {.more = CALL},
};

static const Field CUSTOM_CALL[] = {{MEMBER(input, FIELD_STRING), .is_required = true}, {.more = CALL}};

static const Field OUTPUT[] = {
    {MEMBER(call_id, FIELD_STRING), .is_required = true},
    {MEMBER(output, FIELD_JSON), .is_required = true},
    {.more = ITEM},
};

static const Field MORE_TOOLS[] = {
    {MEMBER(tools, FIELD_LIST), .is_required = true},
    {.name = "role", .kind = FIELD_IGNORED},
    {.more = ITEM},
};

/* ---- Parts ---- */

static const Field *find_part_table(const json_t *type) {
    static const char *const TEXTS[] = {"input_text", "output_text", "reasoning_text", "summary_text",
                                        "text"};
    for (size_t i = 0; i < COUNT_OF(TEXTS); i++)
        if (json_is_word(type, TEXTS[i]))
            return PART;
    return json_is_word(type, "refusal") ? REFUSAL : NULL;
}

/* `parts`, the item's member `name`, is a string or a list. */
static bool join_parts(ResponseReader *reader, const json_t *parts, const char *name, Writer *out) {
    Problem *problem = reader->problem;
    if (parts && !json_is_string(parts) && !json_is_array(parts))
        return problem_invalid(problem, NULL, "%s must be a string or a list of parts", name);
    writer_span(out, field_span(parts));
    for (size_t i = 0; i < json_array_size(parts); i++) {
        json_t *part = json_array_get(parts, i);
        const json_t *type = json_member(part, "type");
        const Field *table = find_part_table(type);
        Values values = {0};
        if (!(table ? body_read_object(reader->body, part, table, &values, problem)
                    : transcript_refuse_content(type, problem)))
            return error_context(&problem->error, "%s[%zu]", name, i);
        transcript_join(out, field_span(values.text));
    }
    return true;
}

/* ---- Items. Each reader gets an empty `scratch` to write in. ---- */

static bool take_message(ResponseReader *reader, const Values *values, Writer *scratch) {
    Speaker speaker = SPEAKER_USER;
    if (json_is_word(values->role, "assistant"))
        speaker = SPEAKER_ASSISTANT;
    else if (json_is_word(values->role, "system") || json_is_word(values->role, "developer"))
        speaker = SPEAKER_SYSTEM;
    else if (!json_is_word(values->role, "user"))
        return problem_invalid(reader->problem, NULL, "role must be user, assistant, system or developer");
    if (!join_parts(reader, values->content, "content", scratch))
        return false;
    transcript_add_text(&reader->transcript, speaker, buffer_span(&scratch->buffer));
    return true;
}

static bool take_reasoning(ResponseReader *reader, const Values *values, Writer *scratch) {
    bool is_whole = json_array_size(values->content) > 0;
    if (!join_parts(reader, is_whole ? values->content : values->summary, is_whole ? "content" : "summary",
                    scratch))
        return false;
    transcript_add_thought(&reader->transcript, buffer_span(&scratch->buffer));
    return true;
}

static bool take_call(ResponseReader *reader, const Values *values, Writer *scratch) {
    responses_flatten_name(field_span(values->group), json_span(values->name), scratch);
    json_t *arguments = values->input ? json_pack("{sO}", CUSTOM_TOOL_PARAMETER, values->input)
                                      : json_incref(values->arguments);
    transcript_add_call(&reader->transcript, values->call_id, buffer_span(&scratch->buffer), arguments);
    return true;
}

static bool take_output(ResponseReader *reader, const Values *values, Writer *scratch) {
    if (!join_parts(reader, values->output, "output", scratch))
        return false;
    transcript_add_result(&reader->transcript, values->call_id, scratch);
    return true;
}

static bool take_tools(ResponseReader *reader, const Values *values, Writer *scratch) {
    (void)scratch;
    return responses_read_tools(reader, values->tools);
}

static const struct {
    const char *type;
    const Field *table;
    bool (*take)(ResponseReader *reader, const Values *values, Writer *scratch);
} ITEMS[] = {
    {"message", MESSAGE, take_message}, /* also where no type is given */
    {"reasoning", REASONING, take_reasoning},
    {"function_call", FUNCTION_CALL, take_call},
    {"function_call_output", OUTPUT, take_output},
    {"custom_tool_call", CUSTOM_CALL, take_call},
    {"custom_tool_call_output", OUTPUT, take_output},
    {"additional_tools", MORE_TOOLS, take_tools},
};

static bool read_other_item(ResponseReader *reader, const json_t *type) {
    if (json_is_word(type, "item_reference"))
        return problem_invalid(
            reader->problem, NULL,
            "this server stores no items to refer to; send the item itself, as clients do with store false");
    if (!json_is_word(type, "web_search_call"))
        return problem_invalid(reader->problem, NULL, "an item of type %s cannot be served; leave it out",
                               span_quote(field_span(type)).text);
    /* It is from a conversation that began elsewhere, and what it found is in the message after it. */
    ignored_add(reader->body->ignored, json_string_value(type));
    return true;
}

static bool read_item(ResponseReader *reader, json_t *item) {
    const json_t *type = json_member(item, "type");
    for (size_t i = 0; i < COUNT_OF(ITEMS); i++) {
        if (type && !json_is_word(type, ITEMS[i].type))
            continue;
        Values values = {0};
        Writer scratch = {0};
        bool ok = body_read_object(reader->body, item, ITEMS[i].table, &values, reader->problem) &&
                  ITEMS[i].take(reader, &values, &scratch);
        reader->transcript.failed |= scratch.failed;
        writer_free(&scratch);
        return ok;
    }
    return read_other_item(reader, type);
}

bool responses_read_input(ResponseReader *reader, const json_t *input) {
    if (json_is_string(input))
        transcript_add_text(&reader->transcript, SPEAKER_USER, json_span(input));
    else if (json_array_size(input) == 0)
        return problem_invalid(reader->problem, "input",
                               "input must be a string, or a list with at least one item");
    for (size_t i = 0; i < json_array_size(input); i++) {
        if (!read_item(reader, json_array_get(input, i))) {
            reader->problem->parameter = "input";
            return error_context(&reader->problem->error, "input[%zu]", i);
        }
    }
    return true;
}
