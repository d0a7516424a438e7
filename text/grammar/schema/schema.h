/* Compiles JSON Schemas to terms. */
#pragma once

#include "json/json.h"
#include "text/grammar/term.h"

/* What stands before a key, between it and its value, and after the value. Each is a sequence of marks. */
typedef struct {
    Term open, middle, close;
    Term close_start; /* the first mark of `close` alone, or TERM_EMPTY if it has none */
} MemberTags;

/* The JSON texts that `schema` accepts, with no white space before or after. `*out` may be TERM_NOTHING. */
bool schema_compile(Terms *terms, const json_t *schema, Term *out, Error *err);

/* The members of the objects that `schema` accepts. A string is written raw between the tags `string`, and
 * any other value as JSON between the tags `other`. */
bool schema_compile_tagged(Terms *terms, const json_t *schema, const MemberTags *string,
                           const MemberTags *other, Term *out, Error *err);
