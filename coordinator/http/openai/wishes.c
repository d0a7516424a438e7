/* Reads the constraints and the tool choice of OpenAI's completions and chats, with vLLM's additions. */
#include "coordinator/http/query.h"

/* ---- Constraints ---- */

typedef struct {
    json_t *type, *schema, *json_schema, *json, *regex, *choice;
    bool json_object;
} Values;

#define MEMBER(member, field_kind) .name = #member, .kind = (field_kind), .offset = offsetof(Values, member)

static const Field TEXT_FORMAT[] = {{MEMBER(type, FIELD_JSON)}, {0}};
static const Field OBJECT_FORMAT[] = {{MEMBER(schema, FIELD_JSON)}, {.more = TEXT_FORMAT}}; /* llama.cpp's */
static const Field SCHEMA_FORMAT[] = {{MEMBER(json_schema, FIELD_JSON)}, {.more = TEXT_FORMAT}};

static const Field JSON_SCHEMA[] = {
    {MEMBER(schema, FIELD_JSON)},
    {.name = "name", .kind = FIELD_IGNORED},
    {.name = "description", .kind = FIELD_IGNORED},
    {.name = "strict", .kind = FIELD_IGNORED}, /* a schema is always enforced */
    {0},
};

static const Field STRUCTURED_OUTPUTS[] = {
    {MEMBER(json, FIELD_JSON)},
    {MEMBER(json_object, FIELD_BOOL)},
    {MEMBER(regex, FIELD_JSON)},
    {MEMBER(choice, FIELD_JSON)},
    {.name = "disable_fallback", .kind = FIELD_IGNORED},
    {.name = "disable_additional_properties", .kind = FIELD_UNBUILT, .neutral = "false"},
    {.name = "disable_any_whitespace", .kind = FIELD_UNBUILT, .neutral = "false"},
    {.name = "grammar", .kind = FIELD_UNBUILT},
    {.name = "structural_tag", .kind = FIELD_UNBUILT},
    {.name = "whitespace_pattern", .kind = FIELD_UNBUILT},
    {0},
};

static bool read_response_format(const Body *body, Query *query, Problem *problem) {
    static const char NAME[] = "response_format";
    json_t *format = json_member(body->root, NAME);
    const json_t *type = json_member(format, "type");
    Values values = {0};
    if (json_member(format, "value"))
        return tgi_read_grammar(format, NAME, query, problem);
    if (!format || json_is_word(type, "text"))
        return body_read_fields(body, NAME, TEXT_FORMAT, &values, problem);
    if (json_is_word(type, "json_object"))
        return body_read_fields(body, NAME, OBJECT_FORMAT, &values, problem) &&
               query_take_schema(query, values.schema, NAME, problem);
    if (!json_is_word(type, "json_schema") || !json_is_object(json_member(format, "json_schema")))
        return problem_invalid(
            problem, NAME,
            "response_format must have the type text or json_object, or be like {\"type\": "
            "\"json_schema\", \"json_schema\": {\"name\": \"answer\", \"schema\": {...}}}");
    return body_read_fields(body, NAME, SCHEMA_FORMAT, &values, problem) &&
           body_read_object(body, values.json_schema, JSON_SCHEMA, &values, problem) &&
           query_take_schema(query, values.schema, "response_format.json_schema.schema", problem);
}

static bool read_structured_outputs(const Body *body, Query *query, Problem *problem) {
    Values values = {0};
    if (!body_read_fields(body, "structured_outputs", STRUCTURED_OUTPUTS, &values, problem))
        return false;
    return (!values.json || query_take_schema_text(query, values.json, "structured_outputs.json", problem)) &&
           (!values.json_object ||
            query_take_schema(query, NULL, "structured_outputs.json_object", problem)) &&
           (!values.regex || query_take_regex(query, values.regex, "structured_outputs.regex", problem)) &&
           (!values.choice || query_take_choices(query, values.choice, "structured_outputs.choice", problem));
}

static bool read_guides(const json_t *root, Query *query, Problem *problem) {
    json_t *schema = json_member(root, "guided_json"), *regex = json_member(root, "guided_regex"),
           *choices = json_member(root, "guided_choice");
    return (!schema || query_take_schema_text(query, schema, "guided_json", problem)) &&
           (!regex || query_take_regex(query, regex, "guided_regex", problem)) &&
           (!choices || query_take_choices(query, choices, "guided_choice", problem));
}

bool openai_read_constraint(const Body *body, Query *query, Problem *problem) {
    return read_response_format(body, query, problem) && read_structured_outputs(body, query, problem) &&
           read_guides(body->root, query, problem);
}

/* ---- Tools ---- */

static bool refuse_tool_choice(Problem *problem) {
    return problem_invalid(
        problem, "tool_choice",
        "tool_choice must be \"none\", \"auto\" or \"required\", or like {\"type\": \"function\", "
        "\"function\": {\"name\": \"f\"}}, or like {\"type\": \"allowed_tools\", "
        "\"allowed_tools\": {\"mode\": \"auto\", \"tools\": [...]}}");
}

static bool read_mode(const json_t *mode, Query *query, Problem *problem) {
    if (json_is_word(mode, "auto"))
        query->calling = WIRE__CALLING__ALLOWED;
    else if (json_is_word(mode, "required"))
        query->calling = WIRE__CALLING__REQUIRED;
    else
        return refuse_tool_choice(problem);
    return true;
}

static bool allow_function(const json_t *tool, Query *query, Problem *problem) {
    const json_t *name = json_member(json_member(tool, "function"), "name");
    return name ? query_allow_tool(query, name, "tool_choice", problem) : refuse_tool_choice(problem);
}

static bool read_allowed_tools(const json_t *allowed, Query *query, Problem *problem) {
    const json_t *tools = json_member(allowed, "tools");
    if (!json_is_array(tools) || !read_mode(json_member(allowed, "mode"), query, problem))
        return refuse_tool_choice(problem);
    for (size_t i = 0; i < json_array_size(tools); i++)
        if (!allow_function(json_array_get(tools, i), query, problem))
            return false;
    if (json_array_size(tools) > 0)
        return true;
    if (query->calling == WIRE__CALLING__REQUIRED)
        return problem_invalid(problem, "tool_choice",
                               "tool_choice requires a call, but allows no tool; list one");
    query->calling = WIRE__CALLING__FORBIDDEN;
    return true;
}

static bool read_choice(const json_t *choice, Query *query, Problem *problem) {
    if (!choice || json_is_word(choice, "none")) {
        query->calling = choice ? WIRE__CALLING__FORBIDDEN : WIRE__CALLING__ALLOWED;
        return true;
    }
    const json_t *type = json_member(choice, "type");
    if (json_is_word(type, "allowed_tools"))
        return read_allowed_tools(json_member(choice, "allowed_tools"), query, problem);
    if (!json_is_word(type, "function"))
        return read_mode(choice, query, problem);
    query->calling = WIRE__CALLING__REQUIRED;
    query->is_serial = true;
    return allow_function(choice, query, problem);
}

bool openai_read_tool_choice(const json_t *root, Query *query, Problem *problem) {
    const json_t *tools = json_member(root, "tools");
    if (tools && !json_is_array(tools))
        return problem_invalid(problem, "tools", "tools must be a list, [...]");
    if (!read_choice(json_member(root, "tool_choice"), query, problem))
        return false;
    if (json_array_size(tools) > 0)
        return true;
    if (query->calling == WIRE__CALLING__REQUIRED || query->allowed_tool_count > 0)
        return problem_invalid(problem, "tool_choice",
                               "tool_choice asks for a tool, but there are no tools; give some");
    query->calling = WIRE__CALLING__UNREAD;
    return true;
}
