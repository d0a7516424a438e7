#include "text/grammar/schema/read_kinds.h"

#include "text/grammar/schema/arrays.h"
#include "text/grammar/schema/numbers.h"
#include "text/grammar/schema/objects.h"
#include "text/grammar/schema/strings.h"

#define KIND(kind) (1u << (kind))
#define INTEGERS KIND(SHAPE_KINDS)
#define ALL_KINDS (INTEGERS - 1)

static unsigned kinds_named(const Keywords *keywords, const json_t *name) {
    static const struct {
        const char *name;
        unsigned kinds;
    } TYPES[] = {
        {"string", KIND(SHAPE_STRING)},
        {"object", KIND(SHAPE_OBJECT)},
        {"array", KIND(SHAPE_ARRAY)},
        {"integer", INTEGERS},
        {"number", KIND(SHAPE_NUMBER)},
        {"null", KIND(SHAPE_NULL)},
        {"boolean", KIND(SHAPE_FALSE) | KIND(SHAPE_TRUE)},
    };
    for (size_t i = 0; json_is_string(name) && i < COUNT_OF(TYPES); i++)
        if (span_equals(json_span(name), span_of(TYPES[i].name)))
            return TYPES[i].kinds;
    keyword_refuse(keywords, KEYWORD_TYPE,
                   "must name only string, object, array, integer, number, boolean and null");
    return 0;
}

static unsigned read_type(const Keywords *keywords) {
    const json_t *type = keywords->values[KEYWORD_TYPE];
    unsigned kinds = !type ? ALL_KINDS : json_is_array(type) ? 0 : kinds_named(keywords, type);
    for (size_t i = 0; i < json_array_size(type) && schemas_spend(keywords->schemas, 1); i++)
        kinds |= kinds_named(keywords, json_array_get(type, i));
    return kinds;
}

/* `inward` is 1 for the lower bound and -1 for the upper. */
static void read_bound(const Keywords *keywords, SchemaKeyword inclusive, SchemaKeyword exclusive, int inward,
                       NumberBound *bound) {
    const json_t *value = keyword_typed(keywords, inclusive, JSON_REAL);
    if (value)
        *bound = (NumberBound){number_of_json(value), json_is_true(keywords->values[exclusive])};
    if (json_is_boolean(keywords->values[exclusive]) ||
        !(value = keyword_typed(keywords, exclusive, JSON_REAL)))
        return;
    StoredNumber at = number_of_json(value);
    if (number_value(at) * inward >= number_value(bound->at) * inward)
        *bound = (NumberBound){at, true};
}

static const NumberShape *read_number(const Keywords *keywords, bool is_integer) {
    NumberShape shape = ANY_NUMBER;
    shape.is_integer = is_integer;
    read_bound(keywords, KEYWORD_MINIMUM, KEYWORD_EXCLUSIVE_MINIMUM, 1, &shape.low);
    read_bound(keywords, KEYWORD_MAXIMUM, KEYWORD_EXCLUSIVE_MAXIMUM, -1, &shape.high);
    const json_t *step = keyword_typed(keywords, KEYWORD_MULTIPLE_OF, JSON_REAL);
    Multiple multiple;
    if (step && !multiple_of_json(step, keywords->json, &multiple)) {
        keyword_refuse(keywords, KEYWORD_MULTIPLE_OF, "must be above 0, with at most 18 digits");
    } else if (step && !(is_integer && multiple.factor == 1 && multiple.power <= 0)) {
        shape.multiples = schemas_copy(keywords->schemas, &multiple);
        shape.multiple_count = 1;
    }
    bool is_limited = is_integer || step || isfinite(shape.low.at.rounded) || isfinite(shape.high.at.rounded);
    return is_limited ? schemas_copy(keywords->schemas, &shape) : NULL;
}

static const StringShape *read_string(const Keywords *keywords) {
    Schemas *schemas = keywords->schemas;
    StringShape shape = {.least = keyword_least(keywords, KEYWORD_MIN_LENGTH),
                         .most = keyword_most(keywords, KEYWORD_MAX_LENGTH)};
    StringTest tests[2];
    const json_t *pattern = keyword_typed(keywords, KEYWORD_PATTERN, JSON_STRING),
                 *name = keywords->values[KEYWORD_FORMAT];
    const StringFormat *format = json_is_string(name) ? string_format_find(json_span(name)) : NULL;
    if (pattern)
        tests[shape.test_count++] =
            string_test_pattern(schemas, json_span(pattern), keywords->json, "pattern");
    if (format)
        tests[shape.test_count++] = (StringTest){.format = format};
    if (shape.test_count == 0 && shape.least == 0 && shape.most == TERM_NO_LIMIT)
        return NULL;
    shape.tests = schemas_join(schemas, tests, shape.test_count, NULL, 0, sizeof *tests);
    return schemas_copy(schemas, &shape);
}

static const JsonArrayShape *read_array(const Keywords *keywords) {
    Schemas *schemas = keywords->schemas;
    bool is_old_tuple = json_is_array(keywords->values[KEYWORD_ITEMS]);
    if (is_old_tuple && keywords->values[KEYWORD_PREFIX_ITEMS])
        keyword_refuse(keywords, KEYWORD_ITEMS, "must not be a list beside \"prefixItems\"");
    SchemaKeyword listing = is_old_tuple ? KEYWORD_ITEMS : KEYWORD_PREFIX_ITEMS;
    const json_t *list = keyword_typed(keywords, listing, JSON_ARRAY);
    JsonArrayShape shape = {
        .rest = keyword_schema(keywords, is_old_tuple ? KEYWORD_ADDITIONAL_ITEMS : KEYWORD_ITEMS),
        .prefix_count = json_array_size(list),
        .least = keyword_least(keywords, KEYWORD_MIN_ITEMS),
        .most = keyword_most(keywords, KEYWORD_MAX_ITEMS),
        .unique =
            json_is_true(keyword_typed(keywords, KEYWORD_UNIQUE_ITEMS, JSON_TRUE)) ? keywords->json : NULL,
    };
    if (keywords->values[KEYWORD_CONTAINS]) {
        ItemTally tally = {
            .schema = keyword_schema(keywords, KEYWORD_CONTAINS),
            .least =
                keywords->values[KEYWORD_MIN_CONTAINS] ? keyword_least(keywords, KEYWORD_MIN_CONTAINS) : 1,
            .most = keyword_most(keywords, KEYWORD_MAX_CONTAINS),
        };
        shape.tallies = schemas_copy(schemas, &tally);
        shape.tally_count = 1;
    }
    if (!list && shape.rest == schemas->anything && shape.least == 0 && shape.most == TERM_NO_LIMIT &&
        !shape.unique && !shape.tallies)
        return NULL;
    Schema **prefix = schemas_take(schemas, shape.prefix_count, sizeof(Schema *));
    for (size_t i = 0; prefix && i < shape.prefix_count; i++)
        prefix[i] = keyword_part(keywords, listing, json_array_get(list, i));
    shape.prefix = prefix;
    return schemas_copy(schemas, &shape);
}

static const ObjectShape *having(const Keywords *keywords, SchemaKeyword keyword, const json_t *names) {
    Schemas *schemas = keywords->schemas;
    size_t count = json_array_size(names);
    SchemaProperty *properties = schemas_take(schemas, count, sizeof *properties);
    ObjectShape shape = {.properties = properties, .most = TERM_NO_LIMIT};
    json_t *seen = json_object();
    for (size_t i = 0; properties && i < count && schemas_spend(schemas, 4); i++) {
        const json_t *name = json_array_get(names, i);
        if (!json_is_string(name)) {
            keyword_refuse(keywords, keyword, "must list only strings");
        } else if (!json_object_getn(seen, json_string_value(name), json_string_length(name))) {
            properties[shape.property_count++] =
                (SchemaProperty){json_span(name), schemas->anything, .is_required = true};
            if (json_object_setn_nocheck(seen, json_string_value(name), json_string_length(name),
                                         json_true()) != 0)
                schemas_lack_memory(schemas);
        }
    }
    json_decref(seen);
    return objects_keep(schemas, shape);
}

Shapes read_required(const Keywords *keywords, SchemaKeyword keyword, const json_t *names) {
    Shapes shapes = {0};
    shapes_add(keywords->schemas, &shapes, (Shape){SHAPE_OBJECT, .object = having(keywords, keyword, names)});
    return shapes;
}

/* The rules that hold for listed properties too. `*unmatched` gets the keys that no pattern matches. */
static ObjectShape read_key_rules(const Keywords *keywords, Schema **unmatched) {
    Schemas *schemas = keywords->schemas;
    const json_t *patterns = keyword_typed(keywords, KEYWORD_PATTERN_PROPERTIES, JSON_OBJECT), *value;
    MemberRule *rules = schemas_take(schemas, json_object_size(patterns) + 1, sizeof *rules);
    StringTest *misses = schemas_take(schemas, json_object_size(patterns), sizeof *misses);
    ObjectShape shape = {.rules = rules, .most = TERM_NO_LIMIT};
    StringShape missing_all = {.most = TERM_NO_LIMIT, .tests = misses};
    *unmatched = schemas->anything;
    if (!rules || !misses)
        return shape;
    Span pattern;
    json_object_keylen_foreach((json_t *)patterns, pattern.data, pattern.size, value) {
        StringTest test = string_test_pattern(schemas, pattern, keywords->json, "patternProperties");
        MemberRule rule = {
            schema_of_shape(schemas, (Shape){SHAPE_STRING, .string = strings_passing(schemas, test)}),
            keyword_part(keywords, KEYWORD_PATTERN_PROPERTIES, value)};
        if (rule.value != schemas->anything)
            rules[shape.rule_count++] = rule;
        test.is_negated = true;
        misses[missing_all.test_count++] = test;
    }
    if (missing_all.test_count > 0)
        *unmatched =
            schema_of_shape(schemas, (Shape){SHAPE_STRING, .string = schemas_copy(schemas, &missing_all)});
    Schema *names = keyword_schema(keywords, KEYWORD_PROPERTY_NAMES);
    if (names != schemas->anything)
        rules[shape.rule_count++] = (MemberRule){schema_not(schemas, names), schemas->nothing};
    return shape;
}

/* False where no object can fit. */
static bool read_object(const Keywords *keywords, const ObjectShape **out) {
    Schemas *schemas = keywords->schemas;
    const json_t *declared = keyword_typed(keywords, KEYWORD_PROPERTIES, JSON_OBJECT), *value;
    /* Draft 3 says `"required": true` in the property's own schema, and so do some people. */
    const json_t *required = json_is_boolean(keywords->values[KEYWORD_REQUIRED])
                                 ? NULL
                                 : keyword_typed(keywords, KEYWORD_REQUIRED, JSON_ARRAY);
    SchemaProperty *properties = schemas_take(schemas, json_object_size(declared), sizeof *properties);
    if (!properties)
        return false;
    ObjectShape shape = {.properties = properties,
                         .least = keyword_least(keywords, KEYWORD_MIN_PROPERTIES),
                         .most = keyword_most(keywords, KEYWORD_MAX_PROPERTIES),
                         .least_at = {keywords->json, "minProperties"}};
    Span name;
    json_object_keylen_foreach((json_t *)declared, name.data, name.size, value) {
        properties[shape.property_count++] =
            (SchemaProperty){name, keyword_part(keywords, KEYWORD_PROPERTIES, value),
                             json_is_true(json_object_get(value, "required")), true};
    }
    MemberRule additional = {.value = keyword_schema(keywords, KEYWORD_ADDITIONAL_PROPERTIES)};
    ObjectShape key_rules = read_key_rules(keywords, &additional.keys);
    if (additional.value != schemas->anything) {
        shape.rules = schemas_copy(schemas, &additional);
        shape.rule_count = 1;
    }
    *out = NULL;
    if (shape.property_count + shape.rule_count + key_rules.rule_count + json_array_size(required) == 0 &&
        shape.least == 0 && shape.most == TERM_NO_LIMIT)
        return true;
    *out = objects_keep(schemas, shape);
    if (*out && key_rules.rule_count > 0)
        *out = objects_meet(schemas, *out, &key_rules);
    const ObjectShape *complete = *out && required ? having(keywords, KEYWORD_REQUIRED, required) : NULL;
    if (complete)
        *out = objects_meet(schemas, *out, complete);
    return *out != NULL;
}

Shapes read_kinds(const Keywords *keywords) {
    unsigned kinds = read_type(keywords);
    bool is_integer = (kinds & INTEGERS) && !(kinds & KIND(SHAPE_NUMBER));
    Shapes shapes = {0};
    for (ShapeKind kind = 0; kind < SHAPE_KINDS; kind++) {
        Shape shape = {.kind = kind};
        bool is_allowed = (kinds & KIND(kind)) || (kind == SHAPE_NUMBER && is_integer);
        if (is_allowed && kind == SHAPE_NUMBER)
            shape.number = read_number(keywords, is_integer);
        else if (is_allowed && kind == SHAPE_STRING)
            shape.string = read_string(keywords);
        else if (is_allowed && kind == SHAPE_ARRAY)
            shape.array = read_array(keywords);
        else if (is_allowed && kind == SHAPE_OBJECT)
            is_allowed = read_object(keywords, &shape.object);
        if (is_allowed)
            shapes_add(keywords->schemas, &shapes, shape);
    }
    return shapes;
}

static const JsonArrayShape *exact_array(Schemas *schemas, const json_t *array) {
    uint32_t count = (uint32_t)json_array_size(array);
    Schema **items = schemas_take(schemas, count, sizeof(Schema *));
    for (size_t i = 0; items && i < count; i++)
        items[i] = schema_at(schemas, SCHEMA_VALUE, json_array_get(array, i));
    JsonArrayShape shape = {
        .prefix = items, .prefix_count = count, .rest = schemas->anything, .least = count, .most = count};
    return schemas_copy(schemas, &shape);
}

static const ObjectShape *exact_object(Schemas *schemas, const json_t *object) {
    MemberRule no_other = {schemas->anything, schemas->nothing};
    SchemaProperty *properties = schemas_take(schemas, json_object_size(object), sizeof *properties);
    ObjectShape shape = {.properties = properties,
                         .rules = schemas_copy(schemas, &no_other),
                         .rule_count = 1,
                         .most = TERM_NO_LIMIT};
    if (!properties)
        return NULL;
    Span name;
    const json_t *value;
    json_object_keylen_foreach((json_t *)object, name.data, name.size, value) {
        properties[shape.property_count++] =
            (SchemaProperty){name, schema_at(schemas, SCHEMA_VALUE, value), true, true};
    }
    return objects_keep(schemas, shape);
}

Shapes read_values(Schemas *schemas, const json_t *const *values, size_t count) {
    Shapes shapes = {0};
    Span *strings = schemas_take(schemas, count, sizeof *strings);
    StoredNumber *numbers = schemas_take(schemas, count, sizeof *numbers);
    size_t string_count = 0, number_count = 0;
    if (!strings || !numbers || !schemas_spend(schemas, 4 * count))
        return shapes;
    for (size_t i = 0; i < count; i++) {
        const json_t *value = values[i];
        if (json_is_string(value))
            strings[string_count++] = json_span(value);
        else if (json_is_number(value))
            numbers[number_count++] = number_of_json(value);
        else if (json_is_array(value))
            shapes_add(schemas, &shapes, (Shape){SHAPE_ARRAY, .array = exact_array(schemas, value)});
        else if (json_is_object(value))
            shapes_add(schemas, &shapes, (Shape){SHAPE_OBJECT, .object = exact_object(schemas, value)});
        else
            shapes_add(schemas, &shapes,
                       (Shape){.kind = json_is_null(value)   ? SHAPE_NULL
                                       : json_is_true(value) ? SHAPE_TRUE
                                                             : SHAPE_FALSE});
        if (json_is_real(value) && fabs(json_real_value(value)) >= NUMBER_INEXACT_FROM)
            schemas_refuse(schemas, schemas->place, schemas->keyword ? schemas->keyword : "const",
                           "cannot be enforced: it has a number past 64 bits, which is not kept exactly");
    }
    if (string_count > 0)
        shapes_add(schemas, &shapes,
                   (Shape){SHAPE_STRING,
                           .string = strings_passing(schemas, string_test_set(strings, string_count))});
    if (number_count > 0)
        shapes_add(schemas, &shapes,
                   (Shape){SHAPE_NUMBER, .number = numbers_listed(schemas, numbers, number_count)});
    return shapes;
}
