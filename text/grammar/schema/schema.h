/* Compiles JSON Schemas to terms. */
#pragma once

#include "text/grammar/term.h"
#include "json/json.h"

/* What stands before a key, between it and its value, and after the value. Each is a sequence of marks. */
typedef struct {
    Term open, middle, close;
    /* The mark by which a reader finds the end of a value: the first in `close`, without white space around
     * it. It is TERM_EMPTY if there is none. `close_rest` is what follows it there. */
    Term close_start, close_rest;
} MemberTags;

/* The JSON texts that `schema` accepts, with no white space before or after. `*out` may be TERM_NOTHING. */
bool schema_compile(Terms *terms, const json_t *schema, Term *out, Error *err);

/* The members of the objects that `schema` accepts. A string is written raw between the tags `string`, and
 * any other value as JSON between the tags `other`. */
bool schema_compile_tagged(Terms *terms, const json_t *schema, const MemberTags *string,
                           const MemberTags *other, Term *out, Error *err);
