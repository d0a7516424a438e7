#include "text/grammar/schema/tagged.h"

#include "text/grammar/regex.h"
#include "text/grammar/schema/strings.h"
#include "text/grammar/schema/write.h"
#include "text/grammar/schema/write_members.h"
#include "text/quote.h"

#define ALL_KINDS ((1u << SHAPE_KINDS) - 1)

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
    const MemberTags *string, *other;
    Shapes objects;
    Term lookalikes[SHAPE_KINDS];
} Tagger;

static Term compile(Schemas *schemas, const char *pattern) {
    Term term = TERM_NOTHING;
    Error cause = {0};
    if (!regex_compile(schemas->terms, span_of(pattern), REGEX_WHOLE, SPELL_RAW, &term, &cause))
        schemas_refuse(schemas, schemas->place, NULL, "cannot be compiled: %s", cause.message);
    return term;
}

/* The kinds that a reader of types may believe a schema to allow. It does not follow negations. */
static unsigned apparent_kinds(Schemas *schemas, Schema *schema) {
    unsigned kinds = 0;
    for (size_t i = 0; i < schema->part_count; i++)
        kinds |= apparent_kinds(schemas, schema->parts[i]);
    if (schema->kind == SCHEMA_NOT || schema->kind == SCHEMA_ALL)
        return kinds;
    if (schema->kind == SCHEMA_SOURCE &&
        (json_object_get(schema->json, "not") || json_object_get(schema->json, "if")) &&
        !json_is_string(json_object_get(schema->json, "type")))
        return ALL_KINDS;
    Shapes shapes = schema_shapes(schemas, schema);
    for (size_t i = 0; i < shapes.count; i++)
        kinds |= 1u << shapes.items[i].kind;
    return kinds;
}

/* A reader goes by the key alone, whichever alternative it stands in, and knows only declared keys. */
static unsigned kinds_read(Tagger *tagger, const Span *name) {
    Schemas *schemas = tagger->writer.schemas;
    unsigned kinds = 0;
    for (size_t i = 0; name && i < tagger->objects.count && schemas_spend(schemas, 1); i++) {
        Shape shape = tagger->objects.items[i];
        const SchemaProperty *property =
            shape.kind == SHAPE_OBJECT && shape.object ? object_property(shape.object, *name) : NULL;
        if (property && property->is_declared)
            kinds |= apparent_kinds(schemas, property->value);
    }
    return kinds ? kinds : ALL_KINDS;
}

/* Leaves out the strings that would be read as something else, where that might not be valid. */
static Term without_lookalikes(Tagger *tagger, Term strings, const Span *name, Shapes allowed) {
    Schemas *schemas = tagger->writer.schemas;
    unsigned kinds = kinds_read(tagger, name);
    for (size_t i = 0; i < allowed.count; i++)
        if (allowed.items[i].kind > SHAPE_STRING && !allowed.items[i].limits)
            kinds &= ~(1u << allowed.items[i].kind);
    Term excluded[SHAPE_KINDS] = {TERM_NOTHING};
    for (ShapeKind kind = 0; kind < SHAPE_KINDS; kind++) {
        if (!LOOKALIKES[kind] || !(kinds >> kind & 1))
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
    const MemberTags *string = tagger->string, *other = tagger->other;
    Shapes shapes = schema_shapes(schemas, value);
    /* A name that holds the end of a tag would be read as another. */
    if (name && shapes.count > 0 &&
        (memchr(name->data, '<', name->size) || memchr(name->data, '>', name->size)))
        schemas_refuse(
            schemas, schemas->root, NULL,
            "has the property %s, which cannot stand in this model's tags; rename it without < and >",
            span_quote(*name).text);
    Term raw = schema_strings_term(schemas, value, SPELL_RAW, STRINGS_SURELY);
    if (raw != TERM_NOTHING && string->open == other->open && string->middle == other->middle)
        raw = without_lookalikes(tagger, raw, name, shapes);
    Term json = writer_shapes(&tagger->writer, shapes, SHAPE_STRING);
    return term_either(
        terms,
        TERM_SEQUENCE(terms, string->open, key, string->middle,
                      up_to(terms, raw, string->close, string->close_start, string->close_rest)),
        TERM_SEQUENCE(terms, other->open, key, other->middle, json, other->close));
}

Term write_tagged(Schemas *schemas, Schema *schema, const MemberTags *string, const MemberTags *other) {
    Terms *terms = schemas->terms;
    Tagger tagger = {
        .writer = writer_start(schemas,
                               can_be_spelled(terms, other->close_start) ? other->close_start : TERM_NOTHING),
        .string = string,
        .other = other,
        .objects = schema_shapes(schemas, schema),
    };
    MemberStyle style = {
        .schemas = schemas,
        .separator = TERM_EMPTY,
        .spelling = SPELL_RAW,
        .other_keys = compile(schemas, "[^\\x00- \"<=>]+"),
        .member = write_member,
        .context = &tagger,
    };
    Term *choices = schemas_take(schemas, tagger.objects.count, sizeof *choices);
    for (size_t i = 0; choices && i < tagger.objects.count; i++) {
        Shape shape = tagger.objects.items[i];
        bool may_be_empty = false;
        if (shape.kind == SHAPE_OBJECT)
            choices[i] = write_members(&style, shape.object ? shape.object : &ANY_OBJECT, &may_be_empty);
        if (may_be_empty)
            choices[i] = term_optional(terms, choices[i]);
    }
    writer_finish(&tagger.writer);
    return choices ? term_any_of(terms, choices, tagger.objects.count) : TERM_NOTHING;
}
