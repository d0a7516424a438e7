/* The instructions that are modelled. Whatever matches no form is refused. */
#pragma once

#include "tests/gpusim/ptx/kernel.h"

/* In both patterns, (a|b|) stands for any one of its choices, which may be empty and do not nest.
 * A shape has a letter for each operand: s for a scalar, but l if it is the first and has 64 bits; a for an
 * address; p for a pair such as %r1|%p1; and a digit for a vector of that many. */
typedef struct {
    const char *opcode, *shape;
    Action *run;
    void (*prepare)(Instruction *in, const char *opcode); /* may be NULL */
    Flow flow;
} Form;

/* Each ends with a NULL opcode. */
extern const Form AVX512_FORMS[], ARITHMETIC_FORMS[], ACCESS_FORMS[], COLLECTIVE_FORMS[];

/* NULL if there is none. For one thread at a time. */
const Form *form_find(const char *opcode, const char *shape);
const Form *form_find_in(const Form *table, const char *opcode, const char *shape);

/* Whether `part`, such as ".rn", is one of the opcode's. */
bool opcode_has(const char *opcode, const char *part);

/* The index of the first of `parts` that it has, or `count`. */
uint32_t opcode_choice(const char *opcode, const char *const *parts, size_t count);
