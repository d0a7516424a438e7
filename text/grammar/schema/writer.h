/* What the writers of values, arrays and objects share. */
#pragma once

#include "text/grammar/schema/node.h"

typedef struct SchemaWriter SchemaWriter;
struct SchemaWriter {
    Schemas *schemas;
    Term (*value)(SchemaWriter *, Schema *); /* for items and members */
    Term space, comma;                       /* the comma has its white space */
    Term harmless_text;                      /* unless TERM_NOTHING, what every JSON string must be inside */
    Term any_number, any_integer, any_string;

    int depth;
    struct PutOff *put_off;
};

/* The one value of a kind before SHAPE_NUMBER. */
static inline Term writer_word(SchemaWriter *writer, ShapeKind kind) {
    const char *word = kind == SHAPE_NULL ? "null" : kind == SHAPE_TRUE ? "true" : "false";
    return term_text(writer->schemas->terms, span_of(word));
}

/* `inside` between quotes. */
static inline Term writer_quote(SchemaWriter *writer, Term inside) {
    Terms *terms = writer->schemas->terms;
    Term quote = term_text(terms, span_of("\""));
    if (writer->harmless_text != TERM_NOTHING)
        inside = term_both(terms, inside, writer->harmless_text);
    return TERM_SEQUENCE(terms, quote, inside, quote);
}

/* `brackets` has the opening and the closing one. `inside` does not match the empty text. */
static inline Term writer_enclose(SchemaWriter *writer, const char *brackets, Term inside,
                                  bool may_be_empty) {
    Terms *terms = writer->schemas->terms;
    Term close = term_text(terms, (Span){brackets + 1, 1}),
         full = TERM_SEQUENCE(terms, inside, writer->space, close);
    return TERM_SEQUENCE(terms, term_text(terms, (Span){brackets, 1}), writer->space,
                         may_be_empty ? term_either(terms, full, close) : full);
}
