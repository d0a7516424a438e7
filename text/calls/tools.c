#include "text/calls/tools.h"

#include "text/grammar/schema/pointer.h"
#include "text/quote.h"
#include "text/template/characters.h"
#include "text/tokenizer/fields.h"

#include <stdlib.h>

#define TOOL_EXAMPLE "{\"type\": \"function\", \"function\": {\"name\": \"f\", \"parameters\": {...}}}"

/* References may branch and go round in circles, so the search for one argument's types is bounded. */
enum { MOST_VISITS = 128, ITEMS_PER_VISIT = 32, BYTES_PER_KEY = 128, LONGEST_REFERENCE = 512 };

static const char *const BRANCHES[] = {"anyOf", "oneOf", "allOf"};

json_t *tools_function(json_t *entry) {
    json_t *function = json_member(entry, "function");
    return json_is_object(function) ? function : entry;
}

/* ---- Types ---- */

static const json_t *follow(const json_t *root, const json_t *schema) {
    char decoded[LONGEST_REFERENCE], room[LONGEST_REFERENCE];
    Span reference = field_span(json_member(schema, "$ref"));
    bool is_pointer = span_is(reference, "#") || span_starts_with(reference, span_of("#/"));
    if (!is_pointer || reference.size > LONGEST_REFERENCE)
        return NULL;
    return pointer_follow(root, pointer_decode(span_from(reference, 1), decoded), room);
}

static unsigned type_named(const json_t *name) {
    static const char *const NAMES[] = {"string", "number", "boolean", "null", "array", "object"};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        if (span_is(field_span(name), NAMES[i]))
            return 1u << i;
    return span_is(field_span(name), "integer") ? MAY_BE_NUMBER : MAY_BE_ANYTHING;
}

static unsigned type_of_value(const json_t *value) {
    static const unsigned TYPES[] = {
        [JSON_OBJECT] = MAY_BE_OBJECT,  [JSON_ARRAY] = MAY_BE_ARRAY, [JSON_STRING] = MAY_BE_STRING,
        [JSON_INTEGER] = MAY_BE_NUMBER, [JSON_REAL] = MAY_BE_NUMBER, [JSON_TRUE] = MAY_BE_BOOLEAN,
        [JSON_FALSE] = MAY_BE_BOOLEAN,  [JSON_NULL] = MAY_BE_NULL};
    return TYPES[json_typeof(value)];
}

/* The types of a list's items together. With no list, nothing is ruled out. */
static unsigned join_types(const json_t *list, unsigned (*type_of)(const json_t *)) {
    unsigned types = 0;
    for (size_t i = 0; i < json_array_size(list); i++)
        types |= type_of(json_array_get(list, i));
    return types ? types : MAY_BE_ANYTHING;
}

static unsigned find_types(const json_t *root, const json_t *schema, int *visits) {
    if (!json_is_object(schema) || --*visits < 0)
        return MAY_BE_ANYTHING;
    const json_t *type = json_member(schema, "type"), *constant = json_object_get(schema, "const");
    const json_t *choices = json_member(schema, "enum");
    *visits -= (int)((json_array_size(type) + json_array_size(choices)) / ITEMS_PER_VISIT);
    if (*visits < 0)
        return type_named(type);
    unsigned types = json_is_array(type) ? join_types(type, type_named) : type_named(type);
    types &= constant ? type_of_value(constant) : join_types(choices, type_of_value);
    types &= find_types(root, follow(root, schema), visits);
    for (size_t kind = 0; kind < COUNT_OF(BRANCHES); kind++) {
        const json_t *branches = json_member(schema, BRANCHES[kind]);
        unsigned any = 0, all = MAY_BE_ANYTHING;
        for (size_t i = 0; i < json_array_size(branches) && *visits >= 0; i++) {
            unsigned branch = find_types(root, json_array_get(branches, i), visits);
            any |= branch;
            all &= branch;
        }
        if (any)
            types &= strcmp(BRANCHES[kind], "allOf") == 0 ? all : any;
    }
    /* That keyword is OpenAPI's, whose schemas name no draft. */
    bool is_nullable = json_is_true(json_member(schema, "nullable")) && !json_member(root, "$schema");
    return types | (is_nullable ? MAY_BE_NULL : 0);
}

/* `seen` holds the schemas whose properties are noted already. */
typedef struct {
    const json_t *root, *seen[MOST_VISITS];
    size_t seen_count;
    json_t *types;
} KeySearch;

static bool note_keys(KeySearch *search, const json_t *schema, Error *err) {
    bool is_new = json_is_object(schema) && search->seen_count < MOST_VISITS;
    for (size_t i = 0; is_new && i < search->seen_count; i++)
        is_new = search->seen[i] != schema;
    if (!is_new)
        return true;
    search->seen[search->seen_count++] = schema;
    const char *key;
    const json_t *property;
    json_object_foreach(json_member(schema, "properties"), key, property) {
        json_int_t types = find_types(search->root, property, &(int){MOST_VISITS});
        if (!field_set(search->types, key,
                       json_integer(types | json_integer_value(json_object_get(search->types, key))), err))
            return false;
    }
    for (size_t kind = 0; kind < COUNT_OF(BRANCHES); kind++) {
        const json_t *branches = json_member(schema, BRANCHES[kind]);
        for (size_t i = 0; i < json_array_size(branches); i++)
            if (!note_keys(search, json_array_get(branches, i), err))
                return false;
    }
    return note_keys(search, follow(search->root, schema), err);
}

unsigned tools_argument_types(const Tool *tool, Span key) {
    json_int_t types = json_integer_value(json_object_getn(tool->types, key.data, key.size));
    return types ? (unsigned)types : MAY_BE_ANYTHING;
}

/* ---- Reading ---- */

static bool check_name(Span name, Error *err) {
    if (name.size == 0 || name.size > CALLS_MAX_NAME_BYTES)
        return error_input(err, "it must have a name of 1 to %d bytes, as in " TOOL_EXAMPLE,
                           CALLS_MAX_NAME_BYTES);
    for (size_t i = 0; i < name.size; i++)
        if ((unsigned char)name.data[i] <= ' ' || strchr("\"\\<>", name.data[i]))
            return error_input(err,
                               "its name has white space or one of \" \\ < >. Use letters, digits, _ and -");
    return true;
}

/* Arguments are an object, whether or not the schema says so. */
static json_t *object_schema(json_t *parameters) {
    if (!parameters)
        return json_pack("{ss s{} sb}", "type", "object", "properties", "additionalProperties", false);
    json_t *schema = json_copy(parameters);
    if (json_object_set_new(schema, "type", json_string("object")) == 0)
        return schema;
    json_decref(schema);
    return NULL;
}

static bool is_allowed(const TurnWishes *wishes, Span name) {
    for (size_t i = 0; i < wishes->allowed_count; i++)
        if (span_equals(wishes->allowed[i], name))
            return true;
    return wishes->allowed_count == 0;
}

static bool check_tool(json_t *entry, json_t *names, bool *is_strict, Error *err) {
    const json_t *function = tools_function(entry), *type = json_member(entry, "type");
    const json_t *parameters = json_member(function, "parameters");
    Span name = field_span(json_member(function, "name"));
    if (type && !span_is(field_span(type), "function"))
        return error_input(err, "its \"type\" must be \"function\", as in " TOOL_EXAMPLE);
    if (!check_name(name, err) || !field_flag(function, "strict", is_strict, err))
        return false;
    if (parameters &&
        !(json_is_object(parameters) && (join_types(json_member(parameters, "type"), type_named) &
                                         type_named(json_member(parameters, "type")) & MAY_BE_OBJECT)))
        return error_input(err, "its \"parameters\" must be a JSON Schema of the type \"object\"");
    if (json_object_get(names, name.data))
        return error_input(err, "an earlier tool has the same name. Give each its own");
    return field_set(names, name.data, json_true(), err);
}

static bool read_tool(json_t *function, bool holds_schema, bool needs_types, Tool *tool, Error *err) {
    json_t *parameters = json_member(function, "parameters");
    Span name = field_span(json_member(function, "name"));
    tool->name = (Span){strdup(name.data), name.size};
    tool->schema = holds_schema ? object_schema(parameters) : NULL;
    tool->types = needs_types ? json_object() : NULL;
    if (!tool->name.data || (holds_schema && !tool->schema) || (needs_types && !tool->types))
        return error_no_memory(err);
    return !needs_types || note_keys(&(KeySearch){.root = parameters, .types = tool->types}, parameters, err);
}

static int compare_tools(const void *one, const void *other) {
    const Tool *a = one, *b = other;
    if (a->name.size != b->name.size)
        return a->name.size > b->name.size ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

static bool read_all(const json_t *list, const TurnWishes *wishes, bool needs_types, json_t *names,
                     ToolSet *out, Error *err) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *entry = json_array_get(list, i), *function = tools_function(entry);
        bool is_strict = false;
        if (!check_tool(entry, names, &is_strict, err))
            return error_context(err, "tools[%zu]", i);
        if (!is_allowed(wishes, field_span(json_member(function, "name"))))
            continue;
        Tool *tool = &out->tools[out->count++];
        *tool = (Tool){.index = i, .is_strict = is_strict};
        if (!read_tool(function, is_strict || wishes->mode == CALLS_REQUIRED, needs_types, tool, err))
            return false;
        out->bytes += sizeof *tool + tool->name.size + BYTES_PER_KEY * json_object_size(tool->types);
    }
    for (size_t i = 0; i < wishes->allowed_count; i++)
        if (!json_object_getn(names, wishes->allowed[i].data, wishes->allowed[i].size))
            return error_input(err,
                               "\"tool_choice\" names %s, which is not among the \"tools\". Add it there",
                               span_quote(wishes->allowed[i]).text);
    qsort(out->tools, out->count, sizeof *out->tools, compare_tools);
    return true;
}

bool tools_read(const json_t *list, const TurnWishes *wishes, bool needs_types, ToolSet *out, Error *err) {
    size_t count = json_array_size(list);
    if (MAX(count, wishes->allowed_count) > CALLS_MAX_TOOLS)
        return error_input(err, "there are %zu tools. Send at most %d", MAX(count, wishes->allowed_count),
                           CALLS_MAX_TOOLS);
    out->tools = calloc(count + 1, sizeof *out->tools);
    json_t *names = json_object();
    bool ok =
        out->tools && names ? read_all(list, wishes, needs_types, names, out, err) : error_no_memory(err);
    json_decref(names);
    return ok;
}

void tools_drop_schema(Tool *tool) {
    json_decref(tool->schema);
    tool->schema = NULL;
}

void tools_free(ToolSet *set) {
    for (size_t i = 0; i < set->count; i++) {
        free((char *)set->tools[i].name.data);
        json_decref(set->tools[i].schema);
        json_decref(set->tools[i].types);
    }
    free(set->tools);
}
