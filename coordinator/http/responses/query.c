/* Reads the bodies of /v1/responses. */
#include "coordinator/http/knobs.h"
#include "coordinator/http/responses/input.h"
#include "text/tokenizer/fields.h"

#include <limits.h>
#include <stdlib.h>

typedef struct {
    Knobs knobs;
    json_t *instructions, *input, *tools, *tool_choice, *include, *user, *safety_identifier;
    bool parallel_tool_calls, store;
    json_t *effort;        /* of reasoning */
    json_t *format;        /* of text */
    json_t *type, *schema; /* of that format */
} Values;

#define MEMBER(member, field_kind) .name = #member, .kind = (field_kind), .offset = offsetof(Values, member)

static const Field REQUEST[] = {
    {.name = "max_output_tokens",
     .kind = FIELD_INT,
     .offset = offsetof(Values, knobs.max_tokens),
     .max = INT_MAX},
    {MEMBER(instructions, FIELD_STRING)},
    {MEMBER(input, FIELD_JSON)},
    {MEMBER(tools, FIELD_LIST)},
    {MEMBER(tool_choice, FIELD_JSON)},
    {MEMBER(parallel_tool_calls, FIELD_BOOL)},
    {MEMBER(store, FIELD_BOOL)},
    {MEMBER(include, FIELD_LIST)},
    {MEMBER(user, FIELD_STRING)},
    {MEMBER(safety_identifier, FIELD_STRING)},
    {.name = "reasoning", .kind = FIELD_OBJECT},
    {.name = "text", .kind = FIELD_OBJECT},
    {.name = "metadata", .kind = FIELD_IGNORED},
    {.name = "prompt_cache_key", .kind = FIELD_IGNORED},
    {.name = "prompt_cache_options", .kind = FIELD_IGNORED},
    {.name = "prompt_cache_retention", .kind = FIELD_IGNORED},
    {.name = "background", .kind = FIELD_UNBUILT, .neutral = "false"},
    {.more = KNOB_FIELDS},
};

static const Field REASONING[] = {{MEMBER(effort, FIELD_JSON)}, {0}};
static const Field TEXT[] = {{MEMBER(format, FIELD_MEMBERS)}, {0}};

static const Field FORMAT[] = {
    {MEMBER(type, FIELD_STRING), .is_required = true},
    {MEMBER(schema, FIELD_JSON)},
    {.name = "name", .kind = FIELD_IGNORED},
    {.name = "strict", .kind = FIELD_IGNORED}, /* a schema is always enforced */
    {0},
};

/* To pass over one of these would be to answer without a part of the conversation. */
static bool refuse_state(const json_t *root, Problem *problem) {
    static const char *const NAMES[] = {"previous_response_id", "conversation", "prompt"};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        if (json_member(root, NAMES[i]))
            return problem_invalid(
                problem, NAMES[i],
                "%s is not built, as this server stores nothing; send the whole conversation in input",
                NAMES[i]);
    return true;
}

static bool read_format(const Body *body, Values *values, Query *query, Problem *problem) {
    static const char NAME[] = "text.format";
    if (values->format && !body_read_object(body, values->format, FORMAT, values, problem))
        return error_context(&problem->error, "%s", NAME);
    if (!values->format || json_is_word(values->type, "text"))
        return true;
    if (json_is_word(values->type, "json_object"))
        return query_take_schema(query, NULL, NAME, problem);
    if (json_is_word(values->type, "json_schema") && values->schema)
        return query_take_schema(query, values->schema, NAME, problem);
    return problem_invalid(
        problem, NAME, "%s must be of type text or json_object, or of type json_schema with a schema", NAME);
}

/* A response repeats much of its request, and clients read some of that, such as the format of its text. */
static bool note_repeated(const ResponseReader *reader) {
    static const char DEFAULTS[] =
        "{\"instructions\": null, \"max_output_tokens\": null, \"metadata\": {}, \"parallel_tool_calls\": "
        "true, "
        "\"reasoning\": null, \"temperature\": null, \"text\": {\"format\": {\"type\": \"text\"}}, "
        "\"tool_choice\": \"auto\", \"top_p\": null}";
    json_t *members = json_loads(DEFAULTS, 0, NULL);
    bool ok = members != NULL;
    const char *key;
    const json_t *value;
    json_object_foreach(members, key, value) {
        json_t *given = json_member(reader->body->root, key);
        ok = ok && (!given || json_object_set(members, key, given) == 0);
    }
    ok = ok && json_object_set(members, "tools", reader->offered) == 0;
    /* In ASCII, since clients also end a line at some other characters. */
    char *text = ok ? json_dumps(members, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_EMBED) : NULL;
    json_decref(members);
    reader->query->notes.repeated = (Bytes){text, text ? strlen(text) : 0};
    return text || problem_no_memory(reader->problem);
}

static bool read_conversation(const Body *body, const Values *values, Query *query, Problem *problem) {
    ResponseReader reader = {.body = body, .query = query, .problem = problem, .offered = json_array()};
    transcript_init(&reader.transcript);
    transcript_add_text(&reader.transcript, SPEAKER_SYSTEM, field_span(values->instructions));
    bool ok =
        responses_read_tools(&reader, values->tools) && responses_read_input(&reader, values->input) &&
        responses_read_tool_choice(&reader, values->tool_choice) &&
        transcript_finish(&reader.transcript, values->knobs.chat_template_kwargs, false, query, problem) &&
        note_repeated(&reader);
    transcript_free(&reader.transcript);
    json_decref(reader.offered);
    return ok;
}

bool responses_read(const Body *body, Query *query, Problem *problem) {
    Values values = {.knobs = DEFAULT_KNOBS, .parallel_tool_calls = true};
    if (!refuse_state(body->root, problem) || !body_read_fields(body, NULL, REQUEST, &values, problem) ||
        !body_read_fields(body, "reasoning", REASONING, &values, problem) ||
        !body_read_fields(body, "text", TEXT, &values, problem) ||
        !knobs_apply(&values.knobs, body, query, problem) ||
        !query_take_effort(query, values.effort, "reasoning.effort", problem) ||
        !read_format(body, &values, query, problem))
        return false;
    if (values.store)
        ignored_add(body->ignored, "store");
    if (json_array_size(values.include) > 0)
        ignored_add(body->ignored, "include");
    query_take_user(query, values.user);
    query_take_user(query, values.safety_identifier);
    query->is_serial = !values.parallel_tool_calls;
    return read_conversation(body, &values, query, problem);
}
