#include "text/grammar/schema/arrays.h"

const JsonArrayShape *arrays_meet(Schemas *schemas, const JsonArrayShape *one, const JsonArrayShape *other) {
    JsonArrayShape both = {
        .rest = schema_both(schemas, one->rest, other->rest),
        .prefix_count = MAX(one->prefix_count, other->prefix_count),
        .least = MAX(one->least, other->least),
        .most = MIN(one->most, other->most),
        .tally_count = one->tally_count + other->tally_count,
        .unique = one->unique ? one->unique : other->unique,
        .not_unique = one->not_unique ? one->not_unique : other->not_unique,
    };
    if (both.least > both.most || (both.not_unique && (both.unique || both.most < 2)))
        return NULL;
    Schema **prefix = schemas_take(schemas, both.prefix_count, sizeof(Schema *));
    for (size_t i = 0; prefix && i < both.prefix_count; i++)
        prefix[i] = schema_both(schemas, array_item(one, i), array_item(other, i));
    both.prefix = prefix;
    both.tallies = schemas_join(schemas, one->tallies, one->tally_count, other->tallies, other->tally_count,
                                sizeof(ItemTally));
    return schemas_copy(schemas, &both);
}

static void add(Schemas *schemas, Shapes *out, JsonArrayShape shape) {
    shapes_add(schemas, out, (Shape){SHAPE_ARRAY, .array = schemas_copy(schemas, &shape)});
}

static void add_sized(Schemas *schemas, Shapes *out, uint32_t least, uint32_t most) {
    add(schemas, out, (JsonArrayShape){.rest = schemas->anything, .least = least, .most = most});
}

static void add_tallied(Schemas *schemas, Shapes *out, ItemTally tally) {
    JsonArrayShape shape = any_array(schemas);
    shape.least = tally.least > 0 ? tally.from + tally.least : 0;
    shape.tallies = schemas_copy(schemas, &tally);
    shape.tally_count = 1;
    add(schemas, out, shape);
}

static void add_with_item(Schemas *schemas, Shapes *out, size_t index, Schema *item) {
    Schema **prefix = schemas_take(schemas, index + 1, sizeof(Schema *));
    for (size_t i = 0; prefix && i <= index; i++)
        prefix[i] = i == index ? item : schemas->anything;
    JsonArrayShape shape = any_array(schemas);
    shape.prefix = prefix;
    shape.prefix_count = shape.least = (uint32_t)index + 1;
    add(schemas, out, shape);
}

void arrays_outside(Schemas *schemas, const JsonArrayShape *shape, Shapes *out) {
    uint32_t prefix_count = (uint32_t)shape->prefix_count;
    if (shape->least > 0)
        add_sized(schemas, out, 0, shape->least - 1);
    if (shape->most != TERM_NO_LIMIT)
        add_sized(schemas, out, shape->most + 1, TERM_NO_LIMIT);
    for (size_t i = 0; i < prefix_count; i++)
        if (shape->prefix[i] != schemas->anything)
            add_with_item(schemas, out, i, schema_not(schemas, shape->prefix[i]));
    if (shape->rest == schemas->nothing)
        add_sized(schemas, out, prefix_count + 1, TERM_NO_LIMIT);
    else if (shape->rest != schemas->anything && shape->most > prefix_count)
        add_tallied(schemas, out,
                    (ItemTally){schema_not(schemas, shape->rest), prefix_count, 1, TERM_NO_LIMIT});
    for (size_t i = 0; i < shape->tally_count; i++) {
        ItemTally tally = shape->tallies[i];
        if (tally.least > 0)
            add_tallied(schemas, out, (ItemTally){tally.schema, tally.from, 0, tally.least - 1});
        if (tally.most != TERM_NO_LIMIT)
            add_tallied(schemas, out, (ItemTally){tally.schema, tally.from, tally.most + 1, TERM_NO_LIMIT});
    }
    if (shape->unique || shape->not_unique) {
        JsonArrayShape opposite = any_array(schemas);
        opposite.unique = shape->not_unique;
        opposite.not_unique = shape->unique;
        add(schemas, out, opposite);
    }
}
