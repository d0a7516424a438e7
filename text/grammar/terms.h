/* The store that holds a grammar's terms, with its budget of work. term.h builds them. */
#pragma once

#include "text/buffer.h"

typedef struct Terms Terms;
typedef uint32_t Term;

enum {
    TERM_NOTHING, /* matches nothing. Every empty term without calls is this one */
    TERM_EMPTY,   /* matches the empty text */
};

#define TERM_NO_LIMIT UINT32_MAX

Terms *terms_create(Error *err);

/* Accepts NULL. */
void terms_free(Terms *terms);

/* False, with the reason, if anything has failed so far. */
bool terms_ok(const Terms *terms, Error *err);

/* Counts work of the caller's own against the budget, in units of some tens of nanoseconds. False once
 * anything has failed. */
bool terms_spend(Terms *terms, size_t units);
