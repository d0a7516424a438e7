/* The keywords that constrain a value, and typed reads of them. Any other key of a schema is an annotation.
 */
#pragma once

#include "text/grammar/schema/node.h"

/* In the order of their names. */
typedef enum {
    KEYWORD_DYNAMIC_REF,
    KEYWORD_RECURSIVE_REF,
    KEYWORD_REF,
    KEYWORD_ADDITIONAL_ITEMS,
    KEYWORD_ADDITIONAL_PROPERTIES,
    KEYWORD_ALL_OF,
    KEYWORD_ANY_OF,
    KEYWORD_CONST,
    KEYWORD_CONTAINS,
    KEYWORD_DEPENDENCIES,
    KEYWORD_DEPENDENT_REQUIRED,
    KEYWORD_DEPENDENT_SCHEMAS,
    KEYWORD_ELSE,
    KEYWORD_ENUM,
    KEYWORD_EXCLUSIVE_MAXIMUM,
    KEYWORD_EXCLUSIVE_MINIMUM,
    KEYWORD_FORMAT,
    KEYWORD_IF,
    KEYWORD_ITEMS,
    KEYWORD_MAX_CONTAINS,
    KEYWORD_MAX_ITEMS,
    KEYWORD_MAX_LENGTH,
    KEYWORD_MAX_PROPERTIES,
    KEYWORD_MAXIMUM,
    KEYWORD_MIN_CONTAINS,
    KEYWORD_MIN_ITEMS,
    KEYWORD_MIN_LENGTH,
    KEYWORD_MIN_PROPERTIES,
    KEYWORD_MINIMUM,
    KEYWORD_MULTIPLE_OF,
    KEYWORD_NOT,
    KEYWORD_NULLABLE,
    KEYWORD_ONE_OF,
    KEYWORD_PATTERN,
    KEYWORD_PATTERN_PROPERTIES,
    KEYWORD_PREFIX_ITEMS,
    KEYWORD_PROPERTIES,
    KEYWORD_PROPERTY_NAMES,
    KEYWORD_REQUIRED,
    KEYWORD_THEN,
    KEYWORD_TYPE,
    KEYWORD_UNEVALUATED_ITEMS,
    KEYWORD_UNEVALUATED_PROPERTIES,
    KEYWORD_UNIQUE_ITEMS,
    KEYWORD_COUNT,
} SchemaKeyword;

typedef struct {
    Schemas *schemas;
    const json_t *json;
    const json_t *values[KEYWORD_COUNT]; /* NULL where absent, or null as anything but `const` */
    uint8_t order[KEYWORD_COUNT];        /* those present, as they are written */
    size_t count;
} Keywords;

/* `json` is an object. */
void keywords_read(Keywords *keywords, Schemas *schemas, const json_t *json);

const char *keyword_name(SchemaKeyword keyword);

#define keyword_refuse(keywords, keyword, ...) \
    schemas_refuse((keywords)->schemas, (keywords)->json, keyword_name(keyword), __VA_ARGS__)

/* The keyword's value if it is of `type`, where JSON_REAL is any number and JSON_TRUE either boolean. Any
 * other value is refused. */
const json_t *keyword_typed(const Keywords *keywords, SchemaKeyword keyword, json_type type);

/* A lower limit on a count, or 0, and an upper one, or TERM_NO_LIMIT. */
uint32_t keyword_least(const Keywords *keywords, SchemaKeyword keyword);
uint32_t keyword_most(const Keywords *keywords, SchemaKeyword keyword);

/* The schema `json`, which stands somewhere in the keyword's value. NULL gives the one that accepts anything.
 */
Schema *keyword_part(const Keywords *keywords, SchemaKeyword keyword, const json_t *json);

static inline Schema *keyword_schema(const Keywords *keywords, SchemaKeyword keyword) {
    return keyword_part(keywords, keyword, keywords->values[keyword]);
}

/* What `$ref` points at, or NULL after refusing it. */
const json_t *keyword_target(const Keywords *keywords);

/* `json` is an object or a boolean. */
Schema *schema_of_json(Schemas *schemas, const json_t *json);
