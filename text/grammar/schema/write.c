#include "text/grammar/schema/write.h"

#include "text/grammar/schema/strings.h"
#include "text/grammar/schema/write_array.h"
#include "text/grammar/schema/write_members.h"
#include "text/grammar/schema/write_number.h"

/* A value that lies deeper is put off behind a rule, which bounds the C stack. */
#define MAX_INLINE_DEPTH 24

typedef struct PutOff {
    Schema *schema;
    struct PutOff *next;
} PutOff;

static Term write_member(const MemberStyle *style, Term key, const Span *name, Schema *value) {
    SchemaWriter *writer = style->context;
    Terms *terms = writer->schemas->terms;
    (void)name;
    return TERM_SEQUENCE(terms, writer_quote(writer, key), term_text(terms, span_of(":")), writer->space,
                         writer->value(writer, value));
}

static Term write_object(SchemaWriter *writer, const ObjectShape *shape) {
    MemberStyle style = {
        .schemas = writer->schemas,
        .separator = writer->comma,
        .spelling = SPELL_JSON_PLAIN,
        .other_keys = strings_term(writer->schemas, NULL, SPELL_JSON_PLAIN, STRINGS_SURELY),
        .member = write_member,
        .context = writer,
    };
    bool may_be_empty;
    Term members = write_members(&style, shape, &may_be_empty);
    return writer_enclose(writer, "{}", members, may_be_empty);
}

static Term write_any_number(SchemaWriter *writer, const NumberShape *shape) {

    if (shape->only || shape->multiple_count > 0 || isfinite(shape->low.at.rounded) ||
        isfinite(shape->high.at.rounded))
        return write_number(writer->schemas, shape);
    Term *known = shape->is_integer ? &writer->any_integer : &writer->any_number;
    if (*known == TERM_NOTHING)
        *known = write_number(writer->schemas, shape);
    return *known;
}

static Term write_string(SchemaWriter *writer, const StringShape *shape) {
    if (shape)
        return writer_quote(writer, strings_term(writer->schemas, shape, SPELL_JSON_PLAIN, STRINGS_SURELY));
    if (writer->any_string == TERM_NOTHING)
        writer->any_string =
            writer_quote(writer, strings_term(writer->schemas, NULL, SPELL_JSON, STRINGS_SURELY));
    return writer->any_string;
}

static Term write_shape(SchemaWriter *writer, Shape shape) {
    JsonArrayShape any = any_array(writer->schemas);
    switch (shape.kind) {
    case SHAPE_NULL:
    case SHAPE_FALSE:
    case SHAPE_TRUE: return writer_word(writer, shape.kind);
    case SHAPE_NUMBER: return write_any_number(writer, shape.number ? shape.number : &ANY_NUMBER);
    case SHAPE_STRING: return write_string(writer, shape.string);
    case SHAPE_ARRAY: return write_array(writer, shape.array ? shape.array : &any);
    default: return write_object(writer, shape.object ? shape.object : &ANY_OBJECT);
    }
}

Term writer_shapes(SchemaWriter *writer, Shapes shapes, ShapeKind skipped) {
    Schemas *schemas = writer->schemas;
    Term *choices = schemas_take(schemas, shapes.count, sizeof *choices);
    for (size_t i = 0; choices && i < shapes.count && schemas_ok(schemas); i++)
        if (shapes.items[i].kind != skipped)
            choices[i] = write_shape(writer, shapes.items[i]);
    return choices ? term_any_of(schemas->terms, choices, shapes.count) : TERM_NOTHING;
}

/* While this runs, `schema->term` is the rule by which the schema's own parts refer to it, if they do. */
static void write_now(SchemaWriter *writer, Schema *schema) {
    Schemas *schemas = writer->schemas;
    const json_t *place = schemas->place;
    Shapes shapes = schema_shapes(schemas, schema);
    schemas->place = schema->json;
    writer->depth++;
    Term body = writer_shapes(writer, shapes, SHAPE_KINDS);
    writer->depth--;
    schemas_ok(schemas);
    schemas->place = place;
    if (schema->term != TERM_NOTHING)
        term_define(schemas->terms, schema->term, body);
    else
        schema->term = body;
    schema->writing = SCHEMA_DONE;
}

static Term write_value(SchemaWriter *writer, Schema *schema) {
    Schemas *schemas = writer->schemas;
    if (schema->writing == SCHEMA_WAITING && schemas_ok(schemas)) {
        schema->writing = SCHEMA_UNDER_WAY;
        if (writer->depth < MAX_INLINE_DEPTH || schema == schemas->nothing) {
            write_now(writer, schema);
        } else {
            PutOff later = {schema, writer->put_off};
            writer->put_off = schemas_copy(schemas, &later);
        }
    }
    if (schema->writing == SCHEMA_UNDER_WAY && schema->term == TERM_NOTHING)
        schema->term = term_rule(schemas->terms);
    return schema->term;
}

SchemaWriter writer_start(Schemas *schemas, Term banned) {
    Terms *terms = schemas->terms;
    SchemaWriter writer = {.schemas = schemas, .value = write_value, .space = spell_json_space(terms)};
    writer.comma = term_concat(terms, term_text(terms, span_of(",")), writer.space);
    if (banned != TERM_NOTHING)
        writer.harmless_text = term_until(terms, TERM_NOTHING, banned);
    return writer;
}

void writer_finish(SchemaWriter *writer) {
    while (writer->put_off && schemas_ok(writer->schemas)) {
        Schema *schema = writer->put_off->schema;
        writer->put_off = writer->put_off->next;
        write_now(writer, schema);
    }
}
