/* Sets of numbers. */
#pragma once

#include "text/grammar/schema/decimal.h"
#include "text/grammar/schema/node.h"

#include <math.h>

/* From here on Jansson gives a real for an integer, so the schema may have meant a neighbour of it. */
#define NUMBER_INEXACT_FROM 0x1p63L

/* The multiples of factor × 10^power, or all other numbers. */
typedef struct {
    uint64_t factor;
    int power;
    bool is_negated;
    const json_t *place;
} Multiple;

/* The arena does not align for a long double, so a number is kept as the sum of two doubles. */
typedef struct {
    double rounded, rest;
} StoredNumber;

typedef struct {
    StoredNumber at;
    bool is_exclusive;
} NumberBound;

typedef struct NumberShape {
    NumberBound low, high;
    bool is_integer; /* it is then written with no point, as draft 4 asks */
    const Multiple *multiples;
    size_t multiple_count;
    const StoredNumber *only; /* where not NULL, these in ascending order, and nothing else limits them */
    size_t only_count;
} NumberShape;

#define ANY_NUMBER \
    ((NumberShape){.low = {.at = {.rounded = -INFINITY}}, .high = {.at = {.rounded = INFINITY}}})

StoredNumber number_of_json(const json_t *number);

static inline ExactNumber number_value(StoredNumber number) {
    return (ExactNumber)number.rounded + number.rest;
}

/* False if `number` is not above zero, or has more than 18 digits. */
bool multiple_of_json(const json_t *number, const json_t *place, Multiple *out);

/* Sorts `values`, and keeps them. */
const NumberShape *numbers_listed(Schemas *schemas, StoredNumber *values, size_t count);

bool numbers_have(const NumberShape *shape, ExactNumber value);

/* NULL where they plainly share no number. */
const NumberShape *numbers_meet(Schemas *schemas, const NumberShape *one, const NumberShape *other);

/* Adds shapes that together have the numbers outside `shape`. */
void numbers_outside(Schemas *schemas, const NumberShape *shape, Shapes *out);
