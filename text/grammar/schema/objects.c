#include "text/grammar/schema/objects.h"

#include "text/grammar/schema/strings.h"
#include "text/quote.h"

#include <stdlib.h>

const ObjectShape *objects_keep(Schemas *schemas, ObjectShape shape) {
    PropertyIndex *by_name = schemas_take(schemas, shape.property_count, sizeof *by_name);
    if (!by_name || !schemas_spend(schemas, 2 * shape.property_count))
        return NULL;
    for (size_t i = 0; i < shape.property_count; i++)
        by_name[i] = (PropertyIndex){shape.properties[i].name, &shape.properties[i]};
    qsort(by_name, shape.property_count, sizeof *by_name, span_order);
    shape.by_name = by_name;
    return schemas_copy(schemas, &shape);
}

const ObjectShape *objects_with(Schemas *schemas, Span name, Schema *value, bool is_required) {
    SchemaProperty property = {.name = name, .value = value, .is_required = is_required};
    ObjectShape shape = ANY_OBJECT;
    shape.properties = schemas_copy(schemas, &property);
    shape.property_count = 1;
    return shape.properties ? objects_keep(schemas, shape) : NULL;
}

const SchemaProperty *object_property(const ObjectShape *shape, Span name) {
    if (shape->property_count == 0)
        return NULL;
    const PropertyIndex *found =
        bsearch(&name, shape->by_name, shape->property_count, sizeof *found, span_order);
    return found ? found->property : NULL;
}

bool schema_accepts_key(Schemas *schemas, Schema *keys, Span name) {
    Shapes shapes = schema_shapes(schemas, keys);
    bool may_accept = false;
    for (size_t i = 0; i < shapes.count; i++) {
        Shape shape = shapes.items[i];
        if (shape.kind != SHAPE_STRING || !strings_have(schemas, shape.string, name, STRINGS_MAYBE))
            continue;
        if (strings_have(schemas, shape.string, name, STRINGS_SURELY))
            return true;
        may_accept = true;
    }
    if (may_accept)
        schemas_refuse(schemas, keys->json, "format", "cannot be decided for the property %s",
                       span_quote(name).text);
    return false;
}

static Schema *value_by_rules(Schemas *schemas, const ObjectShape *shape, Span name) {
    Schema *value = schemas->anything;
    for (size_t i = 0; i < shape->rule_count && value != schemas->nothing && schemas_spend(schemas, 1); i++)
        if (schema_accepts_key(schemas, shape->rules[i].keys, name))
            value = schema_both(schemas, value, shape->rules[i].value);
    return value;
}

Schema *object_other_keys(Schemas *schemas, const ObjectShape *shape) {
    if (shape->property_count == 0)
        return schemas->anything;
    Span *names = schemas_take(schemas, shape->property_count, sizeof *names);
    for (size_t i = 0; names && i < shape->property_count; i++)
        names[i] = shape->by_name[i].name;
    StringTest others = {.set = {names, shape->property_count}, .is_negated = true};
    return schema_of_shape(schemas, (Shape){SHAPE_STRING, .string = strings_passing(schemas, others)});
}

/* Appends those properties of the intersection that take their place from `sides[side]`, and that are
 * declared or are not. A property takes its place from the first side that declares it, or else that names
 * it. */
static bool merge(Schemas *schemas, const ObjectShape *const sides[2], int side, bool is_declared,
                  SchemaProperty *merged, size_t *count) {
    const ObjectShape *own = sides[side], *other = sides[!side];
    for (size_t i = 0; i < own->property_count; i++) {
        SchemaProperty property = own->properties[i];
        if (property.is_declared != is_declared)
            continue;
        const SchemaProperty *twin = object_property(other, property.name);
        if (twin && (twin->is_declared == is_declared ? side == 1 : twin->is_declared))
            continue;
        Schema *theirs = twin ? twin->value : value_by_rules(schemas, other, property.name);
        property.value = side == 0 ? schema_both(schemas, property.value, theirs)
                                   : schema_both(schemas, theirs, property.value);
        property.is_required = property.is_required || (twin && twin->is_required);
        if (property.is_required && property.value == schemas->nothing)
            return false;
        merged[(*count)++] = property;
    }
    return true;
}

const ObjectShape *objects_meet(Schemas *schemas, const ObjectShape *one, const ObjectShape *other) {
    ObjectShape both = {
        .rule_count = one->rule_count + other->rule_count,
        .witness_count = one->witness_count + other->witness_count,
        .exclusion_count = one->exclusion_count + other->exclusion_count,
        .least = MAX(one->least, other->least),
        .most = MIN(one->most, other->most),
        .least_at = (one->least >= other->least ? one : other)->least_at,
    };
    const ObjectShape *sides[2] = {one, other};
    size_t *count = &both.property_count;
    SchemaProperty *merged =
        schemas_take(schemas, one->property_count + other->property_count, sizeof *merged);
    if (!merged || both.least > both.most || !merge(schemas, sides, 0, true, merged, count) ||
        !merge(schemas, sides, 1, true, merged, count) || !merge(schemas, sides, 0, false, merged, count) ||
        !merge(schemas, sides, 1, false, merged, count))
        return NULL;
    both.properties = merged;
    both.rules = schemas_join(schemas, one->rules, one->rule_count, other->rules, other->rule_count,
                              sizeof(MemberRule));
    both.witnesses = schemas_join(schemas, one->witnesses, one->witness_count, other->witnesses,
                                  other->witness_count, sizeof(MemberRule));
    both.exclusions = schemas_join(schemas, one->exclusions, one->exclusion_count, other->exclusions,
                                   other->exclusion_count, sizeof(ObjectExclusion));
    return objects_keep(schemas, both);
}

static void add(Schemas *schemas, Shapes *out, const ObjectShape *shape) {
    shapes_add(schemas, out, (Shape){SHAPE_OBJECT, .object = shape});
}

static void add_breaking(Schemas *schemas, Shapes *out, MemberRule rule, const ObjectShape *shape) {
    MemberRule witness = {schema_both(schemas, rule.keys, object_other_keys(schemas, shape)),
                          schema_not(schemas, rule.value)};
    ObjectShape breaking = {
        .witnesses = schemas_copy(schemas, &witness), .witness_count = 1, .least = 1, .most = TERM_NO_LIMIT};
    add(schemas, out, objects_keep(schemas, breaking));
}

void objects_outside(Schemas *schemas, const ObjectShape *shape, Shapes *out) {
    for (size_t i = 0; i < shape->property_count; i++) {
        const SchemaProperty *property = &shape->properties[i];
        /* A required member is wrong if it is absent too, so there one shape says both. */
        if (property->is_required || property->value != schemas->anything)
            add(schemas, out,
                objects_with(schemas, property->name, schema_not(schemas, property->value),
                             !property->is_required));
    }
    for (size_t i = 0; i < shape->rule_count; i++)
        add_breaking(schemas, out, shape->rules[i], shape);
    for (size_t i = 0; i < shape->exclusion_count; i++)
        add(schemas, out, shape->exclusions[i].shape);
    for (size_t i = 0; i < shape->witness_count; i++) {
        MemberRule rule = {shape->witnesses[i].keys, schema_not(schemas, shape->witnesses[i].value)};
        add(schemas, out,
            objects_keep(schemas, (ObjectShape){.rules = schemas_copy(schemas, &rule),
                                                .rule_count = 1,
                                                .most = TERM_NO_LIMIT}));
    }
    if (shape->least > 0)
        add(schemas, out, objects_keep(schemas, (ObjectShape){.most = shape->least - 1}));
    if (shape->most != TERM_NO_LIMIT)
        add(schemas, out,
            objects_keep(schemas,
                         (ObjectShape){.least = shape->most + 1,
                                       .most = TERM_NO_LIMIT,
                                       .least_at = {schemas->place,
                                                    schemas->keyword ? schemas->keyword : "maxProperties"}}));
}
