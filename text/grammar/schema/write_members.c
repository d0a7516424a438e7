#include "text/grammar/schema/write_members.h"

#include "text/grammar/schema/settle.h"
#include "text/grammar/schema/strings.h"

#define MAX_KEY_CLASSES 256

/* Keys that no property has, and that the same rules apply to. */
typedef struct {
    Term keys;
    Schema *value;
} KeyClass;

typedef struct {
    KeyClass *items;
    size_t count;
} KeyClasses;

static Term keys_of(const MemberStyle *style, Schema *keys, StringsSide side) {
    return schema_strings_term(style->schemas, keys, style->spelling, side);
}

static void apply_rule(const MemberStyle *style, KeyClasses *classes, MemberRule rule) {
    Schemas *schemas = style->schemas;
    bool is_for_all = rule.keys == schemas->anything;
    KeyClass *split = schemas_take(schemas, 2 * classes->count, sizeof *split);
    size_t count = 0;
    for (size_t i = 0; split && i < classes->count; i++) {
        KeyClass inside = {classes->items[i].keys, schema_both(schemas, classes->items[i].value, rule.value)};
        KeyClass outside = {TERM_NOTHING, classes->items[i].value};
        if (!is_for_all)
            outside.keys = term_except(schemas->terms, inside.keys, keys_of(style, rule.keys, STRINGS_MAYBE));
        if (inside.value == schemas->nothing)
            inside.keys = TERM_NOTHING;
        else if (!is_for_all)
            inside.keys = term_both(schemas->terms, inside.keys, keys_of(style, rule.keys, STRINGS_SURELY));
        if (inside.keys != TERM_NOTHING)
            split[count++] = inside;
        if (outside.keys != TERM_NOTHING)
            split[count++] = outside;
    }
    *classes = (KeyClasses){split, count};
    if (count > MAX_KEY_CLASSES)
        schemas_refuse(
            schemas, rule.keys->json, "patternProperties",
            "cannot be enforced: its patterns overlap in more than %d ways. Anchor them with ^ and $",
            MAX_KEY_CLASSES);
}

/* No key of these spells a property's name in any way, so none can take the place of a checked value. */
static KeyClasses classify_other_keys(const MemberStyle *style, const ObjectShape *shape) {
    Schemas *schemas = style->schemas;
    KeyClass all = {style->other_keys, schemas->anything};
    KeyClasses classes = {schemas_copy(schemas, &all), 1};
    if (!classes.items)
        return (KeyClasses){0};
    /* The rules that forbid come first, so that there is less to divide. */
    for (int forbids = 1; forbids >= 0; forbids--)
        for (size_t i = 0; i < shape->rule_count && classes.count > 0 && schemas_ok(schemas); i++)
            if ((shape->rules[i].value == schemas->nothing) == forbids)
                apply_rule(style, &classes, shape->rules[i]);
    Term *names = classes.count > 0 ? schemas_take(schemas, shape->property_count, sizeof *names) : NULL;
    if (!names)
        return (KeyClasses){0};
    for (size_t i = 0; i < shape->property_count; i++)
        names[i] = spell_text(schemas->terms, shape->properties[i].name, style->spelling);
    Term named = term_any_of(schemas->terms, names, shape->property_count);
    for (size_t i = 0; i < classes.count; i++)
        classes.items[i].keys = term_except(schemas->terms, classes.items[i].keys, named);
    return classes;
}

static Term one_member_of(const MemberStyle *style, KeyClasses classes, MemberRule also) {
    Schemas *schemas = style->schemas;
    Term *choices = schemas_take(schemas, classes.count, sizeof *choices);
    for (size_t i = 0; choices && i < classes.count; i++) {
        Term keys = classes.items[i].keys;
        if (also.keys != schemas->anything)
            keys = term_both(schemas->terms, keys, keys_of(style, also.keys, STRINGS_SURELY));
        if (keys != TERM_NOTHING)
            choices[i] =
                style->member(style, keys, NULL, schema_both(schemas, classes.items[i].value, also.value));
    }
    return choices ? term_any_of(schemas->terms, choices, classes.count) : TERM_NOTHING;
}

/* The members after the properties. Their keys may repeat, so however many there are, they surely make only
 * one. For the same reason a witness is the last, which no repeat can overwrite, unless any value would do.
 */
typedef struct {
    Term any, witness;
    bool needs_witness, is_witness_last;
} OtherMembers;

static OtherMembers other_members(const MemberStyle *style, const ObjectShape *shape) {
    Schemas *schemas = style->schemas;
    KeyClasses classes = classify_other_keys(style, shape);
    MemberRule witness = {schemas->anything, schemas->anything};
    OtherMembers others = {.any = one_member_of(style, classes, witness),
                           .needs_witness = shape->witness_count > 0};
    for (size_t i = 0; i < shape->witness_count; i++) {
        witness.keys = schema_both(schemas, witness.keys, shape->witnesses[i].keys);
        witness.value = schema_both(schemas, witness.value, shape->witnesses[i].value);
    }
    if (others.needs_witness)
        others.witness = one_member_of(style, classes, witness);
    others.is_witness_last = witness.value != schemas->anything;
    return others;
}

/* From one to `room` of them. */
static Term some_others(const MemberStyle *style, const OtherMembers *others, uint32_t room) {
    Terms *terms = style->schemas->terms;
    if (room == 0)
        return TERM_NOTHING;
    uint32_t more = room == TERM_NO_LIMIT ? room : room - 1;
    Term following = term_repeat(terms, term_concat(terms, style->separator, others->any), 0, more);
    if (!others->needs_witness)
        return term_concat(terms, others->any, following);
    Term leading = term_repeat(terms, term_concat(terms, others->any, style->separator), 0, more);
    return TERM_SEQUENCE(terms, leading, others->witness,
                         others->is_witness_last || room != TERM_NO_LIMIT ? TERM_EMPTY : following);
}

/* The count of members so far matters up to `top`. With `is_open`, that state stands for any higher count
 * too. */
typedef struct {
    uint32_t top, room_at_top;
    bool is_open;
} MemberCounts;

static MemberCounts counts_of(const ObjectShape *shape) {
    uint32_t listed = (uint32_t)shape->property_count, needed = MAX(MIN(shape->least, listed), 1);
    if (shape->most == TERM_NO_LIMIT)
        return (MemberCounts){needed, TERM_NO_LIMIT, true};
    /* Under a generous limit, setting room aside for all properties is cheaper than counting them. */
    if (listed > 16 && shape->most >= 2 * listed)
        return (MemberCounts){needed, shape->most - listed, true};
    uint32_t top = MIN(shape->most, listed);
    return (MemberCounts){top, shape->most - top, false};
}

static Term write_settled(const MemberStyle *style, const ObjectShape *shape, bool *may_be_empty) {
    Schemas *schemas = style->schemas;
    Terms *terms = schemas->terms;
    *may_be_empty = shape->least == 0 && shape->witness_count == 0;
    MemberCounts counts = counts_of(shape);
    OtherMembers others = other_members(style, shape);
    /* What may follow the properties so far, for each count above 0, and each way to begin. */
    Term *after = schemas_take(schemas, counts.top + 1, sizeof *after);
    Term *firsts = schemas_take(schemas, shape->property_count + 1, sizeof *firsts);
    if (!after || !firsts || shape->least > shape->most)
        return TERM_NOTHING;
    size_t first_count = 0, usable = 0;
    for (uint32_t count = 0; count <= counts.top; count++) {
        uint32_t room =
            count == counts.top || shape->most == TERM_NO_LIMIT ? counts.room_at_top : shape->most - count;
        Term some = count + 1 >= shape->least ? some_others(style, &others, room) : TERM_NOTHING;
        if (count == 0)
            firsts[first_count++] = some;
        after[count] = term_concat(terms, style->separator, some);
        if (count >= shape->least && !others.needs_witness)
            after[count] = term_optional(terms, after[count]);
    }
    for (size_t i = shape->property_count; i-- > 0 && schemas_spend(schemas, counts.top);) {
        const SchemaProperty *property = &shape->properties[i];
        Term member = style->member(style, string_literal(schemas, property->name, style->spelling),
                                    &property->name, property->value);
        Term separated = term_concat(terms, style->separator, member);
        usable += member != TERM_NOTHING;
        if (property->is_required) {
            first_count = 0;
            *may_be_empty = false;
        }
        if (counts.top > 0)
            firsts[first_count++] = term_concat(terms, member, after[1]);
        for (uint32_t count = 1; count < counts.top; count++)
            after[count] = term_either(terms, term_concat(terms, separated, after[count + 1]),
                                       property->is_required ? TERM_NOTHING : after[count]);
        Term at_top = counts.is_open ? separated : TERM_NOTHING;
        after[counts.top] = term_concat(terms, property->is_required ? at_top : term_optional(terms, at_top),
                                        after[counts.top]);
    }
    if (shape->least > usable + 1 && others.any != TERM_NOTHING)
        schemas_refuse(schemas, shape->least_at.place, shape->least_at.keyword,
                       "cannot be enforced: it needs two or more keys that \"properties\" does not name, and "
                       "those could repeat");
    return term_any_of(terms, firsts, first_count);
}

Term write_members(const MemberStyle *style, const ObjectShape *shape, bool *may_be_empty) {
    Shapes settled = objects_settle(style->schemas, shape);
    Term *choices = schemas_take(style->schemas, settled.count, sizeof *choices);
    *may_be_empty = false;
    for (size_t i = 0; choices && i < settled.count; i++) {
        bool has_empty;
        choices[i] = write_settled(style, settled.items[i].object, &has_empty);
        *may_be_empty = *may_be_empty || has_empty;
    }
    return choices ? term_any_of(style->schemas->terms, choices, settled.count) : TERM_NOTHING;
}
