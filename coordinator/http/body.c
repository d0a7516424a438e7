#include "coordinator/http/body.h"

#include "common/settings/option.h"
#include "coordinator/http/limits.h"
#include "text/quote.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

bool body_parse(Span text, Body *out, Problem *problem) {
    *out = (Body){.text = text};
    if (text.size == 0)
        return problem_invalid(problem, NULL, "the body is empty; send a JSON object");
    Error err;
    JsonRules rules = {.extras = JSON_HUGE_INTEGERS,
                       .most_values = text.size,
                       .most_depth = HTTP_MAX_DEPTH,
                       .most_containers = HTTP_MAX_CONTAINERS};
    json_t *root = json_parse_within(text.data, text.size, "the body", &rules, &err);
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

/* An object of the body: its member `name`, or for NULL the body itself. */
typedef struct {
    const Body *body;
    const char *name;
} Place;

/* The tree has a number of 2^63 or more only as a real, so its digits are read from the text. */
static bool read_large_seed(Place place, const char *key, uint64_t *out) {
    Error err;
    Bytes text = {(char *)place.body->text.data, place.body->text.size};
    if ((place.name && !json_find_text(text, place.name, &text, &err)) ||
        !json_find_text(text, key, &text, &err))
        return false;
    char *end;
    errno = 0;
    *out = strtoull(text.data, &end, 10);
    return errno == 0 && end == text.data + text.size;
}

static bool read_seed(Place place, const Field *field, const json_t *value, OptionalUint64 *out,
                      Problem *problem) {
    double real = json_real_value(value);
    bool is_exact = json_is_real(value) && real == floor(real) && fabs(real) < 0x1p53; /* pandas writes 7.0 */
    json_int_t whole = is_exact ? (json_int_t)real : json_integer_value(value);
    *out = (OptionalUint64){true, (uint64_t)whole};
    if (is_exact || json_is_integer(value)
            ? whole >= 0 || field->min < 0
            : real >= 0x1p63 && read_large_seed(place, field->name, &out->value))
        return true;
    return problem_invalid(problem, field->name, "%s must be a whole number from %s to 2^64 - 1", field->name,
                           field->min < 0 ? "-2^63" : "0");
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

static bool read_typed(const Field *field, json_t *value, json_type type, const char *noun, json_t **out,
                       Problem *problem) {
    *out = value;
    return json_typeof(value) == type ||
           problem_invalid(problem, field->name, "%s must be %s", field->name, noun);
}

static bool read_field(Place place, const Field *field, json_t *value, void *out, Problem *problem) {
    switch (field->kind) {
    case FIELD_BOOL:
        *(bool *)out = json_is_true(value);
        return json_is_boolean(value) ||
               problem_invalid(problem, field->name, "%s must be true or false", field->name);
    case FIELD_INT:
    case FIELD_FLOAT: return read_number(field, value, out, problem);
    case FIELD_SEED: return read_seed(place, field, value, out, problem);
    case FIELD_JSON: *(json_t **)out = value; break;
    case FIELD_STRING: return read_typed(field, value, JSON_STRING, "a string", out, problem);
    case FIELD_LIST: return read_typed(field, value, JSON_ARRAY, "a list", out, problem);
    case FIELD_MEMBERS: return read_typed(field, value, JSON_OBJECT, "an object", out, problem);
    case FIELD_OBJECT:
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

bool body_read_fields(const Body *body, const char *name, const Field *table, void *values,
                      Problem *problem) {
    json_t *object = name ? json_member(body->root, name) : body->root;
    if (object && !json_is_object(object))
        return problem_invalid(problem, name, "%s must be an object", name ? name : "the body");
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value) {
        if (json_is_null(value))
            continue;
        const Field *field = table;
        while (field && strcmp(field->name, key) != 0)
            field = next_field(field);
        if (!field && !body->ignored)
            return refuse_member(table, key, problem);
        if (!field)
            ignored_add(body->ignored, key);
        else if (!read_field((Place){body, name}, field, value, (char *)values + field->offset, problem))
            return false;
    }
    for (const Field *field = table; object && field; field = next_field(field))
        if (field->is_required && !json_member(object, field->name))
            return problem_invalid(problem, field->name, "%s%s%s is missing", name ? name : "",
                                   name ? "." : "", field->name);
    return true;
}

bool body_read_object(const Body *body, json_t *object, const Field *table, void *values, Problem *problem) {
    if (!json_is_object(object))
        return problem_invalid(problem, NULL, "it must be an object, {...}");
    return body_read_fields(&(Body){.root = object, .ignored = body->ignored}, NULL, table, values, problem);
}
