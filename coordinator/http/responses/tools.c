#include "coordinator/http/responses/tools.h"

#include "text/calls/calls.h"
#include "text/quote.h"
#include "text/tokenizer/fields.h"

#define NAME_JOINT "__"

typedef struct {
    json_t *name, *description, *parameters, *format, *tools;
    bool strict;
} Values;

#define MEMBER(member, field_kind) .name = #member, .kind = (field_kind), .offset = offsetof(Values, member)

static const Field NAMED[] = {
    {.name = "type", .kind = FIELD_IGNORED},
    {MEMBER(name, FIELD_STRING), .is_required = true},
    {MEMBER(description, FIELD_STRING)},
    {0},
};

static const Field FUNCTION[] = {
    {MEMBER(parameters, FIELD_MEMBERS)}, {MEMBER(strict, FIELD_BOOL)}, {.more = NAMED}};
static const Field CUSTOM[] = {{MEMBER(format, FIELD_MEMBERS)}, {.more = NAMED}};
static const Field NAMESPACE[] = {{MEMBER(tools, FIELD_LIST), .is_required = true}, {.more = NAMED}};

/* ---- Names ---- */

/* The namespaces of MCP servers may end with the joint already. */
void responses_flatten_name(Span group, Span name, Writer *out) {
    Span joint = span_of(NAME_JOINT);
    bool has_joint = group.size >= joint.size &&
                     span_equals(span_slice(group, group.size - joint.size, group.size), joint);
    writer_span(out, group);
    if (group.size > 0 && !has_joint)
        writer_span(out, joint);
    writer_span(out, name);
}

static bool note_origin(ResponseReader *reader, Span flat, ToolOrigin origin) {
    json_t **origins = &reader->query->notes.origins;
    if (origin.name.size == 0 || flat.size > CALLS_MAX_NAME_BYTES || memchr(flat.data, 0, flat.size))
        return problem_invalid(reader->problem, NULL,
                               "a tool's name, with its namespace, must have 1 to %d bytes and no NUL",
                               CALLS_MAX_NAME_BYTES);
    if (json_object_size(*origins) == CALLS_MAX_TOOLS)
        return problem_invalid(reader->problem, NULL, "there may be %d tools at most", CALLS_MAX_TOOLS);
    if (json_object_get(*origins, flat.data))
        return problem_invalid(reader->problem, NULL, "two tools come to the name %s; rename one",
                               span_quote(flat).text);
    if (!*origins)
        *origins = json_object();
    json_t *entry = json_pack("[s% s% b]", origin.group.data, origin.group.size, origin.name.data,
                              origin.name.size, origin.is_custom);
    return json_object_set_new(*origins, flat.data, entry) == 0 || problem_no_memory(reader->problem);
}

ToolOrigin responses_find_origin(const QueryNotes *notes, Span flat) {
    const json_t *entry = json_object_get(notes->origins, flat.data);
    if (!entry)
        return (ToolOrigin){span_of(""), flat, false};
    return (ToolOrigin){json_span(json_array_get(entry, 0)), json_span(json_array_get(entry, 1)),
                        json_is_true(json_array_get(entry, 2))};
}

/* ---- Tools ---- */

/* A regular expression is enforced. A grammar in another syntax is only shown to the model, in `description`.
 */
static json_t *make_custom_schema(ResponseReader *reader, Values *values, Writer *description) {
    const json_t *definition = json_member(values->format, "definition");
    Writer pattern = {0};
    if (json_is_string(definition) && json_is_word(json_member(values->format, "syntax"), "regex")) {
        writer_text(&pattern, "^(?:");
        writer_span(&pattern, json_span(definition));
        writer_text(&pattern, ")$");
        values->strict = true;
    } else if (values->format && !json_is_word(json_member(values->format, "type"), "text")) {
        transcript_join(description, span_of("The " CUSTOM_TOOL_PARAMETER " must follow this grammar:"));
        transcript_join(description, field_span(definition));
        ignored_add(reader->body->ignored, "format");
    }
    json_t *text = values->strict ? json_pack("{ss ss%}", "type", "string", "pattern", pattern.buffer.data,
                                              pattern.buffer.size)
                                  : json_pack("{ss}", "type", "string");
    reader->transcript.failed |= pattern.failed;
    writer_free(&pattern);
    return json_pack("{ss s{so} s[s] sb}", "type", "object", "properties", CUSTOM_TOOL_PARAMETER, text,
                     "required", CUSTOM_TOOL_PARAMETER, "additionalProperties", false);
}

static bool is_callable(const json_t *type) {
    return json_is_word(type, "function") || json_is_word(type, "custom");
}

/* `preface` goes before its description. */
static bool read_callable(ResponseReader *reader, json_t *tool, Span group, Span preface) {
    bool is_custom = json_is_word(json_member(tool, "type"), "custom");
    Values values = {0};
    if (!body_read_object(reader->body, tool, is_custom ? CUSTOM : FUNCTION, &values, reader->problem))
        return false;
    Writer flat = {0}, description = {0};
    responses_flatten_name(group, json_span(values.name), &flat);
    transcript_join(&description, preface);
    transcript_join(&description, field_span(values.description));
    json_t *schema =
        is_custom ? make_custom_schema(reader, &values, &description) : json_incref(values.parameters);
    bool ok = flat.failed || description.failed || (is_custom && !schema)
                  ? problem_no_memory(reader->problem)
                  : note_origin(reader, buffer_span(&flat.buffer),
                                (ToolOrigin){group, json_span(values.name), is_custom});
    if (ok)
        transcript_add_tool(&reader->transcript, buffer_span(&flat.buffer), buffer_span(&description.buffer),
                            schema, values.strict);
    json_decref(schema);
    writer_free(&flat);
    writer_free(&description);
    return ok;
}

/* Only its first tool carries its description, which can be long. */
static bool read_namespace(ResponseReader *reader, json_t *tool) {
    Values values = {0};
    if (!body_read_object(reader->body, tool, NAMESPACE, &values, reader->problem))
        return false;
    for (size_t i = 0; i < json_array_size(values.tools); i++) {
        json_t *member = json_array_get(values.tools, i);
        Span preface = field_span(i == 0 ? values.description : NULL);
        bool ok = is_callable(json_member(member, "type"))
                      ? read_callable(reader, member, json_span(values.name), preface)
                      : problem_invalid(reader->problem, NULL, "its type must be function or custom");
        if (!ok)
            return error_context(&reader->problem->error, "tools[%zu]", i);
    }
    return true;
}

static bool read_tool(ResponseReader *reader, json_t *tool) {
    const json_t *type = json_member(tool, "type");
    if (!json_is_string(type))
        return problem_invalid(reader->problem, NULL,
                               "it must be an object with a type, such as \"function\"");
    if (!is_callable(type) && !json_is_word(type, "namespace")) {
        ignored_add(reader->body->ignored,
                    json_string_value(type)); /* OpenAI runs it, or alone has its schema */
        return true;
    }
    reader->transcript.failed |= json_array_append(reader->offered, tool) != 0;
    return is_callable(type) ? read_callable(reader, tool, span_of(""), span_of(""))
                             : read_namespace(reader, tool);
}

bool responses_read_tools(ResponseReader *reader, const json_t *tools) {
    for (size_t i = 0; i < json_array_size(tools); i++) {
        if (!read_tool(reader, json_array_get(tools, i))) {
            reader->problem->parameter = "tools";
            return error_context(&reader->problem->error, "tools[%zu]", i);
        }
    }
    return true;
}

/* ---- The choice ---- */

static bool allow(ResponseReader *reader, const json_t *tool) {
    Writer flat = {0};
    responses_flatten_name(field_span(json_member(tool, "namespace")), field_span(json_member(tool, "name")),
                           &flat);
    Span span = buffer_span(&flat.buffer);
    json_t *name = flat.failed ? NULL : json_stringn_nocheck(span.data, span.size);
    bool ok = name ? query_allow_tool(reader->query, name, "tool_choice", reader->problem)
                   : problem_no_memory(reader->problem);
    json_decref(name);
    writer_free(&flat);
    return ok;
}

static bool read_mode(ResponseReader *reader, const json_t *mode) {
    Query *query = reader->query;
    if (!mode || json_is_word(mode, "auto"))
        query->calling = WIRE__CALLING__ALLOWED;
    else if (json_is_word(mode, "required"))
        query->calling = WIRE__CALLING__REQUIRED;
    else if (json_is_word(mode, "none"))
        query->calling = WIRE__CALLING__FORBIDDEN;
    else
        return problem_invalid(
            reader->problem, "tool_choice",
            "tool_choice must be auto, required or none, or an object of type function, custom or "
            "allowed_tools");
    return true;
}

static bool read_allowed(ResponseReader *reader, const json_t *choice) {
    const json_t *tools = json_member(choice, "tools");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i), *type = json_member(tool, "type");
        if (!is_callable(type))
            ignored_add(reader->body->ignored, field_span(type).data);
        else if (!allow(reader, tool))
            return false;
    }
    if (reader->query->allowed_tools.size == 0)
        return problem_invalid(reader->problem, "tool_choice",
                               "tool_choice.tools must list a function or a custom tool");
    return read_mode(reader, json_member(choice, "mode"));
}

static bool read_choice(ResponseReader *reader, const json_t *choice) {
    const json_t *type = json_member(choice, "type");
    if (!is_callable(type))
        return (json_is_word(type, "allowed_tools") ? read_allowed : read_mode)(reader, choice);
    reader->query->calling = WIRE__CALLING__REQUIRED;
    reader->query->is_serial = true;
    return allow(reader, choice);
}

bool responses_read_tool_choice(ResponseReader *reader, const json_t *choice) {
    Query *query = reader->query;
    if (!read_choice(reader, choice))
        return false;
    if (json_array_size(reader->transcript.tools) > 0)
        return true;
    if (query->calling == WIRE__CALLING__REQUIRED || query->allowed_tools.size > 0)
        return problem_invalid(
            reader->problem, "tool_choice",
            "tool_choice asks for a tool, but tools has none that this server can offer; give a function");
    query->calling = WIRE__CALLING__UNREAD;
    query->is_serial = false;
    return true;
}
