/* Reads the bodies of /v1/messages and /v1/messages/count_tokens. */
#include "coordinator/http/anthropic/content.h"
#include "coordinator/http/knobs.h"
#include "text/tokenizer/fields.h"

#include <limits.h>

typedef struct {
    Knobs knobs;
    json_t *system, *messages, *tools, *stop_sequences, *output_format;
    json_t *effort, *format; /* of output_config */
    json_t *user_id;         /* of metadata */
} Values;

/* The members of a tool, or of one of the body's smaller objects. */
typedef struct {
    json_t *type, *name, *description, *input_schema, *schema;
    bool strict, disable_parallel_tool_use;
} Inner;

#define MEMBER(member, field_kind) .name = #member, .kind = (field_kind), .offset = offsetof(Values, member)
#define INNER(member, field_kind) .name = #member, .kind = (field_kind), .offset = offsetof(Inner, member)

static const Field REQUEST[] = {
    {.name = "max_tokens", .kind = FIELD_INT, .offset = offsetof(Values, knobs.max_tokens), .max = INT_MAX},
    {MEMBER(system, FIELD_JSON)},
    {MEMBER(messages, FIELD_JSON)},
    {MEMBER(tools, FIELD_LIST)},
    {MEMBER(stop_sequences, FIELD_LIST)},
    {MEMBER(output_format, FIELD_MEMBERS)}, /* the older place of output_config.format */
    {.name = "tool_choice", .kind = FIELD_OBJECT},
    {.name = "thinking", .kind = FIELD_OBJECT},
    {.name = "output_config", .kind = FIELD_OBJECT},
    {.name = "metadata", .kind = FIELD_OBJECT},
    {.name = "cache_control", .kind = FIELD_IGNORED},
    {.more = KNOB_FIELDS},
};

static const Field OUTPUT_CONFIG[] = {{MEMBER(effort, FIELD_JSON)}, {MEMBER(format, FIELD_MEMBERS)}, {0}};
static const Field METADATA[] = {{MEMBER(user_id, FIELD_STRING)}, {0}};
static const Field TYPED[] = {{INNER(type, FIELD_STRING), .is_required = true}, {0}};
static const Field FORMAT[] = {{INNER(schema, FIELD_JSON), .is_required = true}, {.more = TYPED}};

static const Field TOOL_CHOICE[] = {
    {INNER(name, FIELD_JSON)},
    {INNER(disable_parallel_tool_use, FIELD_BOOL)},
    {.more = TYPED},
};

static const Field TOOL[] = {
    {INNER(name, FIELD_STRING), .is_required = true},
    {INNER(description, FIELD_STRING)},
    {INNER(input_schema, FIELD_MEMBERS)},
    {INNER(strict, FIELD_BOOL)},
    {.name = "type", .kind = FIELD_IGNORED},
    {.name = "cache_control", .kind = FIELD_IGNORED},
    {.name = "eager_input_streaming", .kind = FIELD_IGNORED},
    {0},
};

/* ---- Tools ---- */

static bool read_tool(const Body *body, json_t *tool, Transcript *transcript, Problem *problem) {
    const json_t *type = json_member(tool, "type");
    if (json_is_string(type) && !json_is_word(type, "custom")) {
        ignored_add(body->ignored, json_string_value(type)); /* Anthropic runs it, or alone has its schema */
        return true;
    }
    Inner inner = {0};
    if (!body_read_object(body, tool, TOOL, &inner, problem))
        return false;
    transcript_add_tool(transcript, json_span(inner.name), field_span(inner.description), inner.input_schema,
                        inner.strict);
    return true;
}

static bool read_tools(const Body *body, const json_t *tools, Transcript *transcript, Problem *problem) {
    for (size_t i = 0; i < json_array_size(tools); i++)
        if (!read_tool(body, json_array_get(tools, i), transcript, problem))
            return error_context(&problem->error, "tools[%zu]", i);
    return true;
}

static bool read_tool_choice(const Body *body, bool has_tools, Query *query, Problem *problem) {
    Inner choice = {0};
    if (!body_read_fields(body, "tool_choice", TOOL_CHOICE, &choice, problem))
        return false;
    bool is_named = json_is_word(choice.type, "tool"),
         is_required = is_named || json_is_word(choice.type, "any");
    bool is_forbidden = json_is_word(choice.type, "none");
    if (choice.type && !is_required && !is_forbidden && !json_is_word(choice.type, "auto"))
        return problem_invalid(problem, "tool_choice", "tool_choice.type must be auto, any, tool or none");
    if (!has_tools)
        return !is_required ||
               problem_invalid(problem, "tool_choice",
                               "tool_choice asks for a call, but tools has none that this server "
                               "can offer; give one with an input_schema");
    query->calling = is_required    ? WIRE__CALLING__REQUIRED
                     : is_forbidden ? WIRE__CALLING__FORBIDDEN
                                    : WIRE__CALLING__ALLOWED;
    query->is_serial = is_named || choice.disable_parallel_tool_use;
    return !is_named || query_allow_tool(query, choice.name, "tool_choice.name", problem);
}

/* ---- The answer's form ---- */

/* In this API a model thinks only if it is asked to. */
static bool read_thinking(const Body *body, const json_t *effort, Query *query, Problem *problem) {
    Inner thinking = {0};
    query->thinking = THINKING_OFF;
    if (!body_read_fields(body, "thinking", TYPED, &thinking, problem) ||
        !query_take_effort(query, effort, "output_config.effort", problem))
        return false;
    if (json_is_word(thinking.type, "disabled"))
        query->thinking = THINKING_OFF;
    else if (json_is_word(thinking.type, "enabled") || json_is_word(thinking.type, "adaptive") ||
             json_is_word(thinking.type, "between_tools"))
        query->thinking = THINKING_ON;
    else if (thinking.type)
        return problem_invalid(problem, "thinking",
                               "thinking.type must be enabled, adaptive, between_tools or disabled");
    return true;
}

static bool read_format(const Body *body, json_t *format, const char *name, Query *query, Problem *problem) {
    Inner inner = {0};
    if (!format)
        return true;
    if (!body_read_object(body, format, FORMAT, &inner, problem))
        return error_context(&problem->error, "%s", name);
    if (!json_is_word(inner.type, "json_schema"))
        return problem_invalid(problem, name, "%s.type must be json_schema", name);
    return query_take_schema(query, inner.schema, name, problem);
}

bool anthropic_read(const Body *body, Query *query, Problem *problem) {
    Values values = {.knobs = DEFAULT_KNOBS};
    if (!body_read_fields(body, NULL, REQUEST, &values, problem) ||
        !body_read_fields(body, "output_config", OUTPUT_CONFIG, &values, problem) ||
        !body_read_fields(body, "metadata", METADATA, &values, problem) ||
        !knobs_apply(&values.knobs, body, query, problem) ||
        !read_thinking(body, values.effort, query, problem) ||
        !read_format(body, values.format, "output_config.format", query, problem) ||
        !read_format(body, values.output_format, "output_format", query, problem))
        return false;
    if (!query_take_stops(query, values.stop_sequences, problem))
        return error_context(&problem->error, "stop_sequences");
    query_take_user(query, values.user_id);

    Transcript transcript;
    transcript_init(&transcript);
    bool ok = read_tools(body, values.tools, &transcript, problem) &&
              read_tool_choice(body, json_array_size(transcript.tools) > 0, query, problem) &&
              anthropic_read_content(body, values.system, values.messages, &transcript, problem) &&
              transcript_finish(&transcript, values.knobs.chat_template_kwargs, true, query, problem);
    transcript_free(&transcript);
    return ok;
}
