#include "text/grammar/schema/write_array.h"

#include "text/grammar/schema/numbers.h"
#include "text/grammar/schema/strings.h"
#include "text/grammar/schema/write_number.h"

#define MAX_TALLIES 4
#define MAX_TALLY_STATES 16384

/* Up to this many values may come in any order, which takes a term for each subset. */
#define MAX_SHUFFLED 10

static Term plain_items(SchemaWriter *writer, const JsonArrayShape *shape) {
    Terms *terms = writer->schemas->terms;
    uint32_t head = MIN(MAX((uint32_t)shape->prefix_count, 1), shape->most);
    Term rest = TERM_EMPTY;
    if (shape->most > head)
        rest = term_repeat(terms, term_concat(terms, writer->comma, writer->value(writer, shape->rest)),
                           MAX(shape->least, head) - head,
                           shape->most == TERM_NO_LIMIT ? TERM_NO_LIMIT : shape->most - head);
    for (uint32_t i = head; i-- > 0;) {
        rest = TERM_SEQUENCE(terms, i > 0 ? writer->comma : TERM_EMPTY,
                             writer->value(writer, array_item(shape, i)), rest);
        if (i >= shape->least && i > 0)
            rest = term_optional(terms, rest);
    }
    return rest;
}

/* ---- Counting the items that match ---- */

/* A state has a digit for each tally: its count so far, up to where more makes no difference. */
static size_t radix_of(const ItemTally *tally) {
    return (size_t)(tally->most == TERM_NO_LIMIT ? tally->least : tally->most) + 1;
}

static bool is_satisfied(const JsonArrayShape *shape, size_t state) {
    for (size_t t = 0; t < shape->tally_count; state /= radix_of(&shape->tallies[t++]))
        if (state % radix_of(&shape->tallies[t]) < shape->tallies[t].least)
            return false;
    return true;
}

/* The item at `index` that counts for just the tallies in the bits of `counted`. Moves `*state` past it. */
static Term counted_item(SchemaWriter *writer, const JsonArrayShape *shape, size_t index, unsigned counted,
                         size_t *state) {
    Schemas *schemas = writer->schemas;
    Schema *item = array_item(shape, index);
    size_t weight = 1;
    for (size_t t = 0; t < shape->tally_count; weight *= radix_of(&shape->tallies[t++])) {
        const ItemTally *tally = &shape->tallies[t];
        bool is_full = *state / weight % radix_of(tally) == radix_of(tally) - 1;
        if (counted >> t & 1) {
            if (is_full || index < tally->from)
                return TERM_NOTHING;
            item = schema_both(schemas, item, tally->schema);
            *state += weight;
        } else if (tally->most != TERM_NO_LIMIT && index >= tally->from) {
            item = schema_both(schemas, item, schema_not(schemas, tally->schema));
        }
    }
    return term_concat(schemas->terms, index > 0 ? writer->comma : TERM_EMPTY, writer->value(writer, item));
}

static Term tallied_items(SchemaWriter *writer, const JsonArrayShape *shape) {
    Schemas *schemas = writer->schemas;
    Terms *terms = schemas->terms;
    /* From the index `last` on, either no item follows or all indices are alike. */
    size_t last = MAX(MAX(shape->prefix_count, 1), shape->least), state_count = 1;
    for (size_t t = 0; t < shape->tally_count && state_count <= MAX_TALLY_STATES; t++) {
        last = MAX(last, shape->tallies[t].from);
        state_count *= radix_of(&shape->tallies[t]);
    }
    if (shape->most != TERM_NO_LIMIT)
        last = shape->most;
    if (shape->tally_count > MAX_TALLIES || state_count > MAX_TALLY_STATES / (last + 1)) {
        schemas_refuse(schemas, shape->tallies[0].schema->json, "contains",
                       "cannot be enforced: it, or a negated \"items\", has too much to count");
        return TERM_NOTHING;
    }
    /* What may follow in each state. An item never lowers the state, so one row serves all indices. */
    Term *after = schemas_take(schemas, state_count, sizeof *after);
    for (size_t index = last + 1; after && index-- > 0;)
        for (size_t i = 0; i < state_count && schemas_spend(schemas, 1u << shape->tally_count); i++) {
            size_t state = index == last ? state_count - 1 - i : i;
            bool may_end = index > 0 && index >= shape->least && is_satisfied(shape, state);
            Term choices[(1 << MAX_TALLIES) + 1] = {may_end ? TERM_EMPTY : TERM_NOTHING}, loop = TERM_EMPTY;
            for (unsigned counted = 0; index < shape->most && counted < 1u << shape->tally_count; counted++) {
                size_t next = state;
                Term item = counted_item(writer, shape, index, counted, &next);
                if (index == last && counted == 0)
                    loop = term_repeat(terms, item, 0, TERM_NO_LIMIT);
                else if (item != TERM_NOTHING)
                    choices[counted + 1] = term_concat(terms, item, after[next]);
            }
            after[state] = term_concat(terms, loop, term_any_of(terms, choices, COUNT_OF(choices)));
        }
    return after ? after[0] : TERM_NOTHING;
}

/* ---- Items that all differ ---- */

typedef struct {
    Term *items;
    size_t count;
} Literals;

static size_t count_listed(Shape shape) {
    const StringSet *set = shape.kind == SHAPE_STRING ? strings_listed(shape.string) : NULL;
    if (shape.kind == SHAPE_NUMBER)
        return shape.number ? shape.number->only_count : 0;
    return set ? set->count : shape.kind < SHAPE_NUMBER;
}

static Term literal_of(SchemaWriter *writer, Shape shape, size_t index) {
    Schemas *schemas = writer->schemas;
    if (shape.kind == SHAPE_NUMBER)
        return write_number(
            schemas, &(NumberShape){.is_integer = true, .only = &shape.number->only[index], .only_count = 1});
    if (shape.kind != SHAPE_STRING)
        return writer_word(writer, shape.kind);
    Span text = strings_listed(shape.string)->items[index];
    if (!strings_have(schemas, shape.string, text, STRINGS_SURELY))
        return TERM_NOTHING;
    return writer_quote(writer, string_literal(schemas, text, SPELL_JSON));
}

/* Each has one spelling, so different terms are different values. False if the values are not listed. */
static bool list_values(SchemaWriter *writer, Schema *schema, Literals *out) {
    Schemas *schemas = writer->schemas;
    Shapes shapes = schema_shapes(schemas, schema);
    size_t total = 0;
    for (size_t i = 0; i < shapes.count; i++) {
        if (count_listed(shapes.items[i]) == 0)
            return false;
        total += count_listed(shapes.items[i]);
    }
    *out = (Literals){schemas_take(schemas, total, sizeof(Term)), 0};
    for (size_t i = 0; out->items && i < shapes.count; i++)
        for (size_t j = 0; j < count_listed(shapes.items[i]) && schemas_spend(schemas, out->count / 32);
             j++) {
            Term literal = literal_of(writer, shapes.items[i], j);
            for (size_t k = 0; k < out->count; k++)
                if (out->items[k] == literal)
                    literal = TERM_NOTHING;
            if (literal != TERM_NOTHING)
                out->items[out->count++] = literal;
        }
    return true;
}

static Term shuffled(SchemaWriter *writer, const JsonArrayShape *shape, Literals values) {
    Terms *terms = writer->schemas->terms;
    Term after[1 << MAX_SHUFFLED] = {TERM_NOTHING};
    for (unsigned used = 1u << values.count; used-- > 0;) {
        uint32_t count = (uint32_t)__builtin_popcount(used);
        Term choices[MAX_SHUFFLED] = {TERM_NOTHING};
        for (size_t i = 0; i < values.count && count < shape->most; i++)
            if (!(used >> i & 1))
                choices[i] = term_concat(terms, values.items[i], after[used | 1u << i]);
        Term more = term_concat(terms, count > 0 ? writer->comma : TERM_EMPTY,
                                term_any_of(terms, choices, values.count));
        after[used] = count > 0 && count >= shape->least ? term_optional(terms, more) : more;
    }
    return after[0];
}

static Term unique_items(SchemaWriter *writer, const JsonArrayShape *shape) {
    Literals values;
    if (shape->prefix_count == 0 && shape->tally_count == 0 && list_values(writer, shape->rest, &values) &&
        values.count <= MAX_SHUFFLED)
        return shuffled(writer, shape, values);
    schemas_refuse(writer->schemas, shape->unique, "uniqueItems",
                   "cannot be enforced unless \"items\" lists at most %d plain values. Remove it, and check "
                   "the answer for repeats",
                   MAX_SHUFFLED);
    return TERM_NOTHING;
}

Term write_array(SchemaWriter *writer, const JsonArrayShape *given) {
    Schemas *schemas = writer->schemas;
    JsonArrayShape shape = *given;
    if (shape.rest == schemas->nothing)
        shape.most = MIN(shape.most, (uint32_t)shape.prefix_count);
    if (shape.least > shape.most)
        return TERM_NOTHING;
    if (shape.not_unique)
        schemas_refuse(schemas, shape.not_unique, "uniqueItems",
                       "cannot be enforced where it must not hold, as under \"not\" or \"oneOf\"");
    Term items = shape.most == 0                  ? TERM_NOTHING
                 : shape.unique && shape.most > 1 ? unique_items(writer, &shape)
                 : shape.tally_count > 0          ? tallied_items(writer, &shape)
                                                  : plain_items(writer, &shape);
    return writer_enclose(writer, "[]", items, shape.least == 0 && is_satisfied(&shape, 0));
}
