#pragma once

#include "text/grammar/schema/arrays.h"
#include "text/grammar/schema/writer.h"

/* The term for a set of arrays. */
Term write_array(SchemaWriter *writer, const JsonArrayShape *given);
