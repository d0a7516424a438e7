/* Compiles JSON Schemas to terms. docs/json-schema.md says what is enforced, and node.h how. */
#pragma once

#include "text/grammar/schema/tags.h"
#include "json/json.h"

/* The JSON texts that `schema` accepts, with no white space before or after. `*out` may be TERM_NOTHING. */
bool schema_compile(Terms *terms, const json_t *schema, Term *out, Error *err);

/* The members of the objects that `schema` accepts. */
bool schema_compile_tagged(Terms *terms, const json_t *schema, const Tagging *tagging, Term *out, Error *err);
