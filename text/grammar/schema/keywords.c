#include "text/grammar/schema/keywords.h"

#include "text/grammar/schema/references.h"
#include "text/grammar/schema/strings.h"
#include "text/quote.h"

#include <math.h>
#include <stdlib.h>

/* No answer is this long, so a higher count is as good as any other. */
#define MAX_COUNT (1 << 30)

static const char *const NAMES[] = {
    "$dynamicRef",
    "$recursiveRef",
    "$ref",
    "additionalItems",
    "additionalProperties",
    "allOf",
    "anyOf",
    "const",
    "contains",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "else",
    "enum",
    "exclusiveMaximum",
    "exclusiveMinimum",
    "format",
    "if",
    "items",
    "maxContains",
    "maxItems",
    "maxLength",
    "maxProperties",
    "maximum",
    "minContains",
    "minItems",
    "minLength",
    "minProperties",
    "minimum",
    "multipleOf",
    "not",
    "nullable",
    "oneOf",
    "pattern",
    "patternProperties",
    "prefixItems",
    "properties",
    "propertyNames",
    "required",
    "then",
    "type",
    "unevaluatedItems",
    "unevaluatedProperties",
    "uniqueItems",
};
_Static_assert(COUNT_OF(NAMES) == KEYWORD_COUNT, "each keyword has a name");

static int compare_names(const void *name, const void *entry) {
    return strcmp(name, *(const char *const *)entry);
}

void keywords_read(Keywords *keywords, Schemas *schemas, const json_t *json) {
    *keywords = (Keywords){.schemas = schemas, .json = json};
    schemas_spend(schemas, 2 + json_object_size(json));
    const char *key;
    size_t size;
    const json_t *value;
    json_object_keylen_foreach((json_t *)json, key, size, value) {
        const char *const *name = bsearch(key, NAMES, KEYWORD_COUNT, sizeof *NAMES, compare_names);
        if (!name || strlen(key) != size || (json_is_null(value) && name != &NAMES[KEYWORD_CONST]))
            continue;
        keywords->values[name - NAMES] = value;
        keywords->order[keywords->count++] = (uint8_t)(name - NAMES);
    }
}

const char *keyword_name(SchemaKeyword keyword) {
    return NAMES[keyword];
}

const json_t *keyword_typed(const Keywords *keywords, SchemaKeyword keyword, json_type type) {
    static const char *const TYPES[] = {[JSON_OBJECT] = "an object",
                                        [JSON_ARRAY] = "a list",
                                        [JSON_STRING] = "a string",
                                        [JSON_REAL] = "a number",
                                        [JSON_TRUE] = "true or false"};
    const json_t *value = keywords->values[keyword];
    if (!value || (json_is_number(value)    ? JSON_REAL
                   : json_is_boolean(value) ? JSON_TRUE
                                            : json_typeof(value)) == type)
        return value;
    keyword_refuse(keywords, keyword, "must be %s", TYPES[type]);
    return NULL;
}

static double count_of(const Keywords *keywords, SchemaKeyword keyword, double fallback) {
    const json_t *value = keyword_typed(keywords, keyword, JSON_REAL);
    double count = value ? json_number_value(value) : fallback;
    if (count >= 0 && count == floor(count))
        return count;
    keyword_refuse(keywords, keyword, "must be an integer, 0 or more");
    return fallback;
}

uint32_t keyword_least(const Keywords *keywords, SchemaKeyword keyword) {
    double count = count_of(keywords, keyword, 0);
    if (count < MAX_COUNT)
        return (uint32_t)count;
    keyword_refuse(keywords, keyword, "is more than any answer can hold");
    return 0;
}

uint32_t keyword_most(const Keywords *keywords, SchemaKeyword keyword) {
    double count = count_of(keywords, keyword, MAX_COUNT);
    return count < MAX_COUNT ? (uint32_t)count : TERM_NO_LIMIT;
}

static bool is_schema(const json_t *json) {
    return json_is_object(json) || json_is_boolean(json);
}

Schema *keyword_part(const Keywords *keywords, SchemaKeyword keyword, const json_t *json) {
    if (is_schema(json))
        return schema_of_json(keywords->schemas, json);
    if (json)
        keyword_refuse(keywords, keyword,
                       "has something other than an object or a boolean where a schema belongs");
    return keywords->schemas->anything;
}

const json_t *keyword_target(const Keywords *keywords) {
    const json_t *reference = keyword_typed(keywords, KEYWORD_REF, JSON_STRING);
    const json_t *target = reference ? reference_target(keywords->schemas, keywords->json, reference) : NULL;
    if (is_schema(target))
        return target;
    if (reference)
        keyword_refuse(keywords, KEYWORD_REF,
                       "points at %s, which is no schema in this document. Nothing is fetched, so put it "
                       "under \"$defs\"",
                       span_quote(json_span(reference)).text);
    return NULL;
}

/* A `$ref` that stands alone is its target, so that all uses of a definition share its shapes and its term.
 * One that is at fault stays, to be refused if it is ever expanded. */
Schema *schema_of_json(Schemas *schemas, const json_t *json) {
    for (int hops = 0; json_is_object(json) && hops < SCHEMA_MAX_DEPTH; hops++) {
        Keywords keywords;
        keywords_read(&keywords, schemas, json);
        if (keywords.count == 0)
            return schemas->anything;
        const json_t *reference = keywords.values[KEYWORD_REF];
        bool is_alone = keywords.count == 1 && json_is_string(reference);
        const json_t *target = is_alone ? reference_target(schemas, json, reference) : NULL;
        if (!is_schema(target))
            break;
        json = target;
    }
    if (json_is_boolean(json))
        return json_is_true(json) ? schemas->anything : schemas->nothing;
    return schema_at(schemas, SCHEMA_SOURCE, json);
}
