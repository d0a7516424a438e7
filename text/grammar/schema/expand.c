#include "text/grammar/schema/expand.h"

#include "text/grammar/schema/objects.h"
#include "text/grammar/schema/read_kinds.h"
#include "text/grammar/schema/shapes.h"
#include "text/grammar/schema/unevaluated.h"

static Shapes part_shapes(const Keywords *keywords, SchemaKeyword keyword, const json_t *json) {
    return schema_shapes(keywords->schemas, keyword_part(keywords, keyword, json));
}

/* The keyword's value, if there is one. Faults from here on are laid at its door. */
static const json_t *begin(const Keywords *keywords, SchemaKeyword keyword) {
    if (keywords->values[keyword])
        keywords->schemas->keyword = keyword_name(keyword);
    return keywords->values[keyword];
}

static Shapes read_enum(const Keywords *keywords) {
    const json_t *list = keyword_typed(keywords, KEYWORD_ENUM, JSON_ARRAY);
    const json_t **values = schemas_take(keywords->schemas, json_array_size(list), sizeof(json_t *));
    for (size_t i = 0; values && i < json_array_size(list); i++)
        values[i] = json_array_get(list, i);
    return values ? read_values(keywords->schemas, values, json_array_size(list)) : (Shapes){0};
}

static Shapes read_any_of(const Keywords *keywords) {
    const json_t *list = keyword_typed(keywords, KEYWORD_ANY_OF, JSON_ARRAY);
    Shapes shapes = {0};
    for (size_t i = 0; i < json_array_size(list) && schemas_ok(keywords->schemas); i++)
        shapes_add_all(keywords->schemas, &shapes,
                       part_shapes(keywords, KEYWORD_ANY_OF, json_array_get(list, i)));
    return shapes_simplify(keywords->schemas, shapes);
}

/* Applies a keyword that is a plain intersection, and passes over any other. */
static Shapes intersect(const Keywords *keywords, SchemaKeyword keyword, Shapes shapes) {
    Schemas *schemas = keywords->schemas;
    const json_t *value = begin(keywords, keyword);
    switch (keyword) {
    case KEYWORD_CONST: return shapes_meet(schemas, shapes, read_values(schemas, &value, 1));
    case KEYWORD_ENUM: return shapes_meet(schemas, shapes, read_enum(keywords));
    case KEYWORD_ANY_OF: return shapes_meet(schemas, shapes, read_any_of(keywords));
    case KEYWORD_REF:
        return shapes_meet(schemas, shapes, part_shapes(keywords, keyword, keyword_target(keywords)));
    case KEYWORD_ALL_OF:
        value = keyword_typed(keywords, keyword, JSON_ARRAY);
        for (size_t i = 0; i < json_array_size(value) && schemas_ok(schemas); i++)
            shapes = shapes_meet(schemas, shapes, part_shapes(keywords, keyword, json_array_get(value, i)));
        return shapes;
    case KEYWORD_DYNAMIC_REF:
    case KEYWORD_RECURSIVE_REF:
        keyword_refuse(keywords, keyword, "cannot be enforced; use \"$ref\"");
        return shapes;
    default: return shapes;
    }
}

/* Each branch, without what the others accept. `comes_first` puts its properties before those of `shapes`. */
static Shapes apply_one_of(const Keywords *keywords, Shapes shapes, bool comes_first) {
    Schemas *schemas = keywords->schemas;
    const json_t *list = keyword_typed(keywords, KEYWORD_ONE_OF, JSON_ARRAY);
    size_t count = json_array_size(list);
    Shapes out = {0}, *branches = schemas_take(schemas, count, sizeof *branches);
    for (size_t i = 0; branches && i < count; i++)
        branches[i] = part_shapes(keywords, KEYWORD_ONE_OF, json_array_get(list, i));
    size_t given = 0;
    for (size_t i = 0; branches && i < count && schemas_spend(schemas, count / 4); i++) {
        Shapes own = comes_first ? shapes_meet(schemas, branches[i], shapes)
                                 : shapes_meet(schemas, shapes, branches[i]);
        given += branches[i].count;
        for (size_t j = 0; j < count; j++)
            if (j != i)
                own = shapes_except(schemas, own, branches[j]);
        shapes_add_all(schemas, &out, own);
        shapes_check_count(schemas, out.count, given + shapes.count);
    }
    return out;
}

static Shapes apply_if(const Keywords *keywords, Shapes shapes) {
    Schemas *schemas = keywords->schemas;
    Shapes condition = part_shapes(keywords, KEYWORD_IF, keywords->values[KEYWORD_IF]), out = {0};
    Shapes if_so = part_shapes(keywords, KEYWORD_THEN, keywords->values[KEYWORD_THEN]);
    Shapes if_not = part_shapes(keywords, KEYWORD_ELSE, keywords->values[KEYWORD_ELSE]);
    shapes_add_all(schemas, &out, shapes_meet(schemas, shapes_meet(schemas, shapes, condition), if_so));
    shapes_add_all(schemas, &out, shapes_meet(schemas, shapes_except(schemas, shapes, condition), if_not));
    return out;
}

static Shapes apply_dependencies(const Keywords *keywords, SchemaKeyword keyword, Shapes shapes) {
    Schemas *schemas = keywords->schemas;
    size_t given = shapes.count;
    Span name;
    const json_t *needs;
    json_object_keylen_foreach((json_t *)keyword_typed(keywords, keyword, JSON_OBJECT), name.data, name.size,
                               needs) {
        Shape having = {SHAPE_OBJECT, .object = objects_with(schemas, name, schemas->anything, true)};
        Shapes present = {&having, 1, 1}, out = {0};
        Shapes needed = json_is_array(needs) ? read_required(keywords, keyword, needs)
                                             : part_shapes(keywords, keyword, needs);
        shapes_add_all(schemas, &out, shapes_except(schemas, shapes, present));
        shapes_add_all(schemas, &out, shapes_meet(schemas, shapes_meet(schemas, shapes, present), needed));
        shapes = out;
        if (!shapes_check_count(schemas, shapes.count, given))
            break;
    }
    return shapes;
}

static size_t position_of(const Keywords *keywords, SchemaKeyword keyword) {
    const uint8_t *found = memchr(keywords->order, (int)keyword, keywords->count);
    return found ? (size_t)(found - keywords->order) : 0;
}

static Shapes expand_source(Schemas *schemas, const json_t *json) {
    static const SchemaKeyword DEPENDENCIES[] = {KEYWORD_DEPENDENCIES, KEYWORD_DEPENDENT_REQUIRED,
                                                 KEYWORD_DEPENDENT_SCHEMAS};
    Keywords keywords;
    keywords_read(&keywords, schemas, json);
    /* Intersecting in the order of the keywords puts properties in the order in which a reader meets them. */
    Shapes shapes = schemas->anything->shapes;
    size_t own_position = position_of(&keywords, KEYWORD_PROPERTIES);
    for (size_t i = 0; i < keywords.count; i++) {
        if (i == own_position)
            shapes = shapes_meet(schemas, shapes, read_kinds(&keywords));
        shapes = intersect(&keywords, keywords.order[i], shapes);
    }
    /* Differences come last, when the least is left to take them from. */
    if (begin(&keywords, KEYWORD_ONE_OF))
        shapes = apply_one_of(&keywords, shapes, position_of(&keywords, KEYWORD_ONE_OF) < own_position);
    if ((keywords.values[KEYWORD_THEN] || keywords.values[KEYWORD_ELSE]) && begin(&keywords, KEYWORD_IF))
        shapes = apply_if(&keywords, shapes);
    for (size_t i = 0; i < COUNT_OF(DEPENDENCIES); i++)
        if (begin(&keywords, DEPENDENCIES[i]))
            shapes = apply_dependencies(&keywords, DEPENDENCIES[i], shapes);
    if (begin(&keywords, KEYWORD_NOT))
        shapes =
            shapes_except(schemas, shapes, part_shapes(&keywords, KEYWORD_NOT, keywords.values[KEYWORD_NOT]));
    shapes = unevaluated_apply(&keywords, shapes);

    /* `nullable` is OpenAPI's, so a document that names its draft of JSON Schema does not have it. */
    if (json_is_true(keywords.values[KEYWORD_NULLABLE]) && !json_member(schemas->root, "$schema")) {
        Shapes or_null = {0};
        shapes_add_all(schemas, &or_null, shapes);
        shapes_add(schemas, &or_null, (Shape){.kind = SHAPE_NULL});
        shapes = or_null;
    }
    return shapes;
}

static Shapes expand_all(Schemas *schemas, const Schema *schema) {
    Shapes shapes = schemas->anything->shapes;
    for (size_t i = 0; i < schema->part_count && shapes.count > 0; i++)
        if (schema->parts[i]->kind != SCHEMA_NOT)
            shapes = shapes_meet(schemas, shapes, schema_shapes(schemas, schema->parts[i]));
    for (size_t i = 0; i < schema->part_count && shapes.count > 0; i++)
        if (schema->parts[i]->kind == SCHEMA_NOT)
            shapes = shapes_except(schemas, shapes, schema_shapes(schemas, schema->parts[i]->negation));
    return shapes;
}

Shapes schema_expand(Schemas *schemas, Schema *schema) {
    switch (schema->kind) {
    case SCHEMA_SOURCE: return expand_source(schemas, schema->json);
    case SCHEMA_VALUE: return read_values(schemas, &schema->json, 1);
    case SCHEMA_ALL: return expand_all(schemas, schema);
    case SCHEMA_NOT:
        return shapes_except(schemas, schemas->anything->shapes, schema_shapes(schemas, schema->negation));
    default: return schema->shapes;
    }
}
