#include "text/grammar/schema/settle.h"

#include "text/grammar/schema/shapes.h"

static Shape as_shape(const ObjectShape *object) {
    return (Shape){SHAPE_OBJECT, .object = object};
}

static const ObjectShape *requiring(Schemas *schemas, const ObjectShape *shape, Span name, Schema *value) {
    const ObjectShape *member = objects_with(schemas, name, value, true);
    return member ? objects_meet(schemas, shape, member) : NULL;
}

static void add(Schemas *schemas, Shapes *shapes, const ObjectShape *object) {
    if (object)
        shapes_add(schemas, shapes, as_shape(object));
}

static const ObjectShape *require_tags(Schemas *schemas, const ObjectShape *shape) {
    for (size_t i = 0; shape && i < shape->exclusion_count; i++) {
        const ObjectShape *excluded = shape->exclusions[i].shape;
        const SchemaProperty *tag =
            objects_tag(schemas, shape, excluded, true) ? NULL : objects_tag(schemas, shape, excluded, false);
        if (tag)
            shape = requiring(schemas, shape, tag->name, schemas->anything);
    }
    return shape;
}

static void work_out_exclusion(Schemas *schemas, const ObjectShape *shape, Shapes *out) {
    ObjectShape fewer = *shape;
    ObjectExclusion last = fewer.exclusions[--fewer.exclusion_count];
    Shape rest = as_shape(schemas_copy(schemas, &fewer)), both;
    schemas->place = last.origin.place;
    schemas->keyword = last.origin.keyword;
    if (shapes_may_overlap(schemas, rest, as_shape(last.shape), &both))
        shapes_add_all(schemas, out, shape_difference(schemas, rest, as_shape(last.shape), SIZE_MAX));
    else
        add(schemas, out, rest.object);
}

/* Adds a shape for each property that can be `witness`, and one in which it is another member. `shape` has
 * only the witnesses that are already known to be other members. */
static void place_witness(Schemas *schemas, const ObjectShape *shape, MemberRule witness, Shapes *out) {
    size_t start = out->count;
    for (size_t i = 0; i < shape->property_count; i++) {
        const SchemaProperty *property = &shape->properties[i];
        if (!schema_accepts_key(schemas, witness.keys, property->name) ||
            schema_is_empty(schemas, schema_both(schemas, property->value, witness.value)))
            continue;
        if (property->is_required &&
            schema_is_empty(schemas,
                            schema_both(schemas, property->value, schema_not(schemas, witness.value)))) {
            /* It always is the witness, so nothing else need be. */
            out->count = start;
            add(schemas, out, shape);
            return;
        }
        add(schemas, out, requiring(schemas, shape, property->name, witness.value));
    }
    if (!objects_may_have_other(schemas, shape, witness))
        return;
    ObjectShape other = *shape;
    other.witnesses =
        schemas_join(schemas, other.witnesses, other.witness_count, &witness, 1, sizeof witness);
    other.witness_count++;
    add(schemas, out, schemas_copy(schemas, &other));
}

static Shapes place_witnesses(Schemas *schemas, const ObjectShape *shape) {
    ObjectShape bare = *shape;
    bare.witness_count = 0;
    Shapes shapes = {0};
    add(schemas, &shapes, shape->witness_count > 0 ? schemas_copy(schemas, &bare) : shape);
    for (size_t w = 0; w < shape->witness_count; w++) {
        Shapes placed = {0};
        for (size_t i = 0; i < shapes.count && shapes_check_count(schemas, placed.count, 0); i++)
            place_witness(schemas, shapes.items[i].object, shape->witnesses[w], &placed);
        shapes = placed;
    }
    return shapes;
}

Shapes objects_settle(Schemas *schemas, const ObjectShape *shape) {
    SchemaOrigin outer = {schemas->place, schemas->keyword};
    Shapes waiting = {0}, settled = {0};
    add(schemas, &waiting, require_tags(schemas, shape));
    while (waiting.count > 0 && shapes_check_count(schemas, settled.count, 0)) {
        shape = waiting.items[--waiting.count].object;
        if (shape->exclusion_count > 0)
            work_out_exclusion(schemas, shape, &waiting);
        else
            shapes_add_all(schemas, &settled, place_witnesses(schemas, shape));
    }
    schemas->place = outer.place;
    schemas->keyword = outer.keyword;
    return settled;
}
