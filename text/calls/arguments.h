/* Reads one call's arguments, in any style, and writes them as a JSON object. */
#pragma once

#include "text/calls/mender.h"
#include "text/calls/syntax.h"

typedef enum {
    AT_BRACE, /* before an object */
    AT_OBJECT,
    AT_TAG, /* before a tagged key, or the end of them all */
    AT_KEY,
    AT_PADDING,
    AT_VALUE,
    AT_END,
} ArgumentsPlace;

/* What a tagged value has turned out to be. */
typedef enum { TAGGED_UNKNOWN, TAGGED_STRING, TAGGED_NESTED } TaggedKind;

/* Starts as {0}, and ends with arguments_free. */
typedef struct {
    const Syntax *syntax;
    const Tool *tool;
    ArgumentsPlace place;
    Mender mender;
    bool has_members;
    unsigned types; /* that the tagged value may have */
    TaggedKind kind;
    Tape held;     /* a tagged key, or a value whose kind is unknown */
    size_t blanks; /* at the start of that value */
} ArgumentReader;

/* `tool` may be NULL for arguments in JSON. */
void arguments_begin(ArgumentReader *reader, const Syntax *syntax, const Tool *tool);

/* Takes as much of `text` as can be decided, and returns its size. The arguments are over at AT_END. */
size_t arguments_read(ArgumentReader *reader, Span text, Tape *out);

void arguments_free(ArgumentReader *reader);
