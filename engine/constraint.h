/* Holds a request's output to a grammar, of which the engine knows nothing else. A constraint stands after
 * some tokens of the output, and all that it says must follow from those alone. */
#pragma once

#include "common/error.h"

typedef struct Constraint Constraint;

struct Constraint {
    /* Fills a mask (common/tensor/sampling.h) for the next token. It allows at least one. */
    bool (*mask)(Constraint *, uint32_t *mask, Error *);
    /* Moves past a token, unless that is not `*allowed` or this fails. */
    bool (*advance)(Constraint *, int32_t token, bool *allowed, Error *);
    void (*rewind)(Constraint *, int tokens);
    /* Guesses up to `most` tokens that spell the text which must come next. Returns their number. */
    int (*forced)(Constraint *, int32_t *tokens, int most);
    void (*destroy)(Constraint *);
};
