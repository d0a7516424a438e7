#include "coordinator/http/body.h"

#include "common/option.h"
#include "coordinator/http/limits.h"

#include <ctype.h>
#include <math.h>

/* ---- The text ---- */

/* The index after the string that opens at `at`. */
static size_t skip_string(Span text, size_t at) {
    for (at++; at < text.size && text.data[at] != '"'; at++)
        at += text.data[at] == '\\';
    return MIN(at + 1, text.size);
}

/* The whole number after a key's colon, or 0 if there is none that fits 64 bits. */
static uint64_t read_unsigned(Span text, size_t at) {
    while (at < text.size && (isspace((unsigned char)text.data[at]) || text.data[at] == ':'))
        at++;
    uint64_t value = 0;
    for (; at < text.size && isdigit((unsigned char)text.data[at]); at++)
        if (__builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, text.data[at] - '0', &value))
            return 0;
    return value;
}

static bool survey(Span text, Body *body, Problem *problem) {
    int depth = 0, containers = 0, seed_depth = HTTP_MAX_DEPTH;
    for (size_t at = 0; at < text.size;) {
        char byte = text.data[at];
        size_t end = byte == '"' ? skip_string(text, at) : at + 1;
        if (byte == '"' && depth <= seed_depth &&
            span_equals(span_slice(text, at, end), span_of("\"seed\""))) {
            uint64_t seed = read_unsigned(text, end);
            if (seed > INT64_MAX) {
                body->large_seed = seed;
                seed_depth = depth; /* the outermost counts */
            }
        }
        bool opens = byte == '[' || byte == '{';
        depth += opens - (byte == ']' || byte == '}');
        containers += opens;
        if (depth > HTTP_MAX_DEPTH)
            return problem_invalid(problem, NULL, "the body nests deeper than the limit of %d",
                                   HTTP_MAX_DEPTH);
        if (containers > HTTP_MAX_CONTAINERS)
            return problem_invalid(problem, NULL, "the body has more than the limit of %d lists and objects",
                                   HTTP_MAX_CONTAINERS);
        at = end;
    }
    return true;
}

bool body_parse(Span text, Body *out, Problem *problem) {
    *out = (Body){0};
    if (text.size == 0)
        return problem_invalid(problem, NULL, "the body is empty; send a JSON object");
    if (!survey(text, out, problem))
        return false;
    Error err;
    json_t *root = json_parse(text.data, text.size, "the body", &err);
    if (!root)
        return problem_invalid(problem, NULL, "%s", err.message);
    if (!json_is_object(root)) {
        json_decref(root);
        return problem_invalid(problem, NULL, "the body must be a JSON object, {...}");
    }
    out->root = root;
    return true;
}

/* ---- Members ---- */

static bool read_number(const Field *field, const json_t *value, void *out, Problem *problem) {
    bool is_int = field->kind == FIELD_INT;
    double number = json_number_value(value);
    if (!json_is_number(value) || number < field->min || number > field->max ||
        (is_int && number != trunc(number)))
        return problem_invalid(problem, field->name, "%s must be a %snumber from %.10g to %.10g", field->name,
                               is_int ? "whole " : "", field->min, field->max);
    if (is_int)
        *(int *)out = (int)number;
    else
        *(float *)out = (float)number;
    return true;
}

static bool read_seed(const Body *body, const Field *field, const json_t *value, OptionalUint64 *out,
                      Problem *problem) {
    if (json_is_integer(value) && (json_integer_value(value) >= 0 || field->min < 0))
        *out = (OptionalUint64){true, (uint64_t)json_integer_value(value)};
    else if (body->large_seed && json_real_value(value) == (double)body->large_seed)
        *out = (OptionalUint64){true, body->large_seed};
    else
        return problem_invalid(problem, field->name, "%s must be a whole number from %s to 2^64 - 1",
                               field->name, field->min < 0 ? "-2^63" : "0");
    return true;
}

static bool check_neutral(const Field *field, const json_t *value, Problem *problem) {
    json_t *neutral = field->neutral ? json_loads(field->neutral, JSON_DECODE_ANY, NULL) : NULL;
    bool same = json_is_number(neutral) && json_is_number(value)
                    ? json_number_value(neutral) == json_number_value(value)
                    : json_equal(neutral, value);
    json_decref(neutral);
    return same || problem_invalid(problem, field->name, "%s is not built in this server; leave it out%s%s",
                                   field->name, field->neutral ? ", or give " : "",
                                   field->neutral ? field->neutral : "");
}

static bool read_field(const Body *body, const Field *field, json_t *value, void *out, Problem *problem) {
    switch (field->kind) {
    case FIELD_BOOL:
        *(bool *)out = json_is_true(value);
        return json_is_boolean(value) ||
               problem_invalid(problem, field->name, "%s must be true or false", field->name);
    case FIELD_INT:
    case FIELD_FLOAT: return read_number(field, value, out, problem);
    case FIELD_SEED: return read_seed(body, field, value, out, problem);
    case FIELD_JSON: *(json_t **)out = value; break;
    case FIELD_IGNORED: break;
    case FIELD_UNBUILT: return check_neutral(field, value, problem);
    }
    return true;
}

static const Field *next_field(const Field *field) {
    return field[1].name ? field + 1 : field[1].more;
}

static bool refuse_member(const Field *table, const char *key, Problem *problem) {
    Suggestion suggestion = {.name = key, .length = strlen(key)};
    for (const Field *field = table; field; field = next_field(field))
        if (field->kind != FIELD_UNBUILT)
            suggestion_offer(&suggestion, field->name);
    Quoted shown = span_quote(span_of(key));
    if (suggestion.nearest)
        return problem_invalid(problem, NULL, "unknown parameter %s. Did you mean %s?", shown.text,
                               suggestion.nearest);
    return problem_invalid(problem, NULL, "unknown parameter %s; leave it out", shown.text);
}

bool body_read_fields(const Body *body, json_t *object, const Field *table, void *values, Problem *problem) {
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value) {
        if (json_is_null(value))
            continue;
        const Field *field = table;
        while (field && strcmp(field->name, key) != 0)
            field = next_field(field);
        if (!field)
            return refuse_member(table, key, problem);
        if (!read_field(body, field, value, (char *)values + field->offset, problem))
            return false;
    }
    return true;
}
