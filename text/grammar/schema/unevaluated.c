#include "text/grammar/schema/unevaluated.h"

#include "text/grammar/schema/arrays.h"
#include "text/grammar/schema/objects.h"
#include "text/grammar/schema/shapes.h"
#include "text/grammar/schema/strings.h"

/* What the other keywords leave unevaluated. */
typedef struct {
    const Keywords *owner;
    SchemaKeyword keyword;
    Schema *keys;
    size_t first_item;
    bool is_nothing;
    const char *obstacle; /* a keyword that makes it depend on the value */
} Remainder;

static void exclude_keys(Schemas *schemas, Remainder *left, StringTest test) {
    test.is_negated = true;
    left->keys = schema_both(
        schemas, left->keys,
        schema_of_shape(schemas, (Shape){SHAPE_STRING, .string = strings_passing(schemas, test)}));
}

static void note_members(const Keywords *keywords, Remainder *left) {
    Schemas *schemas = keywords->schemas;
    json_t *declared = (json_t *)keywords->values[KEYWORD_PROPERTIES], *value;
    Span key, *names = schemas_take(schemas, json_object_size(declared), sizeof *names);
    size_t count = 0;
    if (!names)
        return;
    json_object_keylen_foreach(declared, key.data, key.size, value) {
        names[count++] = key;
    }
    if (count > 0)
        exclude_keys(schemas, left, string_test_set(names, count));
    json_object_keylen_foreach((json_t *)keywords->values[KEYWORD_PATTERN_PROPERTIES], key.data, key.size,
                               value) {
        exclude_keys(schemas, left, string_test_pattern(schemas, key, keywords->json, "patternProperties"));
    }
    left->is_nothing = left->is_nothing || keywords->values[KEYWORD_ADDITIONAL_PROPERTIES];
}

static void note_items(const Keywords *keywords, Remainder *left) {
    const json_t *items = keywords->values[KEYWORD_ITEMS];
    bool is_old_tuple = json_is_array(items);
    left->first_item =
        MAX(left->first_item, json_array_size(is_old_tuple ? items : keywords->values[KEYWORD_PREFIX_ITEMS]));
    left->is_nothing =
        left->is_nothing || (is_old_tuple ? keywords->values[KEYWORD_ADDITIONAL_ITEMS] : items);
    if (keywords->values[KEYWORD_CONTAINS])
        left->obstacle = "contains";
}

/* `allOf` and `$ref` have been expanded by now, so they are well formed and have no circle. */
static void note(Schemas *schemas, const json_t *json, Remainder *left, int depth) {
    static const SchemaKeyword CONDITIONAL[] = {KEYWORD_ANY_OF, KEYWORD_ONE_OF, KEYWORD_IF,
                                                KEYWORD_DEPENDENCIES, KEYWORD_DEPENDENT_SCHEMAS};
    if (depth == SCHEMA_MAX_DEPTH)
        keyword_refuse(left->owner, left->keyword, "looks more than %d deep", SCHEMA_MAX_DEPTH);
    if (!json_is_object(json) || !schemas_ok(schemas))
        return;
    Keywords keywords;
    keywords_read(&keywords, schemas, json);
    (left->keyword == KEYWORD_UNEVALUATED_ITEMS ? note_items : note_members)(&keywords, left);
    left->is_nothing = left->is_nothing || (depth > 0 && keywords.values[left->keyword]);
    for (size_t i = 0; i < COUNT_OF(CONDITIONAL); i++)
        if (keywords.values[CONDITIONAL[i]])
            left->obstacle = keyword_name(CONDITIONAL[i]);
    if (keywords.values[KEYWORD_REF])
        note(schemas, keyword_target(&keywords), left, depth + 1);
    for (size_t i = 0; i < json_array_size(keywords.values[KEYWORD_ALL_OF]); i++)
        note(schemas, json_array_get(keywords.values[KEYWORD_ALL_OF], i), left, depth + 1);
}

static Shape limit_of(Schemas *schemas, const Remainder *left, Schema *value) {
    if (left->keyword == KEYWORD_UNEVALUATED_PROPERTIES) {
        MemberRule rule = {left->keys, value};
        ObjectShape shape = {.rules = schemas_copy(schemas, &rule), .rule_count = 1, .most = TERM_NO_LIMIT};
        return (Shape){SHAPE_OBJECT, .object = objects_keep(schemas, shape)};
    }
    Schema **prefix = schemas_take(schemas, left->first_item, sizeof(Schema *));
    for (size_t i = 0; prefix && i < left->first_item; i++)
        prefix[i] = schemas->anything;
    JsonArrayShape shape = {
        .prefix = prefix, .prefix_count = left->first_item, .rest = value, .most = TERM_NO_LIMIT};
    return (Shape){SHAPE_ARRAY, .array = schemas_copy(schemas, &shape)};
}

static Shapes apply(const Keywords *keywords, SchemaKeyword keyword, ShapeKind kind, Shapes shapes) {
    Schemas *schemas = keywords->schemas;
    bool has_kind = false;
    for (size_t i = 0; keywords->values[keyword] && i < shapes.count; i++)
        has_kind = has_kind || shapes.items[i].kind == kind;
    Schema *value = has_kind ? keyword_schema(keywords, keyword) : schemas->anything;
    if (value == schemas->anything)
        return shapes;
    Remainder left = {.owner = keywords, .keyword = keyword, .keys = schemas->anything};
    note(schemas, keywords->json, &left, 0);
    if (left.is_nothing)
        return shapes;
    if (left.obstacle)
        keyword_refuse(keywords, keyword, "cannot be enforced together with \"%s\"", left.obstacle);
    Shapes allowed = {0};
    for (ShapeKind other = 0; other < SHAPE_KINDS; other++)
        shapes_add(schemas, &allowed,
                   other == kind ? limit_of(schemas, &left, value) : (Shape){.kind = other});
    return shapes_meet(schemas, shapes, allowed);
}

Shapes unevaluated_apply(const Keywords *keywords, Shapes shapes) {
    shapes = apply(keywords, KEYWORD_UNEVALUATED_PROPERTIES, SHAPE_OBJECT, shapes);
    return apply(keywords, KEYWORD_UNEVALUATED_ITEMS, SHAPE_ARRAY, shapes);
}
