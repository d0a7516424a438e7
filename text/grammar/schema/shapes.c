#include "text/grammar/schema/shapes.h"

#include "text/grammar/schema/arrays.h"
#include "text/grammar/schema/numbers.h"

#include "text/grammar/schema/strings.h"

void shapes_add_all(Schemas *schemas, Shapes *shapes, Shapes more) {
    for (size_t i = 0; i < more.count; i++)
        shapes_add(schemas, shapes, more.items[i]);
}

Shapes shapes_simplify(Schemas *schemas, Shapes shapes) {
    bool is_whole[SHAPE_KINDS] = {false};
    Shapes kept = {0};
    for (size_t i = 0; i < shapes.count; i++) {
        Shape shape = shapes.items[i];
        if (!shape.limits && !is_whole[shape.kind]) {
            is_whole[shape.kind] = true;
            shapes_add(schemas, &kept, shape);
        }
    }
    for (size_t i = 0; i < shapes.count; i++)
        if (!is_whole[shapes.items[i].kind])
            shapes_add(schemas, &kept, shapes.items[i]);
    return kept;
}

static bool has_no_array(Schemas *schemas, const JsonArrayShape *shape) {
    for (size_t i = 0; i < shape->least && i <= shape->prefix_count; i++)
        if (schema_is_empty(schemas, array_item(shape, i)))
            return true;
    for (size_t t = 0; t < shape->tally_count; t++) {
        const ItemTally *tally = &shape->tallies[t];
        bool may_be_met = tally->least == 0;
        size_t last = MAX(tally->from, shape->prefix_count);
        for (size_t i = tally->from; !may_be_met && i <= last && i < shape->most; i++)
            may_be_met = !schema_is_empty(schemas, schema_both(schemas, array_item(shape, i), tally->schema));
        if (!may_be_met)
            return true;
    }
    return shape->least > shape->most;
}

bool objects_may_have_other(Schemas *schemas, const ObjectShape *shape, MemberRule witness) {
    /* The key must escape each rule that leaves the witness no value. */
    Schema *escaping = schema_both(schemas, witness.keys, object_other_keys(schemas, shape));
    for (size_t i = 0; i < shape->rule_count; i++)
        if (schema_is_empty(schemas, schema_both(schemas, shape->rules[i].value, witness.value)))
            escaping = schema_both(schemas, escaping, schema_not(schemas, shape->rules[i].keys));
    return !schema_is_empty(
        schemas, schema_both(schemas, escaping, schema_of_shape(schemas, (Shape){.kind = SHAPE_STRING})));
}

static bool may_have_witness(Schemas *schemas, const ObjectShape *shape, MemberRule witness) {
    Shapes keys;
    if (!schema_probe(schemas, witness.keys, &keys))
        return true;
    for (size_t i = 0; i < shape->property_count; i++)
        for (size_t k = 0; k < keys.count; k++) {
            const SchemaProperty *property = &shape->properties[i];
            if (keys.items[k].kind == SHAPE_STRING &&
                strings_have(schemas, keys.items[k].string, property->name, STRINGS_MAYBE) &&
                !schema_is_empty(schemas, schema_both(schemas, property->value, witness.value)))
                return true;
        }
    return objects_may_have_other(schemas, shape, witness);
}

static bool has_no_object(Schemas *schemas, const ObjectShape *shape) {
    size_t required = 0;
    for (size_t i = 0; i < shape->property_count; i++) {
        required += shape->properties[i].is_required;
        if (shape->properties[i].is_required && schema_is_empty(schemas, shape->properties[i].value))
            return true;
    }
    for (size_t i = 0; i < shape->witness_count; i++)
        if (!may_have_witness(schemas, shape, shape->witnesses[i]))
            return true;
    return required > shape->most;
}

static bool has_no_string(Schemas *schemas, const StringShape *shape) {
    /* One test alone hardly ever leaves nothing, and intersecting has looked through any list. */
    size_t limit_count = shape->test_count + (shape->least > 0 || shape->most != TERM_NO_LIMIT);
    return limit_count > 1 && !strings_listed(shape) &&
           strings_term(schemas, shape, SPELL_RAW, STRINGS_MAYBE) == TERM_NOTHING;
}

static bool is_empty(Schemas *schemas, Shape shape) {
    switch (shape.kind) {
    case SHAPE_STRING: return shape.string && has_no_string(schemas, shape.string);
    case SHAPE_ARRAY: return shape.array && has_no_array(schemas, shape.array);
    case SHAPE_OBJECT: return shape.object && has_no_object(schemas, shape.object);
    default: return false;
    }
}

static bool is_all_excluded(Schemas *schemas, Shape shape) {
    for (size_t i = 0; shape.kind == SHAPE_OBJECT && shape.object && i < shape.object->exclusion_count; i++)
        if (shape_difference(schemas, shape,
                             (Shape){SHAPE_OBJECT, .object = shape.object->exclusions[i].shape}, 1)
                .count == 0)
            return true;
    return false;
}

bool schema_is_empty(Schemas *schemas, Schema *schema) {
    Shapes shapes;
    if (schema->was_examined || schemas->depth >= SCHEMA_MAX_DEPTH || !schema_probe(schemas, schema, &shapes))
        return schema->is_empty;
    schema->was_examined = true;
    schemas->depth++;
    size_t empty = 0;
    while (empty < shapes.count &&
           (is_empty(schemas, shapes.items[empty]) || is_all_excluded(schemas, shapes.items[empty])))
        empty++;
    schemas->depth--;
    schema->is_empty = empty == shapes.count && schemas_ok(schemas);
    return schema->is_empty;
}

/* The shapes are of one kind. False where they plainly share nothing. */
static bool meet(Schemas *schemas, Shape one, Shape other, Shape *out) {
    if (!one.limits || !other.limits || one.limits == other.limits) {
        *out = one.limits ? one : other;
        return true;
    }
    *out = (Shape){.kind = one.kind};
    switch (one.kind) {
    case SHAPE_NUMBER: out->number = numbers_meet(schemas, one.number, other.number); break;
    case SHAPE_STRING: out->string = strings_meet(schemas, one.string, other.string); break;
    case SHAPE_ARRAY: out->array = arrays_meet(schemas, one.array, other.array); break;
    default: out->object = objects_meet(schemas, one.object, other.object); break;
    }
    return out->limits != NULL;
}

/* The strings of a schema that is an `enum` or a `const` of strings alone. */
static const StringShape *tag_of(Schemas *schemas, Schema *schema) {
    Shapes shapes;
    bool is_tag = schema_probe(schemas, schema, &shapes) && shapes.count == 1 &&
                  shapes.items[0].kind == SHAPE_STRING && strings_listed(shapes.items[0].string);
    return is_tag ? shapes.items[0].string : NULL;
}

const SchemaProperty *objects_tag(Schemas *schemas, const ObjectShape *one, const ObjectShape *other,
                                  bool is_required) {
    for (size_t i = 0; i < one->property_count && schemas_spend(schemas, 1); i++) {
        const SchemaProperty *property = &one->properties[i];
        const SchemaProperty *twin = object_property(other, property->name);
        if (!twin || (property->is_required || twin->is_required) != is_required)
            continue;
        const StringShape *tag = tag_of(schemas, property->value);
        const StringShape *other_tag = tag ? tag_of(schemas, twin->value) : NULL;
        if (other_tag && !strings_meet(schemas, tag, other_tag))
            return property;
    }
    return NULL;
}

bool shapes_may_overlap(Schemas *schemas, Shape one, Shape other, Shape *both) {
    if (one.kind != other.kind)
        return false;
    /* This tells the objects of a tagged union apart without building the intersection of each pair. */
    if (one.kind == SHAPE_OBJECT && one.object && other.object &&
        objects_tag(schemas, one.object, other.object, true))
        return false;
    return meet(schemas, one, other, both) && !is_empty(schemas, *both);
}

Shapes shape_difference(Schemas *schemas, Shape shape, Shape excluded, size_t most) {
    Shapes outside = {0}, left = {0};
    if (!excluded.limits || excluded.limits == shape.limits)
        return left;
    switch (shape.kind) {
    case SHAPE_NUMBER: numbers_outside(schemas, excluded.number, &outside); break;
    case SHAPE_STRING: strings_outside(schemas, excluded.string, &outside); break;
    case SHAPE_ARRAY: arrays_outside(schemas, excluded.array, &outside); break;
    default: objects_outside(schemas, excluded.object, &outside); break;
    }
    for (size_t i = 0; i < outside.count && left.count < most && schemas_ok(schemas); i++) {
        Shape both;
        if (meet(schemas, shape, outside.items[i], &both) && !is_empty(schemas, both))
            shapes_add(schemas, &left, both);
    }
    return left;
}

bool shapes_check_count(Schemas *schemas, size_t count, size_t given) {
    if (count > given + SCHEMA_MAX_NEW_ALTERNATIVES)
        schemas_refuse(
            schemas, schemas->place, schemas->keyword,
            "cannot be enforced: it multiplies out to more than %d alternatives. Give each branch a "
            "required property with a \"const\" of its own, or use fewer conditions",
            SCHEMA_MAX_NEW_ALTERNATIVES);
    return schemas_spend(schemas, 1);
}

Shapes shapes_meet(Schemas *schemas, Shapes one, Shapes other) {
    if (one.items == schemas->anything->shapes.items)
        return other;
    size_t counts[SHAPE_KINDS] = {0};
    for (size_t i = 0; i < one.count + other.count; i++)
        counts[i < one.count ? one.items[i].kind : other.items[i - one.count].kind]++;
    Shapes out = {0};
    for (size_t i = 0; i < one.count; i++)
        for (size_t j = 0; j < other.count; j++) {
            Shape a = one.items[i], b = other.items[j], both;
            if (!shapes_check_count(schemas, out.count, one.count + other.count))
                return (Shapes){0};
            /* Proving a shape empty pays only where alternatives multiply. */
            bool multiplies = counts[a.kind] > 2 && a.limits && b.limits;
            if (a.kind == b.kind &&
                (multiplies ? shapes_may_overlap(schemas, a, b, &both) && !is_all_excluded(schemas, both)
                            : meet(schemas, a, b, &both)))
                shapes_add(schemas, &out, both);
        }
    return out;
}

static void add_difference(Schemas *schemas, Shapes *out, Shape shape, Shape excluded) {
    Shapes left = shape_difference(schemas, shape, excluded, shape.kind == SHAPE_OBJECT ? 2 : SIZE_MAX);
    if (shape.kind != SHAPE_OBJECT || left.count < 2) {
        shapes_add_all(schemas, out, left);
        return;
    }
    ObjectShape rest = shape.object ? *shape.object : ANY_OBJECT;
    ObjectExclusion exclusion = {excluded.object, {schemas->place, schemas->keyword}};
    rest.exclusions =
        schemas_join(schemas, rest.exclusions, rest.exclusion_count, &exclusion, 1, sizeof exclusion);
    rest.exclusion_count++;
    shapes_add(schemas, out, (Shape){SHAPE_OBJECT, .object = schemas_copy(schemas, &rest)});
}

Shapes shapes_except(Schemas *schemas, Shapes shapes, Shapes excluded) {
    size_t given = shapes.count + excluded.count;
    for (size_t j = 0; j < excluded.count; j++) {
        /* Most differences take nothing away, so the list is copied only from the first that does. */
        Shapes rest = {0};
        bool has_changed = false;
        for (size_t i = 0; i < shapes.count; i++) {
            Shape both;
            if (shapes_may_overlap(schemas, shapes.items[i], excluded.items[j], &both)) {
                if (!has_changed)
                    shapes_add_all(schemas, &rest, (Shapes){shapes.items, i, i});
                has_changed = true;
                add_difference(schemas, &rest, shapes.items[i], excluded.items[j]);
            } else if (has_changed) {
                shapes_add(schemas, &rest, shapes.items[i]);
            }
            if (!shapes_check_count(schemas, rest.count, given))
                return (Shapes){0};
        }
        if (has_changed)
            shapes = rest;
    }
    return shapes;
}
