#include "text/grammar/schema/tagged.h"

#include "text/grammar/regex.h"
#include "text/grammar/schema/strings.h"
#include "text/grammar/schema/write.h"
#include "text/grammar/schema/write_members.h"
#include "text/grammar/value_types.h"
#include "text/quote.h"

static const unsigned TYPES[SHAPE_KINDS] = {
    [SHAPE_NULL] = MAY_BE_NULL,     [SHAPE_FALSE] = MAY_BE_BOOLEAN, [SHAPE_TRUE] = MAY_BE_BOOLEAN,
    [SHAPE_NUMBER] = MAY_BE_NUMBER, [SHAPE_STRING] = MAY_BE_STRING, [SHAPE_ARRAY] = MAY_BE_ARRAY,
    [SHAPE_OBJECT] = MAY_BE_OBJECT};

/* Raw text that a reader may take for a value of each kind. Python's words count too. */
static const char *const LOOKALIKES[SHAPE_KINDS] = {
    [SHAPE_NULL] = "[ \\t\\r\\n]*(?:null|None)[ \\t\\r\\n]*",
    [SHAPE_FALSE] = "[ \\t\\r\\n]*(?:[Ff]alse|[Tt]rue)[ \\t\\r\\n]*",
    [SHAPE_TRUE] = "[ \\t\\r\\n]*(?:[Ff]alse|[Tt]rue)[ \\t\\r\\n]*",
    [SHAPE_NUMBER] = "[ \\t\\r\\n]*-?[0-9]+(?:\\.[0-9]+)?(?:[Ee][-+]?[0-9]+)?[ \\t\\r\\n]*",
    [SHAPE_ARRAY] = "[ \\t\\r\\n]*\\[[\\s\\S]*\\][ \\t\\r\\n]*",
    [SHAPE_OBJECT] = "[ \\t\\r\\n]*\\{[\\s\\S]*\\}[ \\t\\r\\n]*",
};

typedef struct {
    SchemaWriter writer;
    const Tagging *tagging;
    Term lookalikes[SHAPE_KINDS];
} Tagger;

static Term compile(Schemas *schemas, const char *pattern) {
    Term term = TERM_NOTHING;
    Error cause = {0};
    if (!regex_compile(schemas->terms, span_of(pattern), REGEX_WHOLE, SPELL_RAW, &term, &cause))
        schemas_refuse(schemas, schemas->place, NULL, "cannot be compiled: %s", cause.message);
    return term;
}

/* A reader goes by the key alone, whichever alternative it stands in. */
static unsigned types_read(const Tagger *tagger, const Span *name) {
    const json_t *types = name ? json_object_getn(tagger->tagging->types, name->data, name->size) : NULL;
    unsigned bits = (unsigned)json_integer_value(types) & MAY_BE_ANYTHING;
    return bits ? bits : MAY_BE_ANYTHING;
}

/* Leaves out the values that would be read as strings. */
static Shapes without_misread(Schemas *schemas, Shapes shapes, unsigned types) {
    Shapes kept = {0};
    for (size_t i = 0; i < shapes.count; i++)
        if (!(types & MAY_BE_STRING) || (types & TYPES[shapes.items[i].kind]))
            shapes_add(schemas, &kept, shapes.items[i]);
    return kept;
}

/* Leaves out the strings that would be read as something else, where that might not be valid. */
static Term without_lookalikes(Tagger *tagger, Term strings, unsigned types, Shapes allowed) {
    Schemas *schemas = tagger->writer.schemas;
    if (strings == TERM_NOTHING || !(types & MAY_BE_STRING))
        return TERM_NOTHING;
    for (size_t i = 0; i < allowed.count; i++)
        if (allowed.items[i].kind > SHAPE_STRING && !allowed.items[i].limits)
            types &= ~TYPES[allowed.items[i].kind];
    Term excluded[SHAPE_KINDS] = {TERM_NOTHING};
    for (ShapeKind kind = 0; kind < SHAPE_KINDS; kind++) {
        if (!LOOKALIKES[kind] || !(types & TYPES[kind]))
            continue;
        if (tagger->lookalikes[kind] == TERM_NOTHING)
            tagger->lookalikes[kind] = compile(schemas, LOOKALIKES[kind]);
        excluded[kind] = tagger->lookalikes[kind];
    }
    return term_except(schemas->terms, strings, term_any_of(schemas->terms, excluded, SHAPE_KINDS));
}

/* Whether a mark is text, which a value could hold, and not a special token. */
static bool can_be_spelled(Terms *terms, Term mark) {
    Term any_text = term_repeat(terms, term_byte_range(terms, 0, UINT8_MAX), 1, TERM_NO_LIMIT);
    return term_both(terms, mark, any_text) != TERM_NOTHING;
}

/* `text` and then `tag`, where the first `mark` is the one in the tag, which `rest` follows. */
static Term up_to(Terms *terms, Term text, Term tag, Term mark, Term rest) {
    Term whole = term_concat(terms, text, tag);
    return can_be_spelled(terms, mark)
               ? term_both(terms, whole, term_concat(terms, term_until(terms, mark, TERM_NOTHING), rest))
               : whole;
}

static Term write_member(const MemberStyle *style, Term key, const Span *name, Schema *value) {
    Tagger *tagger = style->context;
    Schemas *schemas = style->schemas;
    Terms *terms = schemas->terms;
    const MemberTags *string = &tagger->tagging->string, *other = &tagger->tagging->other;
    Shapes shapes = schema_shapes(schemas, value);
    /* A name that holds the end of a tag would be read as another. */
    if (name && shapes.count > 0 &&
        (memchr(name->data, '<', name->size) || memchr(name->data, '>', name->size)))
        schemas_refuse(
            schemas, schemas->root, NULL,
            "has the property %s, which cannot stand in this model's tags; rename it without < and >",
            span_quote(*name).text);
    Term raw = schema_strings_term(schemas, value, SPELL_RAW, STRINGS_SURELY);
    if (string->open == other->open && string->middle == other->middle) {
        unsigned types = types_read(tagger, name);
        shapes = without_misread(schemas, shapes, types);
        raw = without_lookalikes(tagger, raw, types, shapes);
    }
    Term json = writer_shapes(&tagger->writer, shapes, SHAPE_STRING);
    return term_either(
        terms,
        TERM_SEQUENCE(terms, string->open, key, string->middle,
                      up_to(terms, raw, string->close, string->close_start, string->close_rest)),
        TERM_SEQUENCE(terms, other->open, key, other->middle, json, other->close));
}

/* The keys that a schema need not name. Those that a reader has types for are not among them. */
static Term other_keys(Schemas *schemas, json_t *types) {
    Term *typed = schemas_take(schemas, json_object_size(types) + 1, sizeof *typed);
    if (!typed)
        return TERM_NOTHING;
    size_t count = 0;
    const char *key;
    const json_t *bits;
    json_object_foreach(types, key, bits) {
        typed[count++] = term_text(schemas->terms, span_of(key));
    }
    return term_except(schemas->terms, compile(schemas, "[^\\x00- \"<=>]+"),
                       term_any_of(schemas->terms, typed, count));
}

Term write_tagged(Schemas *schemas, Schema *schema, const Tagging *tagging) {
    Terms *terms = schemas->terms;
    const MemberTags *other = &tagging->other;
    Tagger tagger = {
        .writer = writer_start(schemas,
                               can_be_spelled(terms, other->close_start) ? other->close_start : TERM_NOTHING),
        .tagging = tagging,
    };
    Shapes objects = schema_shapes(schemas, schema);
    MemberStyle style = {
        .schemas = schemas,
        .separator = TERM_EMPTY,
        .spelling = SPELL_RAW,
        .other_keys = other_keys(schemas, tagging->types),
        .member = write_member,
        .context = &tagger,
    };
    Term *choices = schemas_take(schemas, objects.count, sizeof *choices);
    for (size_t i = 0; choices && i < objects.count; i++) {
        Shape shape = objects.items[i];
        bool may_be_empty = false;
        if (shape.kind == SHAPE_OBJECT)
            choices[i] = write_members(&style, shape.object ? shape.object : &ANY_OBJECT, &may_be_empty);
        if (may_be_empty)
            choices[i] = term_optional(terms, choices[i]);
    }
    writer_finish(&tagger.writer);
    return choices ? term_any_of(terms, choices, objects.count) : TERM_NOTHING;
}
