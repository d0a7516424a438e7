/* Writes the terms of JSON values. */
#pragma once

#include "text/grammar/schema/writer.h"

/* No JSON string that it writes holds a match of `banned`, which may be TERM_NOTHING. */
SchemaWriter writer_start(Schemas *schemas, Term banned);

/* The values of the shapes whose kind is not `skipped`, which may be SHAPE_KINDS. */
Term writer_shapes(SchemaWriter *writer, Shapes shapes, ShapeKind skipped);

/* Defines the rules that the terms so far call. */
void writer_finish(SchemaWriter *writer);
