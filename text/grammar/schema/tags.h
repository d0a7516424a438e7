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

/* A string is written raw between the tags `string`, and any other value as JSON between the tags `other`. */
typedef struct {
    MemberTags string, other;
    json_t *types; /* by which a reader goes, as text/grammar/grammar.h says; or NULL */
} Tagging;
